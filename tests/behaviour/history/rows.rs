//! The history of one row.

use ferryline::RowHistory;

use super::*;

impl Handle {
    async fn history(&self, type_name: &str, key: impl serde::Serialize) -> RowHistory {
        self.snapshot().await.history(type_name, key).await.unwrap()
    }
}

/// Each as `author op age`.
fn told(history: &RowHistory) -> Vec<String> {
    let tell = |change: &ferryline::RowRevision| {
        let age = change
            .after
            .as_ref()
            .and_then(|row| row.get("age").or(row.get("years")));
        format!(
            "{} {} {}",
            json!(change.author),
            json!(change.op),
            json!(age)
        )
        .replace('"', "")
    };
    history.changes.iter().map(tell).collect()
}

#[test]
fn each_change_has_its_own_writes_author_and_names_those_who_wrote_the_row_before_in_that_commit() {
    run(async {
        for stage_bytes in [1 << 20, 1] {
            let main = Site::memory()
                .with(|settings| settings.stage_bytes = stage_bytes)
                .create()
                .await;
            main.together([
                set_age("ada", 1).author("one").message("born"),
                set_age("bo", 1).author("other"),
            ])
            .await;
            main.write(set_age("ada", 1).author("idle")).await;
            main.together([
                set_age("ada", 2).author("one"),
                set_age("ada", 3).author("other"),
                set_age("bo", 2).author("third"),
            ])
            .await;
            main.together([
                delete("ada").author("third"),
                set_age("bo", 3).author("one"),
            ])
            .await;
            let history = main.history("Person", "ada").await;
            assert_eq!(
                told(&history),
                ["third delete null", "other update 3", "one insert 1"]
            );
            assert_eq!(history.changes[1].shared_with, ["one"]);
            assert_eq!(history.changes[1].before, history.changes[2].after);
            assert_eq!(history.changes[2].message.as_deref(), Some("born"));
            assert!(!history.more && !history.expired);

            let page = main
                .snapshot()
                .await
                .history("Person", "ada")
                .limit(2)
                .await
                .unwrap();
            assert_eq!(
                (&page.changes[..], page.more),
                (&history.changes[..2], true)
            );
            let recent = main
                .snapshot()
                .await
                .history("Person", "ada")
                .since(history.changes[1].time)
                .await
                .unwrap();
            assert_eq!(recent.changes, history.changes[..2]);
            assert_eq!(main.history("Person", "nobody").await.changes, []);
        }
    });
}

#[test]
fn it_goes_through_forks_merges_renames_compaction_and_restores() {
    run(async {
        let site = Site::memory().with(a_file_a_commit);
        let main = site.create().await;
        let born = main.write(set_age("ada", 1).author("root")).await.commit;
        let (side, idle) = (main.fork("side").await, main.fork("idle").await);
        side.write(set("ada", "age", 2).author("one")).await;
        main.write(set("ada", "email", "a@b").author("other")).await;
        idle.write(insert("bo")).await;
        main.main
            .merge("side")
            .author("merger")
            .delete_source(true)
            .await
            .unwrap();
        main.merge(&idle).await;
        main.main.optimize().await.unwrap();
        let renames = "[node.Human]\nrenamed_from = 'Person'\nrenamed_columns = { years = 'age' }";
        let edits = [
            ("[node.Person]", renames),
            ("Person.columns", "Human.columns"),
            ("\"Person\"", "\"Human\""),
            ("age = \"int64?\"", "years = \"int64?\""),
        ];
        main.alter(&edits).await.unwrap();
        main.write(
            Write::new()
                .update("Human", ["ada"], ferryline::Set::new().value("years", 3))
                .author("third"),
        )
        .await;

        let expected = [
            "third update 3",
            "merger update 2",
            "other update 1",
            "one update 2",
            "root insert 1",
        ];
        assert_eq!(
            told(&site.open().await.history("Human", "ada").await),
            expected
        );
        main.main.restore(born).author("restorer").await.unwrap();
        let late = main.fork("late").await;
        assert_eq!(
            told(&late.history("Person", "ada").await),
            [&["restorer update 1"], &expected[..]].concat()
        );
    });
}

#[test]
fn it_opens_no_table_for_commits_of_other_types_and_reads_only_the_keys_rows() {
    run(async {
        let site = Site::memory().with(countable);
        let main = site.create().await;
        main.write(numbered(0..200_000, 0).author("loader")).await;
        main.checkpoint().await;
        let sizes = site.objects("tables").await;
        let cost = async || {
            let cold = site.open().await;
            assert_eq!(
                told(&cold.history("Person", "p7").await),
                ["loader insert 0"]
            );
            let of_tables = Vec::from_iter(cold.tap.take().into_iter().filter(table_gets));
            let size = |request: &Request| {
                request.range.as_ref().map_or_else(
                    || sizes[request.path.as_ref()],
                    |range| range.end - range.start,
                )
            };
            (of_tables.len(), of_tables.iter().map(size).sum::<u64>())
        };
        let ((requests, bytes), stored) = (cost().await, sizes.values().sum::<u64>());
        assert!(bytes < stored / 4, "{bytes} of {stored}");
        for n in 0..50 {
            main.write(note(&n.to_string())).await;
        }
        assert_eq!(cost().await.0, requests);
    });
}

#[test]
fn it_says_where_cleanup_has_cut_it_and_refuses_a_bad_key() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        for age in 0..4 {
            main.write(set_age("ada", age)).await;
        }
        site.open().await.store.cleanup().keep(2).await.unwrap();
        let history = site.open().await.history("Person", "ada").await;
        assert_eq!(
            (told(&history), history.expired),
            (vec!["anonymous update 3".to_owned()], true)
        );
        let snapshot = main.snapshot().await;
        assert_eq!(
            code(&snapshot.history("Knows", "ada").await),
            Some(ErrorCode::Invalid)
        );
        assert_eq!(
            code(&snapshot.history("Person", "ada").limit(0).await),
            Some(ErrorCode::Invalid)
        );
        assert_eq!(
            code(&snapshot.history("Nope", "ada").await),
            Some(ErrorCode::NotFound)
        );
    });
}
