//! An overlay replaces a branch's schema, or points its tables at the versions of another commit.
//! Schema changes, merges and restores use one, and so need not rewrite those rows.

use std::sync::Arc;

use ferryline_protocol::{
    CatalogRow, CommitKind, IndexDef, Pin, Projection, TableDef, TableId, Tables,
};
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::Result;
use crate::state::snapshot::Snapshot;
use crate::store::storage::PARALLEL_REQUESTS;
use crate::tables::table::{Stamp, Table};
use crate::upkeep::compaction::Rewrites;

#[derive(Clone)]
pub struct Overlay {
    pub kind: CommitKind,
    pub tables: Arc<Tables>,
    /// Their files must be in place already.
    pub adopted: Vec<Pin>,
    /// The state that those are of, which has their tails.
    pub source: Option<Snapshot>,
    /// Those that the branch lacks are added to its own.
    pub indexes: Vec<IndexDef>,
    /// The second parent of a merge.
    pub merged: Option<Arc<Projection>>,
    /// The files that have been written anew for `tables`, over all its preparations.
    pub rewrites: Rewrites,
}

/// A head with an overlay applied.
pub struct Overlaid {
    pub state: Snapshot,
    /// What the overlay adds to its commit.
    pub rows: Vec<CatalogRow>,
    pub tables: Vec<Arc<Table>>,
    /// All that the branch keeps afterwards.
    pub indexes: Arc<[IndexDef]>,
}

impl Overlay {
    /// Gives a branch exactly the content of `source`.
    pub fn of_all(kind: CommitKind, source: &Snapshot) -> Self {
        let state = source.projection();
        Self {
            source: Some(source.clone()),
            kind,
            tables: state.tables().clone(),
            adopted: state
                .pins()
                .filter(|pin| pin.table != TableId::KEYS)
                .copied()
                .collect(),
            indexes: state.indexes().to_vec(),
            merged: None,
            rewrites: Rewrites::default(),
        }
    }

    /// A state to prepare on. Nothing is stored, and its tables may have converted files.
    pub async fn apply_to(&self, head: &Snapshot, stamp: Stamp) -> Result<Overlaid> {
        self.assemble(head, stamp, self.redefined_tables(head, stamp).await?)
            .await
    }

    /// The state to commit. `None` if it has to be prepared again, to write more files anew.
    pub async fn commit_to(&self, head: &Snapshot, stamp: Stamp) -> Result<Option<Overlaid>> {
        let mut tables = Vec::new();
        for table in self.redefined_tables(head, stamp).await? {
            match self.rewrites.finish(head, table, stamp).await? {
                Some(table) => tables.push(table),
                None => return Ok(None),
            }
        }
        self.assemble(head, stamp, tables).await.map(Some)
    }

    async fn assemble(
        &self,
        head: &Snapshot,
        stamp: Stamp,
        tables: Vec<Arc<Table>>,
    ) -> Result<Overlaid> {
        let now = head.projection();
        let same_schema = now.tables().same_as(&self.tables);
        let kept = indexes_under(head, &self.tables).await?;
        let new_indexes = Vec::from_iter(
            self.indexes
                .iter()
                .filter(|index| !kept.iter().any(|own| own.rivals(index))),
        );
        // Equal rows keep their own version, which may be the better compacted.
        let is_needed = |pin: &&Pin| {
            !same_schema
                || now.content(pin.table) != Some(pin.content)
                || new_indexes.iter().any(|index| index.table == pin.table)
        };
        let adopted = self.adopted.iter().filter(is_needed);
        let mut pins = Vec::from_iter(adopted.map(|pin| renumbered(*pin, now, stamp)));
        let (mut rows, mut tails) = (Vec::new(), head.tails().await?.clone());
        for pin in &pins {
            let source = self.source.as_ref().filter(|_| pin.deltas() > 0);
            let theirs = OptionFuture::from(source.map(Snapshot::tails))
                .await
                .transpose()?;
            tails.set(
                pin.table,
                theirs.map(|tails| tails.of(pin.table)).unwrap_or_default(),
            );
        }
        if !same_schema {
            rows.push(CatalogRow::Schema(self.tables.clone()));
            pins.extend(tables.iter().map(|table| table.pin));
        }
        rows.extend(pins.iter().copied().map(CatalogRow::Pin));
        if let Some(source) = &self.merged {
            let joined = now.ancestry().joined(&source.lineage(), now.life());
            rows.push(CatalogRow::Ancestry(Arc::new(joined)));
        }
        let indexes: Arc<[IndexDef]> = kept.iter().chain(new_indexes).cloned().collect();
        // A reader of the commit drops those that do not suit its schema by itself.
        let implied = now
            .indexes()
            .iter()
            .filter(|index| index.suits(&self.tables));
        rows.extend((!implied.eq(&*indexes)).then(|| CatalogRow::Indexes(indexes.clone())));
        let state = head.overlaid(now.overlaid(self.tables.clone(), pins), tails, &tables);
        Ok(Overlaid {
            state,
            rows,
            tables,
            indexes,
        })
    }

