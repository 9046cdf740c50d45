//! Merges and restores keep the values of columns, and their indexes.

use ferryline::{Index, IndexKind, OnConflict};

use super::*;
use crate::schema::changes::ADD_CITY;

const DROP_AGE: (&str, &str) = ("age = \"int64?\"\n", "");

/// A branch that has dropped `age`, and one that has changed ada's and inserted di with one.
async fn dropper_and_writer(adds_it_again: bool) -> (Handle, Handle) {
    let dropper = Site::memory().create().await;
    let rows = json!([{"id": "ada", "age": 1}, {"id": "bo", "age": 2}, {"id": "cy", "age": 3}]);
    dropper.write(Write::new().insert("Person", rows)).await;
    let writer = dropper.fork("side").await;
    dropper.alter(&[DROP_AGE]).allow_drop(true).await.unwrap();
    if adds_it_again {
        dropper.alter(&[]).await.unwrap();
    }
    dropper
        .write(
            set("bo", "email", "b")
                .delete("Person", ["cy"])
                .insert("Person", people(["ed"])),
        )
        .await;
    writer
        .write(
            set("ada", "age", 10).insert("Person", json!([{"id": "di", "age": 4}, {"id": "fay"}])),
        )
        .await;
    (dropper, writer)
}

/// The target, the source, and the choices that favour the dropper and the writer.
fn either_way<'a>(
    dropper: &'a Handle,
    writer: &'a Handle,
    into_writer: bool,
) -> (&'a Handle, &'a str, [OnConflict; 2]) {
    match into_writer {
        true => (
            writer,
            dropper.main.name(),
            [OnConflict::Source, OnConflict::Target],
        ),
        false => (
            dropper,
            writer.main.name(),
            [OnConflict::Target, OnConflict::Source],
        ),
    }
}

#[test]
fn values_written_in_a_column_that_the_other_side_dropped_are_conflicts_that_either_side_can_win() {
    run(async {
        for (into_writer, adds_it_again) in
            [(false, false), (true, false), (false, true), (true, true)]
        {
            let (dropper, writer) = dropper_and_writer(adds_it_again).await;
            let (target, source, [drop_it, keep_it]) = either_way(&dropper, &writer, into_writer);
            for dry_run in [true, false] {
                let found = conflicts(
                    &target
                        .main
                        .merge(source)
                        .dry_run(dry_run)
                        .await
                        .unwrap_err(),
                );
                let mut found = Vec::from_iter(
                    found
                        .iter()
                        .map(|c| json!([c.key, c.reason, c.columns]).to_string()),
                );
                found.sort();
                assert_eq!(
                    found,
                    [r#"["ada","schema",["age"]]"#, r#"["di","schema",["age"]]"#]
                );
            }
            let dropping = target.fork("dropping").await;
            dropping
                .main
                .merge(source)
                .on_conflict(drop_it)
                .await
                .unwrap();
            assert_eq!(dropping.ids().await, ["ada", "bo", "di", "ed", "fay"]);
            assert_eq!(
                dropping.get("Person", "di").await.unwrap().get("age"),
                adds_it_again.then_some(&Value::Null)
            );

            target
                .main
                .merge(source)
                .on_conflict(keep_it)
                .await
                .unwrap();
            assert_eq!(target.graph().await, "ada:10 bo:2 di:4 ed fay");
            assert_eq!(target.get("Person", "bo").await.unwrap()["email"], "b");
            assert_eq!(target.store.verify().await.unwrap().damaged, []);
        }
    });
}

#[test]
fn a_side_cannot_win_at_the_cost_of_values_in_a_column_that_the_other_added() {
    run(async {
        let (dropper, writer) = dropper_and_writer(true).await;
        dropper.write(set("bo", "age", 99)).await;
        let merging = dropper
            .main
            .merge(writer.main.name())
            .on_conflict(OnConflict::Source);
        assert_eq!(conflicts(&merging.await.unwrap_err())[0].key, "bo");
    });
}

#[test]
fn a_dropped_column_goes_quietly_if_the_other_side_left_its_values_alone() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        main.write(set_age("ada", 1)).await;
        side.merge(&main).await;
        side.alter(&[DROP_AGE]).allow_drop(true).await.unwrap();
        side.alter(&[]).await.unwrap();
        side.write(set("bo", "age", 7)).await;
        main.write(set("ada", "email", "a").insert("Person", people(["di"])))
            .await;
        main.merge(&side).await;
        assert_eq!(main.graph().await, "ada bo:7 cy di");
    });
}

