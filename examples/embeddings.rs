//! Ingests embeddings from many tasks while searching them.
//!
//! `cargo run --example embeddings -- FOLDER`

use ferryline::{Branch, Index, IndexKind, MAIN, Metric, Result, Schema, Search, Store, Write};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

const SCHEMA: &str =
    "node.Doc = { key = ['id'], columns = { id = 'int64', embedding = 'vector<32>' } }";
const WRITERS: u32 = 64;
const DOCS_EACH: u32 = 50;

#[derive(Serialize)]
struct Doc {
    id: u32,
    embedding: Vec<f32>,
}

#[derive(Deserialize)]
struct Hit {
    id: u32,
}

/// Stands in for a model.
fn embed(id: u32) -> Vec<f32> {
    (1..=32)
        .map(|place| (f64::from(id + 1) * f64::from(place).sqrt()).sin() as f32)
        .collect()
}

async fn nearest(main: &Branch, id: u32) -> Result<Vec<Hit>> {
    let search = Search::vector("Doc", "embedding", embed(id))
        .k(3)
        .columns(["id"]);
    main.snapshot().await?.search(search).await?.rows()
}

async fn ingest(main: Branch, writer: u32) -> Result<()> {
    for id in writer * DOCS_EACH..(writer + 1) * DOCS_EACH {
        main.write(Write::new().upsert(
            "Doc",
            Doc {
                id,
                embedding: embed(id),
            },
        ))
        .await?;
        if writer == 0 && id % 10 == 0 {
            // A row can be found as soon as its write is acknowledged, indexed or not.
            let (hits, indexes) = (
                nearest(&main, id).await?,
                main.snapshot().await?.indexes().await?,
            );
            println!(
                "nearest to {id} is {}, with {} rows unindexed",
                hits[0].id, indexes[0].unindexed_rows
            );
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let location = std::env::args()
        .nth(1)
        .ok_or("give an empty folder for the store")?;
    let store = Store::builder(location)
        .create(Schema::from_toml(SCHEMA)?)
        .await?;
    let main = store.branch(MAIN);
    main.create_index(Index::new("Doc", "embedding", IndexKind::Vector).metric(Metric::Cosine))
        .await?;
    let mut writers = JoinSet::from_iter((0..WRITERS).map(|writer| ingest(main.clone(), writer)));
    while let Some(ended) = writers.join_next().await {
        ended??;
    }
    Ok(store.close().await?)
}
