//! The first commit of a store.

use std::sync::Arc;

use ferryline_protocol::{
    CatalogRow, Commit, CommitId, CommitKind, Error, LifeId, Result, Schema, TableId, Tables, Terms,
};

use super::wave::{Sent, Wave};
use crate::Engine;
use crate::catalog::Catalog;
use crate::table::{Stamp, empty_table};

/// Writes version 1 of a life, with an empty table for each type. No name leads to it yet.
pub async fn begin_life(
    engine: &Engine,
    life: LifeId,
    schema: Schema,
    terms: &Terms,
) -> Result<CommitId> {
    let ambient = &engine.ambient;
    let ids: Vec<_> = schema.types().map(|_| TableId(ambient.random())).collect();
    let tables = Arc::new(Tables::new(schema, &ids)?);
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
    let (catalog, fragment) = Catalog::first(engine, &rows).await?;
    objects.push(fragment);
    let wave = Wave::encode(engine, &catalog, objects).await?;
    match wave.send(engine, stamp.commit).await? {
        Sent::Won { .. } => Ok(stamp.commit),
        Sent::Lost(_) => Err(Error::internal("a random life id was already in use")),
        Sent::Unknown(cause) => Err(cause),
    }
}
