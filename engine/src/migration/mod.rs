//! A schema change, prepared and admitted like a write. It rewrites no row.

mod check;

use std::sync::Arc;

use ferryline_protocol::{Counts, Migration, Result, Schema, SchemaChange, TableDef, Terms};
use futures::{StreamExt, TryStreamExt, stream};

use crate::storage::{Object, PARALLEL_REQUESTS};
use crate::table::{Stamp, Table, empty_table};
use crate::write::{Draft, Intent};
use crate::{Prepared, Snapshot};

/// A schema that can be compared with one snapshot after another.
pub struct SchemaPlan {
    /// The schema to arrive at.
    pub schema: Schema,
    /// Who changes it, and on what conditions.
    pub terms: Terms,
    /// Whether types and columns may be dropped.
    pub allow_drop: bool,
    /// Whether to stop short of the commit.
    pub dry_run: bool,
}

impl SchemaPlan {
    /// Also returns what would change at `snapshot`.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn prepare(&self, snapshot: &Snapshot) -> Result<(Prepared, Vec<SchemaChange>)> {
        let mut draft = Draft::new(snapshot.clone(), self.terms.clone());
        let migration = match self.checked_migration(snapshot, &mut draft).await {
            Ok(migration) => migration,
            Err(error) => return Ok((draft.fail(error)?, Vec::new())),
        };
        let changes = migration.changes.clone();
        let prepared = match self.dry_run || changes.is_empty() {
            true => Prepared::Answer(draft.into_claim(), Ok(Counts::default())),
            false => draft.into_entry(Intent::Migrate(Arc::new(migration))),
        };
        Ok((prepared, changes))
    }

    async fn checked_migration(&self, snapshot: &Snapshot, draft: &mut Draft) -> Result<Migration> {
        draft.check_head()?;
        let (current, ambient) = (snapshot.projection().tables(), &snapshot.engine().ambient);
        let migration = Migration::plan(current, &self.schema, || ambient.random())?;
        if !self.allow_drop && !self.dry_run {
            migration.require_no_drop()?;
        }
        for def in migration.tables.iter() {
            check::new_constraints(snapshot, def, draft).await?;
        }
        Ok(migration)
    }
}

/// The tables that get a new pin, each with its manifest if that is new too.
pub async fn tables(
    head: &Snapshot,
    migration: &Migration,
    stamp: Stamp,
) -> Result<Vec<(Table, Option<Object>)>> {
    let needs_a_pin = |def: &&Arc<TableDef>| {
        let pin = head.projection().pin(def.id);
        pin.is_none_or(|pin| pin.schema != def.def.fingerprint())
    };
    let version = async |def: &Arc<TableDef>| match head.projection().pin(def.id) {
        Some(_) => {
            (head
                .table(def.id)
                .await?
                .altered(head.engine(), def.clone(), stamp))
            .await
        }
        None => {
            let (table, manifest) = empty_table(head.engine(), def.clone(), stamp).await?;
            Ok((table, Some(manifest)))
        }
    };
    let versions: Vec<_> = migration
        .tables
        .iter()
        .filter(needs_a_pin)
        .map(version)
        .collect();
    let versions = stream::iter(versions).buffered(PARALLEL_REQUESTS);
    versions.try_collect().await
}
