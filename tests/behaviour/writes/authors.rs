//! Who shares a commit with whom.

use ferryline::{RowChange, Write};
use serde_json::{Value, json};

use crate::support::*;

async fn authors_by_commit(site: Site) -> Value {
    let handle = site.create().await;
    let authors = ["one", "other", "one", "third", "other"]
        .into_iter()
        .enumerate();
    let writes = authors.map(|(n, author)| insert(n.to_string()).author(author));
    assert!(handle.together(writes).await.iter().all(Result::is_ok));
    let log = handle.log(9).await;
    log.iter().rev().skip(2).map(|c| json!(c.authors)).collect()
}

#[test]
fn by_default_everyone_goes_and_is_counted() {
    let expected = json!([{"one": 2, "other": 2, "third": 1}]);
    assert_eq!(run(authors_by_commit(Site::memory())), expected);
}

#[test]
fn without_mix_authors_the_oldest_write_picks_the_author_and_all_of_theirs_go() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory().with(|settings| settings.mix_authors = false);
        let expected = json!([{"one": 2}, {"other": 2}, {"third": 1}]);
        assert_eq!(authors_by_commit(site).await, expected);
        assert_eq!(metrics.count("batches_cut_by_author_total"), 2);
    });
}

/// Each as `key author message`.
fn credits(changes: &[RowChange]) -> Vec<String> {
    let show = |change: &RowChange| {
        let [author, message] =
            [&change.author, &change.message].map(|text| text.as_deref().unwrap_or("-"));
        format!("{} {author} {message}", change.key).replace('"', "")
    };
    let mut all = Vec::from_iter(
        changes
            .iter()
            .filter(|change| change.type_name != "Note")
            .map(show),
    );
    all.sort();
    all
}

#[test]
fn the_log_a_diff_and_the_feed_show_each_writes_own_author_and_message() {
    run(async {
        // The rows are inline, in a file that goes ahead of the commit, or staged.
        for (max_carried_bytes, stage_bytes) in [(1 << 20, 1 << 20), (0, 1 << 20), (1 << 20, 1)] {
            let site = Site::memory()
                .with(|s| (s.max_carried_bytes, s.stage_bytes) = (max_carried_bytes, stage_bytes));
            let main = site.create().await;
            let start = Write::new().insert("Person", people(["ada", "bo", "cy"]));
            let start = main
                .write(start.insert("Knows", edge("ada", "cy")))
                .await
                .commit;
            let both = Write::new().upsert(
                "Person",
                [json!({"id": "ada", "age": 1}), json!({"id": "di"})],
            );
            let writes = [
                both.author("one").message("first"),
                delete("cy").author("other"),
                set_age("ada", 2).author("other"),
                set_age("bo", 3).author("third").message("fix"),
            ];
            let shared = main.together(writes).await.remove(0).unwrap().commit;
            main.checkpoint().await;
            main.write(delete("bo").author("late").message("tidy"))
                .await;

            let fresh = site.open().await;
            let by = json!([
                {"author": "one", "message": "first", "writes": 1},
                {"author": "other", "message": null, "writes": 2},
                {"author": "third", "message": "fix", "writes": 1},
            ]);
            assert_eq!(json!(fresh.log(2).await[1].by), by);
            assert_eq!(json!(fresh.store.commit(shared).await.unwrap().by), by);
            let feed = fresh.main.changes().after(start).await.unwrap().commits;
            let mut expected = [
                "[ada,cy] other -",
                "ada other -",
                "bo third fix",
                "cy other -",
                "di one first",
            ];
            assert_eq!(credits(&feed[1].changes), expected);
            assert_eq!(credits(&feed[2].changes), ["bo late tidy"]);
            expected[2] = "bo late tidy";
            let diff = fresh.store.diff(start, "main").rows().await.unwrap();
            assert_eq!(credits(&diff.changes), expected);
        }
    });
}

#[test]
fn a_diff_credits_nobody_for_a_row_whose_writer_it_cannot_tell() {
    run(async {
        let main = Site::memory().create().await;
        let (start, side) = (main.head().await, main.fork("side").await);
        side.write(insert("ada").author("one")).await;
        main.write(insert("bo").author("other")).await;
        let branch_diff = main.store.branch_diff("side", "main").rows().await.unwrap();
        assert_eq!(credits(&branch_diff.changes), ["ada one -"]);
        let between = main.store.diff("main", "side").rows().await.unwrap();
        assert_eq!(credits(&between.changes), ["ada one -", "bo - -"]);
        let back = main.store.diff("side", "main").rows().await.unwrap();
        assert_eq!(credits(&back.changes), ["ada - -", "bo other -"]);
        main.main.merge("side").author("merger").await.unwrap();
        main.write(insert("cy").author("third")).await;
        let diff = main.store.diff(start, "main").rows().await.unwrap();
        assert_eq!(
            credits(&diff.changes),
            ["ada merger -", "bo other -", "cy third -"]
        );
    });
}
