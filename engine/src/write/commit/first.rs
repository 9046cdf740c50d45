//! Version 1 of a life: of a new store, or of a branch. No name leads to it yet.

use std::sync::Arc;

use ferryline_protocol::{
    CatalogRow, Commit, CommitId, CommitKind, LifeId, Schema, SchemaId, TableId, Tables, Terms,
};

use super::publication::{Publication, Sent};
use crate::error::{Error, Result};
use crate::state::catalog::Catalog;
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::store::storage::Object;
use crate::tables::table::{Stamp, empty_table};

/// Begins a store's history, with an empty table for each type.
pub async fn first_life(
    engine: &Engine,
    life: LifeId,
    schema: Schema,
    terms: &Terms,
) -> Result<CommitId> {
    let random = &engine.random;
    let ids: Vec<_> = schema.types().map(|_| TableId(random.next())).collect();
    let tables = Arc::new(Tables::new(schema, &ids, SchemaId(random.next()))?);
    let stamp = Stamp {
        commit: CommitId::new(life, 1, random.next()),
        time: engine.clock.now(),
    };
    let mut commit = Commit::new(stamp.commit, CommitKind::Init, None, stamp.time);
    commit.authors.insert(terms.author().to_owned(), 0);
    commit.types = tables.iter().map(|table| table.name().to_owned()).collect();
    let mut rows = vec![
        CatalogRow::Commit(Arc::new(commit)),
        CatalogRow::Schema(tables.clone()),
    ];
    let mut objects = Vec::new();
    for def in tables.iter().chain(tables.get(TableId::KEYS)) {
        let (table, manifest) = empty_table(&engine.tables, def.clone(), stamp).await?;
        rows.push(CatalogRow::Pin(table.pin));
        objects.push(manifest);
    }
    send(engine, &rows, objects).await
}

/// Begins a life that shares every table version of `source`, and none of its idempotency keys.
pub async fn fork_life(source: &Snapshot, name: &str) -> Result<LifeId> {
    let (engine, projection) = (source.engine(), source.projection());
    futures::try_join!(engine.require_writable(), source.complete())?;
    let stamp = Stamp {
        commit: CommitId::new(LifeId(engine.random.next()), 1, engine.random.next()),
        time: engine.clock.now(),
    };
    let keys = projection.tables().get(TableId::KEYS).cloned();
    let keys = keys.ok_or_else(|| Error::internal("there is no table of keys"))?;
    let (keys, manifest) = empty_table(&engine.tables, keys, stamp).await?;
    let mut rows = projection.fork_rows(stamp.commit, stamp.time, keys.pin);
    rows.push(CatalogRow::Name(name.to_owned()));
    Ok(send(engine, &rows, vec![manifest]).await?.life())
}

async fn send(engine: &Engine, rows: &[CatalogRow], mut objects: Vec<Object>) -> Result<CommitId> {
    let (catalog, fragment) = Catalog::first(&engine.catalogs, rows).await?;
    objects.push(fragment);
    let id = catalog.projection.commit().id;
    match Publication::encode(engine, &catalog, objects)
        .await?
        .send(engine, id)
        .await?
    {
        Sent::Won { .. } => Ok(id),
        Sent::Lost(_) => Err(Error::internal("a random life id was already in use")),
        Sent::Unknown(cause) => Err(cause),
    }
}
