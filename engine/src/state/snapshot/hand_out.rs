//! Makes a state readable by stock Lance, and keeps it so.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CommitId, ErrorCode, Pin, TableId};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::Snapshot;
use crate::error::Result;
use crate::store::folders;
use crate::store::registry::FORMAT;
use crate::store::storage::Object;
use crate::tables::table::{MaterializeOptions, Materialized, PARALLEL_TABLES};

/// An empty object which says that a state was handed out. A cleanup may go on to read a commit at a
/// later, compacted version, and by this it knows to keep the earlier files too.
#[derive(Clone, Copy)]
pub struct HandOut {
    pub state: CommitId,
    pub head: CommitId,
}

impl HandOut {
    pub fn path(self) -> Path {
        Path::from(folders::CLEANUP).join(format!("{}_{}.handed", self.state, self.head))
    }

    pub fn parse(path: &Path) -> Option<Self> {
        let (state, head) = path.filename()?.strip_suffix(".handed")?.split_once('_')?;
        Some(Self {
            state: state.parse().ok()?,
            head: head.parse().ok()?,
        })
    }
}

impl Snapshot {
    /// One table as plain Lance, which is stored first if nobody has done that yet.
    pub(crate) async fn materialize(&self, id: TableId) -> Result<Arc<Materialized>> {
        let (table, snapshot) = (self.table(id).await?.clone(), self.clone());
        let materializing = async move {
            let engine = snapshot.engine();
            let options = MaterializeOptions {
                is_in_a_backup: engine.registry.known().refs.backup.is_some(),
                now: engine.clock.now(),
            };
            let may_store = engine
                .require_room_for_a_tail(table.inline_bytes())
                .boxed()
                .shared();
            table
                .materialize(snapshot.files(), options, may_store)
                .await
        };
        self.engine().runtimes.shared(materializing.boxed()).await
    }

    /// The pin of each type, in schema order, with no tail. It makes no commit.
    pub(crate) async fn plain_pins(&self) -> Result<Vec<Pin>> {
        self.complete().await?;
        let state = self.projection();
        let plain = async |pin: &Pin| match pin.tail {
            None => Ok(*pin),
            Some(_) => Ok(self.materialize(pin.table).await?.pin),
        };
        let pins = state.tables().iter().filter_map(|def| state.pin(def.id));
        let pins = Vec::from_iter(pins.map(plain));
        stream::iter(pins)
            .buffered(PARALLEL_TABLES)
            .try_collect()
            .await
    }

    /// The same, for stock Lance to read for as long as the commit is retained.
    pub(crate) async fn hand_out(&self) -> Result<Vec<Pin>> {
        let (pins, ()) = futures::try_join!(self.plain_pins(), self.note_hand_out())?;
        self.require_retained().await.map(|()| pins)
    }

    /// A process that cannot write still gets the state, without this protection.
    async fn note_hand_out(&self) -> Result<()> {
        let (engine, state) = (self.engine(), self.projection());
        let is_of_format_1 = state.checkpoint() == 0 && engine.registry.known().format < FORMAT;
        if self.0.handed_out.initialized() || is_of_format_1 {
            return Ok(());
        }
        let (state, head) = (state.commit().id, state.head());
        let (path, bytes) = (HandOut { state, head }.path(), Bytes::new());
        match engine.storage.put(&Object { path, bytes }).await {
            Ok(()) => drop(self.0.handed_out.set(())),
            Err(error) if error.code() == ErrorCode::Misconfigured => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
