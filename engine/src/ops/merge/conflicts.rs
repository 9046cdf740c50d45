//! Gathers a merge's conflicts, and adds each side's row to those that are listed.

use ferryline_protocol::{Conflict, Pairing, TableId};
use serde_json::Value;

use super::Commits;
use crate::error::Result;
use crate::query::read::get_rows;
use crate::state::snapshot::Snapshot;

pub struct Conflicts<'a> {
    commits: &'a Commits<'a>,
    pairing: &'a Pairing,
    found: Vec<Conflict>,
}

impl<'a> Conflicts<'a> {
    pub fn new(commits: &'a Commits<'a>, pairing: &'a Pairing) -> Self {
        let found = Vec::new();
        Self {
            commits,
            pairing,
            found,
        }
    }

    pub fn limit(&self) -> usize {
        self.commits.target.engine().settings.max_conflicts
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// One past the limit is kept, to tell that there are more.
    pub fn extend(&mut self, conflicts: impl IntoIterator<Item = Conflict>) {
        let room = self.limit() + 1 - self.found.len();
        self.found.extend(conflicts.into_iter().take(room));
    }

    pub async fn require_none(mut self) -> Result<()> {
        if self.found.is_empty() {
            return Ok(());
        }
        let (
            Commits {
                bases,
                source,
                target,
            },
            is_cut,
        ) = (self.commits, self.found.len() > self.limit());
        self.found.truncate(self.limit());
        for conflicts in self
            .found
            .chunk_by_mut(|one, other| one.type_name == other.type_name)
        {
            let id = self.pairing.tables.named(&conflicts[0].type_name)?.id;
            let Some(pair) = self.pairing.types.iter().find(|pair| pair.id == id) else {
                continue;
            };
            let keys: Vec<Value> = conflicts
                .iter()
                .map(|conflict| conflict.key.clone())
                .collect();
            let (base, source, target) = futures::try_join!(
                rows(&bases[0], pair.bases[0], &keys),
                rows(source, pair.source, &keys),
                rows(target, pair.target, &keys),
            )?;
            for (conflict, rows) in conflicts
                .iter_mut()
                .zip(base.into_iter().zip(source).zip(target))
            {
                ((conflict.base, conflict.source), conflict.target) = rows;
            }
        }
        let base = bases[0].projection().head().to_string();
        Err(Conflict::error(&self.found, is_cut)
            .with("base_commit", base)
            .into())
    }
}

async fn rows(at: &Snapshot, table: Option<TableId>, keys: &[Value]) -> Result<Vec<Option<Value>>> {
    match table.and_then(|id| at.projection().tables().get(id)) {
        Some(def) => Ok(get_rows(at, def.name(), keys).await?.rows()?),
        None => Ok(vec![None; keys.len()]),
    }
}
