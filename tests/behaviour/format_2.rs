//! A store that format 2's first release wrote. Every later release must open it, whole.
//!
//! It has every column type, stored indexes of keys, search indexes, floors and a fence, a tag, a merged
//! branch, a renamed column, a keyless type, idempotency keys and a consumer. `main` ends with a tail,
//! whose last commit several authors share, and which has a forwarded write.

use std::time::SystemTime;

use ferryline::{ErrorCode, Search, Write};
use serde_json::{Value, json};

use crate::support::*;
use crate::types::samples::samples;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2");
/// Enough for a file to have a key filter and a stored index.
const TICKS: i64 = 33_000;
const DOCS: i64 = 300;
/// The column types that the fixture has. Later ones come after them.
const KINDS: usize = 32;

fn doc(id: i64) -> Value {
    let point = [id % 7, id % 11, id % 13, 1].map(|number| number as f64);
    json!({"id": id, "body": format!("crossing number{id}"), "point": point})
}

/// In the files, and again in the tail.
fn sample(id: i64) -> Value {
    let values = samples().into_iter().take(KINDS).enumerate();
    values
        .map(|(at, mut sample)| (format!("c{at}"), sample.values.pop().unwrap()))
        .chain([("id".to_owned(), json!(id))])
        .collect()
}

fn keyed() -> Write {
    insert("eve").author("importer").idempotency_key("order-17")
}

async fn require_every_row(main: &Handle) {
    assert_eq!(main.graph().await, "ada:39 bo di eve ada>bo");
    assert_eq!(
        main.on("team/side").graph().await,
        "ada:37 bo cy unmerged ada>bo ada>cy"
    );
    let tagged = main
        .store
        .snapshot("v1")
        .await
        .unwrap()
        .get("Person", ["ada"])
        .await
        .unwrap();
    assert_eq!(
        tagged.rows::<Value>().unwrap()[0].as_ref().unwrap()["age"],
        36
    );
    assert_eq!(
        main.sql("SELECT * FROM Sample ORDER BY id").await,
        [sample(1), sample(2)]
    );
    assert_eq!(
        main.sql("SELECT * FROM Doc ORDER BY id").await,
        Vec::from_iter((0..DOCS).map(doc))
    );
    assert_eq!(
        main.column("SELECT count FROM Event ORDER BY 1").await,
        ["1", "1", "2"]
    );
    assert_eq!(
        main.column("SELECT count(*) FROM Tick").await,
        [(TICKS - 1).to_string()]
    );
    assert_eq!(
        (main.get("Tick", 5).await, main.get("Tick", 6).await),
        (None, Some(json!({"id": 6})))
    );
    assert_eq!(main.store.verify().await.unwrap().damaged, []);
}

#[test]
fn it_reads_whole_and_unchanged() {
    run(async {
        let site = Site::copy_of(FIXTURE);
        let (main, files) = (site.open().await, site.files());
        require_every_row(&main).await;
        let snapshot = main.snapshot().await;
        assert!(
            snapshot
                .indexes()
                .await
                .unwrap()
                .iter()
                .map(|index| index.indexed_rows)
                .eq([DOCS as u64; 3])
        );
        for search in [
            Search::text("Doc", "body", "number7"),
            Search::vector("Doc", "point", vec![0.0, 7.0, 7.0, 1.0]),
        ] {
            assert_eq!(
                snapshot
                    .search(search)
                    .await
                    .unwrap()
                    .rows::<Value>()
                    .unwrap()[0]["id"],
                7
            );
        }
        let last = snapshot
            .history("Person", "ada")
            .await
            .unwrap()
            .changes
            .remove(0);
        assert_eq!(
            (last.author.as_deref(), last.shared_with),
            (Some("other"), vec!["one".to_owned()])
        );
        assert_eq!(
            main.main
                .changes()
                .consumer("reader")
                .await
                .unwrap()
                .commits
                .last()
                .unwrap()
                .id,
            last.commit
        );
        assert_eq!(site.files(), files);
    });
}

#[test]
fn it_goes_on_working() {
    run(async {
        let site = Site::copy_of(FIXTURE);
        let main = site.open().await;
        let shared = main.head().await;
        assert_eq!(
            code(&main.main.revert(shared).only_author("one").await),
            Some(ErrorCode::MergeConflict)
        );
        assert_eq!(
            main.refusal(Write::new().insert("Tick", json!({"id": 6})))
                .await
                .code(),
            ErrorCode::Constraint
        );
        // The key expires one day, so this handle lives when it was used.
        let then = SystemTime::from(main.log(1).await[0].time);
        let early = site.builder().clock(move || then).open().await.unwrap();
        assert!(early.branch("main").write(keyed()).await.unwrap().replayed);
        main.write(insert("new")).await;
        main.write(delete("new")).await;
        main.main.optimize().await.unwrap();
        site.clean_up_for_good().await;
        require_every_row(&site.open().await).await;
        main.main.merge("team/side").await.unwrap();
        assert!(main.get("Person", "unmerged").await.is_some());
    });
}
