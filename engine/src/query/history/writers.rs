//! Which of a commit's writes changed a row.

use std::collections::HashMap;
use std::sync::Arc;

use ferryline_protocol::{GroupId, Key, TableId};
use smallvec::SmallVec;

use crate::error::Result;
use crate::state::catalog::Puts;
use crate::state::snapshot::Snapshot;
use crate::tables::table::KeyIndex;

/// Positions in a commit's `by`, ascending.
type Writes = SmallVec<[u32; 2]>;

/// Who wrote what in one table in one commit.
pub struct Writers {
    /// The keys that were deleted, or put and then superseded.
    listed: HashMap<Vec<u8>, Writes>,
    fragments: Vec<NewFragment>,
    /// Whether other rows changed too. The commit then has only one write.
    pub has_unlisted: bool,
}

struct NewFragment {
    keys: Arc<KeyIndex>,
    /// The offset at which each write's rows end, and that write.
    ends: Vec<(u32, u32)>,
}

impl Writers {
    /// `state` is at the commit's own version. `None` if that does not say: in format 1, or if it only
    /// adopts the table.
    pub async fn of(state: &Snapshot, table: TableId) -> Result<Option<Self>> {
        let own = state.projection();
        if own.checkpoint() == 0 {
            return Ok(None);
        }
        let version = state
            .engine()
            .catalogs
            .version(own.life(), own.version())
            .await?;
        let Some(authorship) = version
            .authorship
            .iter()
            .find(|listed| listed.table == table.0)
        else {
            return Ok(None);
        };
        let (mut listed, mut fragments) = (HashMap::<_, Writes>::new(), Vec::new());
        for written in authorship.deletes.iter().chain(&authorship.superseded) {
            written
                .keys
                .iter()
                .for_each(|key| listed.entry(key.clone()).or_default().push(written.by));
        }
        for runs in authorship
            .puts
            .chunk_by(|one, next| one.fragment == next.fragment)
        {
            fragments.extend(NewFragment::open(state, table, runs).await?);
        }
        Ok(Some(Self {
            listed,
            fragments,
            has_unlisted: authorship.has_unlisted,
        }))
    }

    /// The writes that put or deleted the key.
    pub fn of_key(&self, key: Key<'_>) -> Writes {
        let mut writes = self.listed.get(key.bytes()).cloned().unwrap_or_default();
        for NewFragment { keys, ends } in &self.fragments {
            let run = |offset| ends.get(ends.partition_point(|(end, _)| *end <= offset));
            writes.extend(keys.holders(key).filter_map(run).map(|(_, by)| *by));
        }
        writes.sort_unstable();
        writes.dedup();
        writes
    }
}

impl NewFragment {
    async fn open(state: &Snapshot, table: TableId, runs: &[Puts]) -> Result<Option<Self>> {
        let table = state.table(table).await?;
        let Some(position) = table.position(runs[0].fragment) else {
            return Ok(None);
        };
        let (layout, file) = (&table.layout, &table.fragments[position].file);
        let ends = runs.iter().scan(0u32, |end, run| {
            *end = end.saturating_add(run.rows);
            Some((*end, run.by))
        });
        let ends = ends.collect();
        Ok(Some(Self {
            keys: state
                .files()
                .index(layout, file, layout.columns_of(GroupId::KEY))
                .await?,
            ends,
        }))
    }
}
