//! A load that is too large to hold its keys gives the same result as one that holds them.

use ferryline::{Load, Mode, Settings};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

const SCHEMA: &str = r#"
node.Plain = { key = ["id"], columns = { id = "int64", u = "int64?", n = "int64" } }
node.Log = { key = [], columns = { id = "int64", u = "int64?", n = "int64" }, unique = [["u"]] }
node.Ruled = { key = ["id"], columns = { id = "int64", u = "int64?", n = "int64" }, unique = [["u"]], checks.sound = "n >= 0" }
node.End = { key = ["id"], columns = { id = "int64" } }
edge.Link = { from = "End", to = "End", columns = { n = "int64" } }
"#;
const ROWS_OF_A_FILE: usize = 150;

fn holds_no_keys(settings: &mut Settings) {
    (
        settings.max_footprint_keys,
        settings.stage_bytes,
        settings.fragment_bytes,
    ) = (2, 1, 4096);
}

/// CSV files whose rows clash, with each other and with stored ones, about once in `rarity`.
fn files(site: &Site, name: &str, first: i64, rarity: u32, random: &mut SmallRng) -> Vec<String> {
    let mut row = |id: i64| {
        let mut odd = |usual: i64| {
            if random.random_ratio(1, rarity) {
                random.random_range(-1..1500)
            } else {
                usual
            }
        };
        match (name, odd(id), odd(id), odd(0)) {
            ("Link", id, dst, n) => format!(
                "{},{},{n}\n",
                id / 30,
                if dst == id { id % 30 } else { dst }
            ),
            (_, id, u, n) if u % 7 == 0 => format!("{id},,{}\n", -n),
            (_, id, u, n) => format!("{id},{u},{}\n", -n),
        }
    };
    let header = if name == "Link" {
        "src,dst,n\n"
    } else {
        "id,u,n\n"
    };
    let ids = Vec::from_iter(first..first + 4 * ROWS_OF_A_FILE as i64);
    let file = |(part, ids): (usize, &[i64])| {
        site.file(
            &format!("{part}.csv"),
            header.to_owned() + &String::from_iter(ids.iter().map(|id| row(*id))),
        )
    };
    ids.chunks(ROWS_OF_A_FILE).enumerate().map(file).collect()
}

/// What it says, and what is then stored. Which of several bad rows fails a load is left open.
async fn outcome(handle: &Handle, name: &str, load: Load) -> (Value, Vec<Value>) {
    let said = match handle.main.load(load).await {
        Ok(loaded) => {
            let rejects = Vec::from_iter(loaded.rejects.iter().map(|reject| {
                json!([
                    reject.line,
                    reject.error.message(),
                    reject.error.detail("file")
                ])
            }));
            json!([counts(&loaded.receipt), loaded.receipt.duplicates, rejects])
        }
        Err(error) => json!(error.code().to_string()),
    };
    (
        said,
        handle
            .sql(&format!("SELECT * FROM {name} ORDER BY 1, 2, 3"))
            .await,
    )
}

#[test]
fn its_receipt_rejects_and_rows_are_the_same() {
    for seed in 0..seeds(4) {
        run(async {
            let (random, site) = (&mut SmallRng::seed_from_u64(seed), Site::memory());
            let (small, large) = (
                site.create_with(SCHEMA).await,
                Site::memory().with(holds_no_keys).create_with(SCHEMA).await,
            );
            for handle in [&small, &large] {
                handle
                    .write(
                        ferryline::Write::new()
                            .insert("End", Vec::from_iter((0..60).map(|id| json!({"id": id})))),
                    )
                    .await;
            }
            for step in 0..16 {
                let name = ["Ruled", "Plain", "Ruled", "Log", "Ruled", "Link"]
                    .choose(random)
                    .unwrap();
                let mode = [Mode::Insert, Mode::Overwrite, Mode::Upsert, Mode::Upsert]
                    [..if *name == "Log" { 2 } else { 4 }]
                    .choose(random)
                    .unwrap();
                let (first, rarity) = (
                    random.random_range(0..3) * 450,
                    *[20, 400, u32::MAX].choose(random).unwrap(),
                );
                let (paths, rejects) = (
                    files(&site, name, first, rarity, random),
                    random.random_bool(0.7),
                );
                let load = || Load::files(*name, &paths).mode(*mode).rejects(rejects);
                assert_eq!(
                    outcome(&large, name, load()).await,
                    outcome(&small, name, load()).await,
                    "seed {seed}, step {step}: {mode:?} {name}"
                );
            }
            assert_eq!(large.store.verify().await.unwrap().damaged.len(), 0);
        });
    }
}

#[test]
fn it_fits_in_less_memory_than_its_keys_take() {
    run(async {
        const ROWS: u64 = 200_000;
        let site = Site::memory().with(|s| {
            (s.memory_bytes, s.fragment_bytes, s.max_footprint_keys) =
                (Some(48 << 20), 512 << 10, 1024)
        });
        let handle = site
            .create_with("node.T = { columns = { u = 'string' }, unique = [['u']] }")
            .await;
        let rows = String::from_iter((0..ROWS).map(|n| format!("{n:0>90},{n:u>90}\n")));
        let load = |last: &str| {
            Load::reader("T", std::io::Cursor::new(format!("id,u\n{rows}{last}"))).name("t.csv")
        };
        let error = handle
            .main
            .load(load(&format!("new,{:u>90}\n", 7)))
            .await
            .unwrap_err();
        assert_eq!(
            (error.detail("constraint"), error.detail("line")),
            (Some(&json!("unique")), Some(&json!(ROWS + 2))),
            "{error}"
        );
        assert_eq!(
            handle.main.load(load("")).await.unwrap().receipt.inserted,
            ROWS
        );
        assert_eq!(
            handle
                .main
                .load(load(""))
                .await
                .unwrap_err()
                .detail("constraint"),
            Some(&json!("key"))
        );
        assert_eq!(
            counts(
                &handle
                    .main
                    .load(load("new,new\n").mode(Mode::Upsert))
                    .await
                    .unwrap()
                    .receipt
            ),
            (1, ROWS, 0)
        );
    });
}

#[test]
fn a_write_that_lands_first_is_checked_against_and_a_cleanup_loses_nothing() {
    for (mode, id, expected) in [
        (Mode::Insert, 7, None),
        (Mode::Insert, -7, Some((600, 0, 0))),
        (Mode::Upsert, 7, Some((599, 1, 0))),
    ] {
        run(async {
            let site = Site::memory().with(holds_no_keys);
            let (handle, other) = (site.create_with(SCHEMA).await, site.open().await);
            let load = Load::files(
                "Ruled",
                files(&site, "Ruled", 0, u32::MAX, &mut SmallRng::seed_from_u64(0)),
            )
            .mode(mode);
            let (mut gate, main) = (
                handle.tap.hold(When::Before, first(commits)),
                handle.main.clone(),
            );
            let loading = tokio::spawn(async move { main.load(load).await });
            gate.reached(1).await;
            other
                .write(ferryline::Write::new().insert("Ruled", json!({"id": id, "n": 0})))
                .await;
            other.store.cleanup().await.unwrap();
            gate.open();
            assert_eq!(
                loading
                    .await
                    .unwrap()
                    .ok()
                    .map(|loaded| counts(&loaded.receipt)),
                expected
            );
            site.whole().await;
        });
    }
}
