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
        }
    }

    /// Nothing is stored.
    pub async fn apply_to(&self, head: &Snapshot, stamp: Stamp) -> Result<Overlaid> {
        let now = head.projection();
        let same_schema = now.tables().same_as(&self.tables);
        let new_indexes = self.new_indexes(now);
        // Equal rows keep their own version, which may be the better compacted.
        let is_needed = |pin: &&Pin| {
            !same_schema
                || now.content(pin.table) != Some(pin.content)
                || new_indexes.iter().any(|index| index.table == pin.table)
        };
        let adopted = self.adopted.iter().filter(is_needed);
        let mut pins = Vec::from_iter(adopted.map(|pin| renumbered(*pin, now, stamp)));
        let (mut rows, mut tables, mut tails) =
            (Vec::new(), Vec::new(), head.tails().await?.clone());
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
            tables = self.redefined_tables(head, stamp).await?;
            pins.extend(tables.iter().map(|table| table.pin));
        }
        rows.extend(pins.iter().copied().map(CatalogRow::Pin));
        if let Some(source) = &self.merged {
            let joined = now.ancestry().joined(&source.lineage(), now.life());
            rows.push(CatalogRow::Ancestry(Arc::new(joined)));
        }
        let kept = now
            .indexes()
            .iter()
            .filter(|index| index.suits(&self.tables));
        let indexes: Arc<[IndexDef]> = kept.chain(new_indexes.iter().copied()).cloned().collect();
        rows.extend((!new_indexes.is_empty()).then(|| CatalogRow::Indexes(indexes.clone())));
        let state = head.overlaid(now.overlaid(self.tables.clone(), pins), tails, &tables);
        Ok(Overlaid {
            state,
            rows,
            tables,
            indexes,
        })
    }

    pub fn new_indexes(&self, now: &Projection) -> Vec<&IndexDef> {
        let is_kept =
            |index| (now.indexes().iter()).any(|own| own.rivals(index) && own.suits(&self.tables));
        self.indexes
            .iter()
            .filter(|index| !is_kept(index))
            .collect()
    }

    /// The tables that are new or get another definition.
    async fn redefined_tables(&self, head: &Snapshot, stamp: Stamp) -> Result<Vec<Arc<Table>>> {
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
