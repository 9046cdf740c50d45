//! Columns that one side dropped. A value that the other side has since written in one would be
//! lost silently, so each such row is a conflict.

use std::sync::Arc;

use ferryline_formats::values::value_to_json;

use ferryline_protocol::{
    Column, Conflict, ConflictReason, GroupId, OnConflict, Pairing, Projection, TableDef, TableId,
    Take, TypePair,
};
use futures::future::try_join_all;

use super::Commits;
use crate::error::Result;
use crate::query::history::{Comparison, Difference, Version};
use crate::state::snapshot::Snapshot;
use crate::tables::table::Address;

/// What one side has written in the columns that one merged type lacks.
pub struct Loss {
    /// The type's table in the target.
    pub table: TableId,
    /// The choice that favours the side which wrote the values.
    pub writer: OnConflict,
    pub columns: Vec<Column>,
    pub conflicts: Vec<Conflict>,
}

impl Loss {
    pub fn covers(&self, other: &Self) -> bool {
        (self.table, self.writer) == (other.table, other.writer)
            && other
                .columns
                .iter()
                .all(|column| self.columns.contains(column))
    }
}

/// Each state, with the column ids spelled out for the tables that are not the same in all of them.
pub async fn identified(states: &[&Snapshot]) -> Result<Vec<Projection>> {
    let identify = async |state: &&Snapshot| {
        let own = state.projection();
        let differs = |def: &&Arc<TableDef>| {
            !states.iter().map(|other| other.projection()).all(|other| {
                let twin = other.tables().get(def.id);
                other.content(def.id) == own.content(def.id)
                    && twin.is_some_and(|twin| twin.column_ids == def.column_ids)
            })
        };
        let same_schema =
            (states.iter()).all(|other| other.projection().tables().same_as(own.tables()));
        let differing = own
            .tables()
            .iter()
            .filter(|def| !same_schema && differs(def));
        let opened = try_join_all(Vec::from_iter(differing.map(|def| state.table(def.id)))).await?;
        let tables = own.tables().identified(|def| {
            if let Some(table) = opened.iter().find(|table| table.pin.table == def.id) {
                let names = def.def.columns().iter().map(|column| column.name.clone());
                def.column_ids = names
                    .zip((0..).map(|at| table.layout.column_ids(at)))
                    .collect();
            }
        });
        Ok(own.overlaid(Arc::new(tables), []))
    };
    try_join_all(Vec::from_iter(states.iter().map(identify))).await
}

/// Whether both have the same types, made of the same columns.
pub async fn same_schema(one: &Snapshot, other: &Snapshot) -> Result<bool> {
    let states = identified(&[one, other]).await?;
    let [ours, theirs] = [0, 1].map(|at| states[at].tables());
    let is_kept = |def: &Arc<TableDef>| {
        theirs.named(def.name()).is_ok_and(|twin| {
            let mut ids = def.column_ids.values().zip(twin.column_ids.values());
            twin.def == def.def
                && (twin.id == def.id || twin.aliases.contains(&def.id))
                && ids.all(|(ours, theirs)| !ours.is_disjoint(theirs))
        })
    };
    Ok(ours.iter().count() == theirs.iter().count() && ours.iter().all(is_kept))
}

pub async fn losses(commits: &Commits<'_>, pairing: &Pairing) -> Result<Vec<Loss>> {
    let mut losses = Vec::new();
    for pair in pairing.types.iter().filter(|pair| pair.take == Take::Both) {
        let name = pairing.tables.get(pair.id).map_or("", |def| def.name());
        let sides = [
            (OnConflict::Source, commits.source, pair.source),
            (OnConflict::Target, commits.target, pair.target),
        ];
        for ((writer, at, table), columns) in sides.into_iter().zip(&pair.dropped) {
            let Some(version) = Version::find(at, table.filter(|_| !columns.is_empty())).await?
            else {
                continue;
            };
            let mut loss = Loss {
                table: pair.id,
                writer,
                columns: columns.clone(),
                conflicts: Vec::new(),
            };
            loss.find_rows(commits, pair, &version, name).await?;
            losses.extend((!loss.conflicts.is_empty()).then_some(loss));
        }
    }
    Ok(losses)
}

impl Loss {
    async fn find_rows(
        &mut self,
        commits: &Commits<'_>,
        pair: &TypePair,
        side: &Version,
        name: &str,
    ) -> Result<()> {
        let limit = commits.target.engine().settings.max_conflicts;
        let mut seen = std::collections::HashSet::new();
        for (at, id) in commits.bases.iter().zip(&pair.bases) {
            let base = Version::find(at, *id)
                .await?
                .map(|base| base.aligned_with(side));
            let written = Difference::between(base.as_ref(), Some(side), &self.columns)
                .await?
                .after;
            let written = Vec::from_iter(written.addresses());
            for rows in written.chunks(side.batch_rows()) {
                for (row, conflict) in self.changed(base.as_ref(), side, rows, name).await? {
                    self.conflicts
                        .extend(seen.insert((row.fragment, row.offset)).then_some(conflict));
                }
                if self.conflicts.len() > limit {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// A conflict for each of these rows that has a value which the base lacks.
    async fn changed(
        &self,
        base: Option<&Version>,
        side: &Version,
        rows: &[Address],
        name: &str,
    ) -> Result<Vec<(Address, Conflict)>> {
        let keys = side.by_key().await?;
        let in_base = match base {
            Some(base) => Some(base.by_key().await?),
            None => None,
        };
        let before = Vec::from_iter(
            rows.iter()
                .map(|row| in_base.as_ref()?.find(keys.key(*row))),
        );
        let after = Vec::from_iter(rows.iter().copied().map(Some));
        let (before, after) = futures::try_join!(
            Version::pick(base, &before, &self.columns),
            Version::pick(Some(side), &after, &self.columns)
        )?;
        let comparison = Comparison::new(&before, &after)?;
        let conflict = |(position, row): (usize, &Address)| {
            let is_needed = |at: &usize| {
                !comparison.same_cell(position, *at)
                    && after.rows[position].is_some_and(|place| after.columns[*at].is_valid(place))
            };
            let columns = (0..self.columns.len()).filter(is_needed);
            let columns = Vec::from_iter(columns.map(|at| self.columns[at].name.clone()));
            let key = || value_to_json(side.def(), GroupId::KEY, keys.key(*row));
            (!columns.is_empty()).then(|| (*row, self.conflict(side.def(), name, key(), columns)))
        };
        Ok(rows.iter().enumerate().filter_map(conflict).collect())
    }

    fn conflict(
        &self,
        def: &TableDef,
        name: &str,
        key: serde_json::Value,
        columns: Vec<String>,
    ) -> Conflict {
        let (writer, dropper) = match self.writer {
            OnConflict::Source => ("source", "target"),
            _ => ("target", "source"),
        };
        let message = format!(
            "{} has a new {} in the {writer}, a column that the {dropper} does not have",
            def.name_row(&key),
            columns.join(", ")
        );
        let mut conflict = Conflict::new(name, key, ConflictReason::Schema, message);
        conflict.columns = columns;
        conflict
    }
}
