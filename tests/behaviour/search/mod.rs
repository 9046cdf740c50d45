//! Indexes and searches.

mod answers;
mod fronts;
mod model;
mod races;
mod recall;
mod text;
mod upkeep;

use std::ops::Range;

use ferryline::{Index, IndexKind, Search, Write};
use serde_json::{Value, json};

use crate::support::*;

const DOCS: &str = "node.Doc = { key = ['id'], columns = { id = 'int64', body = 'string?', year = 'int64?', embedding = 'vector<8>?' } }";
const WORDS: [&str; 7] = [
    "ferry", "Harbour", "night", "TIDE", "café", "the", "running",
];
const INDEXES: [(&str, IndexKind); 3] = [
    ("embedding", IndexKind::Vector),
    ("year", IndexKind::Btree),
    ("body", IndexKind::Fts),
];

fn vector(seed: u64) -> Vec<f32> {
    let number = |place: u64| {
        ((seed * 8 + place + 1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
            >> 54) as f32
            / 512.0
            - 1.0
    };
    (0..8).map(number).collect()
}

/// All its values follow from `seed`.
fn doc(id: u64, seed: u64) -> Value {
    let body = format!(
        "{}, {} w{seed}",
        WORDS[seed as usize % 7],
        WORDS[seed as usize / 7 % 7]
    );
    json!({"id": id, "body": body, "year": seed % 50, "embedding": vector(seed)})
}

fn docs(ids: Range<u64>) -> Write {
    Write::new().upsert("Doc", Vec::from_iter(ids.map(|id| doc(id, id))))
}

fn near(seed: u64) -> Search {
    Search::vector("Doc", "embedding", vector(seed))
}

fn about(text: &str) -> Search {
    Search::text("Doc", "body", text)
}

impl Handle {
    async fn index_all(&self) {
        for (column, kind) in INDEXES {
            self.main
                .create_index(Index::new("Doc", column, kind))
                .await
                .unwrap();
        }
    }

    async fn found(&self, search: Search) -> Vec<u64> {
        let rows: Vec<Value> = self
            .snapshot()
            .await
            .search(search)
            .await
            .unwrap()
            .rows()
            .unwrap();
        rows.iter().map(|row| row["id"].as_u64().unwrap()).collect()
    }

    async fn lags(&self) -> Vec<u64> {
        let indexes = self.snapshot().await.indexes().await.unwrap();
        indexes.iter().map(|index| index.unindexed_rows).collect()
    }
}

/// 600 documents, under an index of each kind.
async fn indexed(site: &Site) -> Handle {
    let handle = site.create_with(DOCS).await;
    handle.write(docs(0..600)).await;
    handle.index_all().await;
    handle
}

fn of_indexes(request: &Request) -> bool {
    request.path.as_ref().contains("/_indices/")
}
