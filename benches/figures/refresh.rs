//! The requests that it takes to follow a branch and to open it, as its history grows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use ferryline::sim::store::{Interceptor, Request, intercept};
use ferryline::{MAIN, Schema, Settings, Store, Write, object_store};
use serde_json::json;

use crate::Outcome;

#[derive(Debug, Default)]
struct Counter(AtomicUsize);

#[async_trait]
impl Interceptor for Counter {
    async fn before(&self, _: &Request) -> object_store::Result<()> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    async fn after(&self, _: &Request) -> object_store::Result<()> {
        Ok(())
    }
}

impl Counter {
    /// The requests since the last call, up to those for a current snapshot.
    async fn up_to_a_snapshot(&self, store: &Store) -> Outcome<usize> {
        store.snapshot(MAIN).await?;
        Ok(self.0.swap(0, Ordering::Relaxed))
    }
}

pub async fn run() -> Outcome {
    let folder = tempfile::tempdir()?;
    let settings = Settings::from_toml("fsync = false\ncheck_folds = false")?;
    let builder = || Store::builder(folder.path().to_string_lossy()).settings(settings.clone());
    let writer = builder()
        .create(Schema::from_toml("[node.Row]")?)
        .await?
        .branch(MAIN);
    let commit = || writer.write(Write::new().upsert("Row", json!({"id": "one"})));

    println!(
        "| Commits | Open the store and the branch | Read, current | Read, after a foreign commit |"
    );
    println!("|---|---|---|---|");
    let mut made = 1;
    for depth in [15, 1500, 15_000] {
        for _ in made..depth {
            commit().await?;
        }
        let counter = Arc::new(Counter::default());
        let interceptor = counter.clone();
        let store = builder()
            .wrap(|store| intercept(store, interceptor))
            .open()
            .await?;
        let cold = counter.up_to_a_snapshot(&store).await?;
        let current = counter.up_to_a_snapshot(&store).await?;
        commit().await?;
        made = depth + 1;
        let behind = counter.up_to_a_snapshot(&store).await?;
        println!("| {depth} | {cold} | {current} | {behind} |");
    }
    println!();
    Ok(())
}
