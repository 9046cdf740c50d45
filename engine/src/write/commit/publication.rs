//! The requests that make a commit: its objects, and the conditional PUT that decides it.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::CommitId;

use crate::error::{Error, Result};
use crate::state::catalog::{self, Catalog};
use crate::state::engine::Engine;
use crate::store::storage::{Object, Outcome};
use crate::tables::format::CatalogObject;

pub struct Publication {
    /// Objects that are too large to carry, and so go first, in a round trip of their own.
    ahead: Vec<Object>,
    /// Objects that go at the same moment as the version, which holds a copy of them.
    pub carried: Arc<[Object]>,
    version: Bytes,
}

pub enum Sent {
    /// `complete` says whether every object was confirmed too.
    Won {
        complete: bool,
    },
    Lost(Bytes),
    Unknown(Error),
}

impl Publication {
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn encode(engine: &Engine, catalog: &Catalog, objects: Vec<Object>) -> Result<Self> {
        let size: usize = objects.iter().map(|object| object.bytes.len()).sum();
        let (carried, ahead) = match size <= engine.settings.max_carried_bytes {
            true => (objects, Vec::new()),
            false => (Vec::new(), objects),
        };
        let mut version = CatalogObject {
            manifest: catalog.manifest.clone(),
            carried: carried.into(),
        };
        Ok(Self {
            ahead,
            version: version.encode().await?,
            carried: version.carried,
        })
    }

    /// After an error, the commit does not exist and never will.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn send(&self, engine: &Engine, id: CommitId) -> Result<Sent> {
        let storage = &engine.storage;
        storage.put_all(&self.ahead).await?;
        let slots = catalog::slots(storage, id.life());
        let patience = engine.settings.publish_timeout;
        let (outcome, stored) = futures::join!(
            slots.create(id.version(), self.version.clone(), patience),
            storage.put_all(&self.carried),
        );
        Ok(match outcome? {
            Outcome::Won => {
                if let Err(error) = &stored {
                    tracing::warn!(commit = %id, %error, "the commit is durable but incomplete");
                }
                let complete = stored.is_ok();
                Sent::Won { complete }
            }
            Outcome::Lost(theirs) => Sent::Lost(theirs),
            Outcome::Unknown(cause) => Sent::Unknown(cause),
        })
    }
}
