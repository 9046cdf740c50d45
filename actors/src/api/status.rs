//! What a store's handle is doing now.

use std::time::Duration;

use chrono::{DateTime, Utc};
use ferryline_engine as engine;
use serde::{Deserialize, Serialize};

use super::Store;
use super::example::example;
use crate::runtime::BranchStatus;

/// A status is most wanted when the object store does not answer.
const PATIENCE: Duration = Duration::from_secs(1);

/// What one process is doing with a store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// The branches that it is using, or that have failed in it, by name.
    pub branches: Vec<BranchStatus>,
    /// When the last cleanup of any process began.
    pub last_cleanup: Option<DateTime<Utc>>,
}

impl Store {
    /// Which branches this handle is using, how busy each is, and what last failed there.
    #[doc = example!()]
    /// let receipt = main.write(Write::new().delete("Person", ["bo"])).await?;
    /// assert_eq!(store.status().await.branches[0].head, Some(receipt.commit));
    #[doc = example!(end)]
    pub async fn status(&self) -> Status {
        drop(tokio::time::timeout(PATIENCE, self.call(engine::last_cleanup(self.engine()))).await);
        Status {
            branches: self.branch_statuses(),
            last_cleanup: engine::last_known_cleanup(self.engine()),
        }
    }

    /// Its branches alone, which takes no request.
    pub fn branch_statuses(&self) -> Vec<BranchStatus> {
        self.0.runtime.activities.report()
    }
}
