//! Version 1 of a life: of a new store, or of a branch. No name leads to it yet.

use std::sync::Arc;

use ferryline_protocol::{
    CatalogRow, Commit, CommitId, CommitKind, Error, LifeId, Result, Schema, SchemaId, TableId,
    Tables, Terms,
};

use super::wave::{Sent, Wave};
use crate::catalog::Catalog;
use crate::storage::Object;
use crate::table::{Stamp, empty_table};
use crate::{Engine, Snapshot};

/// Begins a store's history, with an empty table for each type.
pub async fn first_life(
    engine: &Engine,
    life: LifeId,
    schema: Schema,
    terms: &Terms,
) -> Result<CommitId> {
    let ambient = &engine.ambient;
    let ids: Vec<_> = schema.types().map(|_| TableId(ambient.random())).collect();
    let tables = Arc::new(Tables::new(schema, &ids, SchemaId(ambient.random()))?);
    let stamp = Stamp {
        commit: CommitId::new(life, 1, ambient.random()),
        time: ambient.now(),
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
        let (table, manifest) = empty_table(engine, def.clone(), stamp).await?;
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
        commit: CommitId::new(LifeId(engine.ambient.random()), 1, engine.ambient.random()),
        time: engine.ambient.now(),
    };
    let keys = projection.tables().get(TableId::KEYS).cloned();
    let keys = keys.ok_or_else(|| Error::internal("there is no table of keys"))?;
    let (keys, manifest) = empty_table(engine, keys, stamp).await?;
    let mut rows = projection.fork_rows(stamp.commit, stamp.time, keys.pin);
    rows.push(CatalogRow::Name(name.to_owned()));
    Ok(send(engine, &rows, vec![manifest]).await?.life())
}

async fn send(engine: &Engine, rows: &[CatalogRow], mut objects: Vec<Object>) -> Result<CommitId> {
    let (catalog, fragment) = Catalog::first(engine, rows).await?;
    objects.push(fragment);
    let id = catalog.projection.commit().id;
    match Wave::encode(engine, &catalog, objects)
        .await?
        .send(engine, id)
        .await?
    {
        Sent::Won { .. } => Ok(id),
        Sent::Lost(_) => Err(Error::internal("a random life id was already in use")),
        Sent::Unknown(cause) => Err(cause),
    }
}
