//! The changes to one row.

use ferryline_engine::{self as engine, BranchFilter};
use ferryline_protocol::{Result, RowHistory, When, to_value};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;

use super::Snapshot;
use super::example::example;
use super::log::DEFAULT_LIMIT;

/// Options for a row's history. Await it for the changes, newest first.
#[must_use = "await it"]
pub struct History {
    snapshot: Snapshot,
    type_name: String,
    key: Result<Value>,
    limit: usize,
    since: Option<When>,
    only: Option<Box<BranchFilter>>,
}

impl Snapshot {
    /// Who changed the row with this key, and how, on this branch and on those that it came from or merged.
    #[doc = example!()]
    /// main.write(Write::new().delete("Person", ["bo"]).author("tidy-up")).await?;
    /// let history = main.snapshot().await?.history("Person", "bo").await?;
    /// assert_eq!(history.changes[0].author.as_deref(), Some("tidy-up"));
    #[doc = example!(end)]
    pub fn history(&self, type_name: impl Into<String>, key: impl Serialize) -> History {
        History {
            snapshot: self.clone(),
            type_name: type_name.into(),
            key: to_value(&key),
            limit: DEFAULT_LIMIT,
            since: None,
            only: None,
        }
    }
}

impl History {
    /// The most changes to list. The default is 100.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Looks no further back than this time.
    pub fn since(self, time: impl Into<When>) -> Self {
        Self {
            since: Some(time.into()),
            ..self
        }
    }

    /// Enters only the branches whose names are `wanted`, for access control.
    pub fn only(mut self, wanted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.only = Some(Box::new(wanted));
        self
    }
}

impl IntoFuture for History {
    type Output = Result<RowHistory>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            snapshot,
            type_name,
            key,
            limit,
            since,
            only,
        } = self;
        async move {
            snapshot
                .read(engine::row_history(
                    &snapshot.state,
                    &type_name,
                    key?,
                    limit,
                    since,
                    only.as_deref(),
                ))
                .await
        }
        .boxed()
    }
}
