//! A schema change, prepared and admitted like a write. It rewrites no row.

mod check;

use ferryline_protocol::{CommitKind, Migration, Schema, SchemaChange, Terms};
use futures::FutureExt;

pub use check::{check_all_constraints, check_new_constraints};

use crate::error::Result;
use crate::write::change::Change;
use crate::write::prepare::{Draft, Overlay};

/// A schema that can be compared with one snapshot after another.
pub struct SchemaPlan {
    /// The new schema.
    pub schema: Schema,
    /// Whether types and columns may be dropped.
    pub allow_drop: bool,
    /// Whether to stop short of the commit.
    pub dry_run: bool,
    /// Who applies it, and on what conditions.
    pub terms: Terms,
}

impl Change for SchemaPlan {
    type Output = Vec<SchemaChange>;

    fn terms(&self) -> &Terms {
        &self.terms
    }

    async fn prepare(&mut self, draft: &mut Draft) -> Result<Vec<SchemaChange>> {
        let changes = self.apply(draft).boxed().await?;
        if self.dry_run || changes.is_empty() {
            draft.skip_commit();
        }
        Ok(changes)
    }
}

impl SchemaPlan {
    async fn apply(&self, draft: &mut Draft) -> Result<Vec<SchemaChange>> {
        let snapshot = &draft.snapshot.clone();
        let (current, random) = (snapshot.projection().tables(), &snapshot.engine().random);
        let migration = Migration::plan(current, &self.schema, || random.next())?;
        if !self.allow_drop && !self.dry_run {
            migration.require_no_drop()?;
        }
        let overlay = Overlay {
            kind: CommitKind::Schema,
            tables: migration.tables.clone(),
            adopted: Vec::new(),
            source: None,
            indexes: Vec::new(),
            merged: None,
        };
        draft.apply_overlay(overlay).await?;
        for def in migration.tables.iter() {
            check_new_constraints(snapshot, def.id, draft).await?;
        }
        Ok(migration.changes)
    }
}
