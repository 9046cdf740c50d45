//! Gathers a merge's conflicts, and adds each side's row to those that are listed.

use ferryline_formats::values::KeyList;
use ferryline_protocol::{Conflict, Pairing, TableId};
use serde_json::Value;

use super::Commits;
use crate::error::Result;
use crate::query::read::find_rows;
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
                rules,
            },
            is_cut,
        ) = (self.commits, self.found.len() > self.limit());
        self.found.truncate(self.limit());
        for conflicts in self
            .found
            .chunk_by_mut(|one, other| one.type_name == other.type_name)
        {
            let def = self.pairing.tables.named(&conflicts[0].type_name)?;
            let Some(pair) = self.pairing.types.iter().find(|pair| pair.id == def.id) else {
                continue;
            };
            // A constraint that a keyless type's row breaks does not say which row that is.
            let mut conflicts = Vec::from_iter(
                conflicts
                    .iter_mut()
                    .filter(|conflict| !conflict.key.is_null()),
            );
            let keys = Vec::from_iter(conflicts.iter().map(|conflict| conflict.key.clone()));
            let keys = KeyList::from_stored(def, &keys)?;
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
                if def.def.is_keyless() {
                    conflict.key = Value::Null;
                }
            }
        }
        let base = bases[0].projection().head().to_string();
        Err(Conflict::error(&self.found, is_cut, rules.purpose)
            .with("base_commit", base)
            .into())
    }
}

async fn rows(at: &Snapshot, table: Option<TableId>, keys: &KeyList) -> Result<Vec<Option<Value>>> {
    match table.and_then(|id| at.projection().tables().get(id)) {
        Some(def) => Ok(find_rows(at, def.id, keys).await?.rows()?),
        None => Ok(vec![None; keys.len() as usize]),
    }
}