    /// The tables that are new or get another definition.
    async fn redefined_tables(&self, head: &Snapshot, stamp: Stamp) -> Result<Vec<Arc<Table>>> {
        if head.projection().tables().same_as(&self.tables) {
            return Ok(Vec::new());
        }
        let needs_a_pin = |def: &&Arc<TableDef>| {
            let (now, old) = (head.projection(), head.projection().tables().get(def.id));
            self.adopted.iter().all(|pin| pin.table != def.id)
                && (now
                    .pin(def.id)
                    .is_none_or(|pin| pin.schema != def.def.fingerprint())
                    || old.is_some_and(|old| old.column_ids != def.column_ids))
        };
        let version = async |def: &Arc<TableDef>| {
            let store = &head.engine().tables;
            Ok(Arc::new(match head.projection().pin(def.id) {
                Some(_) => head
                    .table(def.id)
                    .await?
                    .altered(store, def.clone(), stamp)?,
                None => Table::first(store, def.clone(), stamp)?,
            }))
        };
        let versions: Vec<_> = self
            .tables
            .iter()
            .filter(needs_a_pin)
            .map(version)
            .collect();
        stream::iter(versions)
            .buffered(PARALLEL_REQUESTS)
            .try_collect()
            .await
    }
}

/// Lance clients take the highest number for the newest version, so an adopted one may need a new one.
fn renumbered(pin: Pin, now: &Projection, stamp: Stamp) -> Pin {
    let own = now.pin(pin.table);
    match own == Some(&pin) || pin.is_above(own.map_or(now.highest_number(), Pin::number)) {
        true => pin,
        false => Pin {
            tail: stamp.tail_of(pin.deltas()),
            ..pin
        },
    }
}

/// A state's indexes that suit another schema, by the tables and the names that their columns have there.
pub async fn indexes_under(state: &Snapshot, tables: &Tables) -> Result<Vec<IndexDef>> {
    let mut moved: Vec<IndexDef> = Vec::new();
    for index in state.projection().indexes().iter() {
        let Some(def) = tables
            .iter()
            .find(|def| def.id == index.table || def.aliases.contains(&index.table))
        else {
            continue;
        };
        let mut column = &index.column;
        if state
            .projection()
            .tables()
            .get(index.table)
            .is_some_and(|own| own.column_ids != def.column_ids)
        {
            let layout = &state.table(index.table).await?.layout;
            let successor = layout.successor(layout.def.def.position(column)?, def);
            column = successor.map_or(column, |at| &def.def.columns()[at].name);
        }
        let index = IndexDef {
            table: def.id,
            column: column.clone(),
            ..index.clone()
        };
        if index.suits(tables) && !moved.iter().any(|other| other.rivals(&index)) {
            moved.push(index);
        }
    }
    Ok(moved)
}
