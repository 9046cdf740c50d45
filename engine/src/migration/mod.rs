//! A schema change, prepared and admitted like a write. It rewrites no row.

mod check;

use ferryline_protocol::{CommitKind, Counts, Migration, Result, Schema, SchemaChange, Terms};

pub use check::{check_all_constraints, check_new_constraints};

use crate::write::{Draft, Overlay};
use crate::{Prepared, Snapshot};

/// A schema that can be compared with one snapshot after another.
pub struct SchemaPlan {
    /// The schema to arrive at.
    pub schema: Schema,
    /// Whether types and columns may be dropped.
    pub allow_drop: bool,
    /// Whether to stop short of the commit.
    pub dry_run: bool,
}

impl SchemaPlan {
    /// Also returns what would change at `snapshot`.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn prepare(
        &self,
        snapshot: &Snapshot,
        terms: &Terms,
    ) -> Result<(Prepared, Vec<SchemaChange>)> {
        let mut draft = Draft::new(snapshot.clone(), terms.clone());
        let changes = match self.play(snapshot, &mut draft).await {
            Ok(changes) => changes,
            Err(error) => return Ok((draft.fail(error)?, Vec::new())),
        };
        let prepared = match self.dry_run || changes.is_empty() {
            true => Prepared::Answer(draft.into_claim(), Ok(Counts::default())),
            false => draft.into_prepared(None)?,
        };
        Ok((prepared, changes))
    }

    async fn play(&self, snapshot: &Snapshot, draft: &mut Draft) -> Result<Vec<SchemaChange>> {
        draft.check_head()?;
        let (current, ambient) = (snapshot.projection().tables(), &snapshot.engine().ambient);
        let migration = Migration::plan(current, &self.schema, || ambient.random())?;
        if !self.allow_drop && !self.dry_run {
            migration.require_no_drop()?;
        }
        let overlay = Overlay {
            kind: CommitKind::Schema,
            tables: migration.tables.clone(),
            adopted: Vec::new(),
            indexes: Vec::new(),
            merged: None,
        };
        draft.lay(overlay, snapshot.next_stamp()).await?;
        for def in migration.tables.iter() {
            check_new_constraints(snapshot, def.id, draft).await?;
        }
        Ok(migration.changes)
    }
}
