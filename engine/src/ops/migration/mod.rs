//! A schema change, prepared and admitted like a write.

mod check;

use std::collections::HashMap;

use ferryline_protocol::{Column, CommitKind, Migration, Schema, SchemaChange, Tables, Terms};
use futures::FutureExt;

pub use check::{check_all_constraints, check_new_constraints};

use crate::error::{PublicError, Result};
use crate::ops::load::LoadPlan;
use crate::ops::write::WritePlan;
use crate::state::snapshot::Snapshot;
use crate::upkeep::compaction::Rewrites;
use crate::write::change::Change;
use crate::write::prepare::{Draft, Overlay, check_definition};

/// See [`SchemaPlan::edit`].
pub type SchemaEdit = Box<dyn Fn(Schema) -> Result<Schema, PublicError> + Send + Sync>;

/// A schema that can be compared with one snapshot after another.
pub struct SchemaPlan {
    /// Makes the new schema of the one that the branch has.
    pub edit: SchemaEdit,
    /// What is loaded under the new schema, in the same commit.
    pub loads: Vec<LoadPlan>,
    /// And what is written after that.
    pub writes: Vec<WritePlan>,
    /// Whether types and columns may be dropped.
    pub allow_drop: bool,
    /// Whether to stop short of the commit.
    pub dry_run: bool,
    /// Who applies it, and on what conditions.
    pub terms: Terms,
    /// The files that it has written anew so far.
    pub rewrites: Rewrites,
}

impl Change for SchemaPlan {
    type Output = Vec<SchemaChange>;

    fn terms(&self) -> &Terms {
        &self.terms
    }

    async fn prepare(&mut self, draft: &mut Draft) -> Result<Vec<SchemaChange>> {
        let changes = self.apply(draft).boxed().await?;
        for load in &mut self.loads {
            load.prepare(draft).await?;
        }
        for write in &mut self.writes {
            write.prepare(draft).await?;
        }
        if self.dry_run {
            draft.skip_commit();
        }
        draft.stage_rewrites().boxed().await?;
        Ok(changes)
    }
}

impl SchemaPlan {
    /// The branch's schema, with ids spelled out for the columns that may be renamed. A derived id
    /// follows from the name.
    async fn identified(snapshot: &Snapshot, new: &Schema) -> Result<Tables> {
        let (current, mut layouts) = (snapshot.projection().tables(), HashMap::new());
        let is_renamed = |column: &Column| new.may_rename(&column.name);
        for def in current
            .iter()
            .filter(|def| def.def.columns().iter().any(is_renamed))
        {
            layouts.insert(def.id, snapshot.table(def.id).await?.layout.clone());
        }
        Ok(current.identified(|def| {
            for (at, column) in def
                .def
                .columns()
                .iter()
                .enumerate()
                .filter(|(_, column)| is_renamed(column))
            {
                def.column_ids.extend(
                    layouts
                        .get(&def.id)
                        .map(|layout| (column.name.clone(), layout.column_ids(at))),
                );
            }
        }))
    }

    async fn apply(&self, draft: &mut Draft) -> Result<Vec<SchemaChange>> {
        let snapshot = &draft.snapshot.clone();
        let schema = (self.edit)(snapshot.projection().tables().schema().clone())?;
        let (current, engine) = (
            Self::identified(snapshot, &schema).await?,
            snapshot.engine(),
        );
        let migration = Migration::plan(&current, &schema, || engine.random.next())?;
        migration
            .tables
            .iter()
            .try_for_each(|def| check_definition(engine, def))?;
        if !self.allow_drop && !self.dry_run {
            migration.require_no_drop()?;
        }
        if migration.changes.is_empty() {
            return Ok(Vec::new());
        }
        let overlay = Overlay {
            kind: CommitKind::Schema,
            tables: migration.tables.clone(),
            adopted: Vec::new(),
            source: None,
            indexes: Vec::new(),
            merged: None,
            rewrites: self.rewrites.clone(),
        };
        draft.apply_overlay(overlay).await?;
        for def in migration.tables.iter() {
            check_new_constraints(snapshot, def.id, draft).await?;
        }
        Ok(migration.changes)
    }
}
