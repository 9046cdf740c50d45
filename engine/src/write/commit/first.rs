//! Version 1 of a life: of a new store, or of a branch. No name leads to it yet.
//!
//! It is kept for as long as anything of the life is, so it holds no rows: every table is plain Lance.

use std::sync::Arc;

use ferryline_protocol::{
    CatalogRow, Commit, CommitId, CommitKind, ContentId, LifeId, Pin, Schema, SchemaId, TableDef,
    TableId, Tables, Terms, commit_time, next_table_number,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::state::catalog::{self, Addition, Catalog};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::store::storage::{Outcome, PARALLEL_REQUESTS};
use crate::tables::table::{Files, MaterializeOptions, Stamp, Table};
use crate::write::prepare::check_definition;

/// Begins a store's history, with an empty table for each type.
pub async fn first_life(
    engine: &Engine,
    life: LifeId,
    schema: Schema,
    terms: &Terms,
) -> Result<CommitId> {
    let (random, time) = (&engine.random, engine.clock.now());
    let ids: Vec<_> = schema.types().map(|_| TableId(random.next())).collect();
    let tables = Arc::new(Tables::new(schema, &ids, SchemaId(random.next()))?);
    tables
        .iter()
        .try_for_each(|def| check_definition(engine, def))?;
    let stamp = Stamp {
        commit: CommitId::new(life, 1, random.next()),
        number: next_table_number(0, time, random.next()),
        time,
    };
    let mut commit = Commit::new(stamp.commit, CommitKind::Init, None, time);
    commit.credit(terms.author(), None, 0);
    commit.types = tables.iter().map(|table| table.name().to_owned()).collect();
    let stored = Vec::from_iter(
        tables
            .iter()
            .map(|def| store_empty_table(engine, def, stamp)),
    );
    let pins: Vec<Pin> = stream::iter(stored)
        .buffered(PARALLEL_REQUESTS)
        .try_collect()
        .await?;
    let mut rows = vec![
        CatalogRow::Commit(Arc::new(commit.summarized())),
        CatalogRow::Pin(no_keys(engine, &tables)?),
        CatalogRow::Schema(tables),
    ];
    rows.extend(pins.into_iter().map(CatalogRow::Pin));
    send(engine, rows).await
}

/// Begins a life that shares every table version of `source`, and none of its idempotency keys.
pub async fn fork_life(source: &Snapshot, name: &str) -> Result<LifeId> {
    let (engine, state) = (source.engine(), source.projection());
    engine.require_writable().await?;
    let mut pins = source.explain(source.plain_pins().await).await?;
    pins.push(no_keys(engine, state.tables())?);
    let id = CommitId::new(LifeId(engine.random.next()), 1, engine.random.next());
    let mut rows = state.fork_rows(
        id,
        commit_time(engine.clock.now(), state.commit().time),
        pins,
    );
    rows.push(CatalogRow::Name(name.to_owned()));
    Ok(send(engine, rows).await?.life())
}

async fn store_empty_table(engine: &Engine, def: &Arc<TableDef>, stamp: Stamp) -> Result<Pin> {
    let table = Table::first(&engine.tables, def.clone(), stamp)?;
    let files = Files::new(engine.tables.clone(), Arc::default());
    let options = MaterializeOptions {
        is_in_a_backup: false,
        now: stamp.time,
    };
    Ok(table
        .materialize(&files, options, std::future::ready(Ok(())))
        .await?
        .pin)
}

/// The table of idempotency keys is never handed out, so it needs no base while it is empty.
fn no_keys(engine: &Engine, tables: &Tables) -> Result<Pin> {
    let keys = tables
        .get(TableId::KEYS)
        .ok_or_else(|| Error::internal("there is no table of keys"))?;
    Ok(Pin::empty(
        keys.id,
        keys.def.fingerprint(),
        ContentId(engine.random.next()),
    ))
}

async fn send(engine: &Engine, rows: Vec<CatalogRow>) -> Result<CommitId> {
    let addition = Addition {
        rows,
        ..Addition::default()
    };
    let encoded = Catalog::encode_next(None, addition)?;
    let (id, patience) = (encoded.version.commit, engine.settings.publish_timeout);
    match catalog::slots(&engine.storage, id.life())
        .create(1, encoded.bytes, patience)
        .await?
    {
        Outcome::Won => Ok(id),
        Outcome::Lost(_) => Err(Error::internal("a random life id was already in use")),
        Outcome::Unknown(cause) => Err(cause),
    }
}
