//! Mirrors another database's table from its change events, which may come in any order and any
//! number of times. It never reads before it writes.
//!
//! `cargo run --example change_sink -- FOLDER`

use ferryline::{Branch, MAIN, Result, Schema, Store, Upsert, Write};
use futures::{StreamExt, TryStreamExt, stream};
use rand::prelude::*;
use serde::{Deserialize, Serialize};

// A deleted row stays as a tombstone. Otherwise a late event would bring it back.
const SCHEMA: &str = r#"
[node.Order]
key = ["id"]
columns = { id = "uint32", position = "uint64", total = "decimal<12,2>?", deleted = "bool" }
checks = { priced = "deleted OR total >= 0" }
"#;
const ORDERS: u32 = 200;
const EVENTS: u64 = 2000;
const IN_FLIGHT: usize = 64;

/// A row as it was after one change, and that change's position in the source's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Event {
    id: u32,
    position: u64,
    total: Option<String>,
    deleted: bool,
}

/// The whole sink. Returns how many events were stale.
async fn apply(main: &Branch, events: &[Event]) -> Result<u64> {
    let write = |event| {
        let newer = Upsert::new().only_if("new.position > old.position");
        main.write(Write::new().upsert_with("Order", event, newer))
    };
    let receipts = stream::iter(events).map(write).buffer_unordered(IN_FLIGHT);
    receipts
        .try_fold(0, async |stale, receipt| Ok(stale + receipt.skipped))
        .await
}

/// Stands in for the source's log.
fn changes(random: &mut impl Rng) -> Vec<Event> {
    let change = |position| {
        let deleted = random.random_ratio(1, 10);
        let total =
            (!deleted).then(|| format!("{}.{:02}", random.random_range(0..1000), position % 100));
        Event {
            id: random.random_range(0..ORDERS),
            position,
            total,
            deleted,
        }
    };
    (0..EVENTS).map(change).collect()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let location = std::env::args()
        .nth(1)
        .ok_or("give an empty folder for the store")?;
    let mut random = rand::rng();
    let log = changes(&mut random);
    let mut delivered = [&log[..], &log[..log.len() / 2]].concat();
    delivered.shuffle(&mut random);

    // The sink stops without closing, and the queue then delivers again from an earlier offset.
    let store = Store::builder(&location)
        .create(Schema::from_toml(SCHEMA)?)
        .await?;
    let mut stale = apply(&store.branch(MAIN), &delivered[..2000]).await?;
    drop(store);
    let store = Store::open(location).await?;
    stale += apply(&store.branch(MAIN), &delivered[1500..]).await?;

    let source = std::collections::BTreeMap::from_iter(log.iter().map(|event| (event.id, event)));
    let mirror = store
        .snapshot(MAIN)
        .await?
        .sql(r#"SELECT * FROM "Order" ORDER BY id"#)
        .await?;
    if !mirror.rows::<Event>()?.iter().eq(source.values().copied()) {
        return Err("the mirror differs from its source".into());
    }
    println!(
        "{} orders are exact, and {stale} stale events were skipped",
        source.len()
    );
    Ok(store.close().await?)
}
