//! The requests that it takes to follow a branch and to open it, as its history grows.

use std::sync::Arc;

use ferryline::{MAIN, Schema, Settings, Store, Write};
use serde_json::json;

use crate::Outcome;
use crate::counter::Counter;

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
        let store = counter.around(builder()).open().await?;
        let up_to_a_snapshot = async || store.snapshot(MAIN).await.map(|_| counter.take());
        let (cold, current) = (up_to_a_snapshot().await?, up_to_a_snapshot().await?);
        commit().await?;
        made = depth + 1;
        let behind = up_to_a_snapshot().await?;
        println!("| {depth} | {cold} | {current} | {behind} |");
    }
    println!();
    Ok(())
}