#[test]
fn a_column_that_both_sides_added_alike_is_one_column_from_then_on() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        for branch in [&main, &side] {
            branch.alter(&[ADD_CITY]).await.unwrap();
        }
        for (round, (target, source)) in [(&main, &side), (&main, &side), (&side, &main)]
            .into_iter()
            .enumerate()
        {
            target.write(set("ada", "city", format!("t{round}"))).await;
            source
                .write(set(["bo", "cy", "bo"][round], "city", format!("s{round}")))
                .await;
            target
                .main
                .merge(source.main.name())
                .on_conflict(OnConflict::Target)
                .await
                .unwrap();
        }
        assert_eq!(
            side.column("SELECT city FROM Person ORDER BY id").await,
            ["t2", "s2", "s1"]
        );
    });
}

async fn indexed(handle: &Handle) -> Vec<String> {
    let indexes = handle.snapshot().await.indexes().await.unwrap();
    indexes.into_iter().map(|index| index.column).collect()
}

fn index_on(column: &str) -> Index {
    Index::new("Person", column, IndexKind::Btree)
}

#[test]
fn a_merge_brings_the_sources_new_indexes_and_neither_drops_nor_revives_one() {
    run(async {
        for writers in [0, 1, 2] {
            let main = Site::memory().create().await;
            main.write(set_age("ada", 1)).await;
            for column in ["id", "email"] {
                main.main.create_index(index_on(column)).await.unwrap();
            }
            let side = main.fork("side").await;
            main.main.drop_index("Person", "id", None).await.unwrap();
            side.main.drop_index("Person", "email", None).await.unwrap();
            side.main.create_index(index_on("age")).await.unwrap();
            for branch in [&side, &main].into_iter().take(writers) {
                branch.write(insert(branch.main.name())).await;
            }
            main.merge(&side).await;
            assert_eq!(indexed(&main).await, ["email", "age"], "{writers}");
        }
    });
}

#[test]
fn a_merge_does_not_revive_an_index_that_another_process_has_just_dropped() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.main.create_index(index_on("age")).await.unwrap();
        let side = main.fork("side").await;
        side.write(insert("ada")).await;
        site.open()
            .await
            .main
            .drop_index("Person", "age", None)
            .await
            .unwrap();
        main.merge(&side).await;
        assert_eq!(indexed(&main).await, [""; 0]);
    });
}

#[test]
fn a_merge_that_keeps_the_schema_brings_no_index() {
    run(async {
        for writers in [0, 1, 2] {
            let main = Site::memory().create().await;
            main.main.create_index(index_on("email")).await.unwrap();
            let side = main.fork("side").await;
            side.main.create_index(index_on("age")).await.unwrap();
            for branch in [&side, &main].into_iter().take(writers) {
                branch.write(insert(branch.main.name())).await;
            }
            main.main.merge("side").keep_schema(true).await.unwrap();
            assert_eq!(indexed(&main).await, ["email"], "{writers}");
        }
    });
}

#[test]
fn a_restore_brings_back_the_index_of_a_dropped_column() {
    run(async {
        let main = Site::memory().create().await;
        let before = main.write(set_age("ada", 1)).await.commit;
        main.main.create_index(index_on("age")).await.unwrap();
        main.alter(&[DROP_AGE]).allow_drop(true).await.unwrap();
        main.main.create_index(index_on("email")).await.unwrap();
        main.main.restore(before).await.unwrap();
        assert_eq!(indexed(&main).await, ["email", "age"]);
        assert_eq!(
            main.column("SELECT id FROM Person WHERE age = 1").await,
            ["ada"]
        );
    });
}
