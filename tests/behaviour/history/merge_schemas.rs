//! Merges between branches whose schemas have changed.

use super::*;
use crate::schema::changes::{ADD_CITY, DROP_NOTE};

const ADD_PET: (&str, &str) = ("[edge.Knows]", "[node.Pet]\n[edge.Knows]");
const REQUIRE_AGE: (&str, &str) = ("int64?", "int64");

#[test]
fn a_column_that_one_side_added_meets_the_rows_that_the_other_wrote() {
    run(async {
        for into_main in [true, false] {
            let site = Site::memory();
            let (main, side) = forked(&site).await;
            side.alter(&[ADD_CITY, ADD_PET]).await.unwrap();
            side.write(set("ada", "city", "Oslo").insert("Pet", json!({})))
                .await;
            main.write(set_age("ada", 36).insert("Person", people(["di"])))
                .await;
            let (target, source) = if into_main {
                (&main, &side)
            } else {
                (&side, &main)
            };
            target.merge(source).await;
            let cold = site.open().await.on(target.main.name());
            let ada = cold.get("Person", "ada").await.unwrap();
            assert_eq!(
                json!([ada["city"], ada["age"], cold.table("Pet").await.rows]),
                json!(["Oslo", 36, 1])
            );
            cold.write(set("di", "city", "Rome")).await;
        }
    });
}

#[test]
fn a_type_that_both_sides_added_alike_is_one_type_from_then_on() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        let pet = |id| Write::new().insert("Pet", json!({"id": id}));
        for (branch, id) in [(&main, "rex"), (&side, "tom")] {
            branch.alter(&[ADD_PET, ADD_CITY]).await.unwrap();
            branch.write(pet(id)).await;
        }
        main.merge(&side).await;
        side.write(pet("kit").delete("Pet", ["tom"])).await;
        main.merge(&side).await;
        assert_eq!(
            main.column("SELECT id FROM Pet ORDER BY id").await,
            ["kit", "rex"]
        );

        // The other way, the fork takes main's table in the place of its own.
        let (before, copy) = (side.head().await, side.fork("copy").await);
        copy.merge(&main).await;
        let mut replayed =
            ops(&copy.main.changes().after(before).await.unwrap().commits[0].changes);
        replayed[1..].sort();
        assert_eq!(
            replayed,
            ["Pet kit delete", "Pet kit insert", "Pet rex insert"]
        );

        let dropper = side.fork("dropper").await;
        dropper.alter(&[ADD_CITY]).allow_drop(true).await.unwrap();
        assert_eq!(main.reasons(&dropper).await, [ConflictReason::Schema]);
        side.alter(&[
            ADD_CITY,
            (
                "[edge.Knows]",
                "[node.Dog]\nrenamed_from = 'Pet'\n[edge.Knows]",
            ),
        ])
        .await
        .unwrap();
        main.merge(&side).await;
        assert_eq!(main.table("Dog").await.rows, 2);
    });
}

#[test]
fn a_rename_and_a_drop_on_one_side_carry_over() {
    run(async {
        let (main, side) = forked(&Site::memory()).await;
        let renames = [
            ("node.Person]", "node.Human]\nrenamed_from = 'Person'"),
            ("Person.", "Human."),
            ("\"Person\"", "\"Human\""),
            DROP_NOTE,
        ];
        side.alter(&renames).allow_drop(true).await.unwrap();
        main.write(insert("di").insert("Knows", edge("di", "ada")))
            .await;
        assert_eq!(main.merge(&side).await.types, ["Human", "Note"]);
        assert_eq!(
            main.snapshot().await.schema(),
            side.snapshot().await.schema()
        );
        assert_eq!(
            main.write(Write::new().delete("Human", ["di"]))
                .await
                .deleted,
            2
        );
    });
}

#[test]
fn schemas_that_cannot_be_combined_conflict_by_the_types_name() {
    run(async {
        let note_edge = (
            "[edge.Knows]",
            "[edge.Wrote]\nfrom = 'Person'\nto = 'Note'\n[edge.Knows]",
        );
        let other_pet = ("[edge.Knows]", "[node.pet]\n[edge.Knows]");
        for (ours, theirs, name) in [
            (Some(ADD_CITY), ("[[\"email\"]]", "[]"), "Person"),
            (None, DROP_NOTE, "Note"),
            (Some(note_edge), DROP_NOTE, "Wrote"),
            (Some(ADD_PET), other_pet, "pet"),
        ] {
            let (main, side) = forked(&Site::memory()).await;
            match ours {
                Some(edit) => drop(main.alter(&[edit]).await.unwrap()),
                None => drop(main.write(note("n")).await),
            }
            side.alter(&[theirs]).allow_drop(true).await.unwrap();
            let merged = main
                .main
                .merge("side")
                .on_conflict(ferryline::OnConflict::Source)
                .await;
            let found = conflicts(&merged.unwrap_err());
            assert_eq!(
                json!([found[0].type_name, found[0].reason, found[0].key]),
                json!([name, "schema", null])
            );
        }
    });
}

#[test]
fn a_constraint_that_one_side_added_holds_for_the_rows_of_the_other() {
    run(async {
        let unique_age = ("[[\"email\"]]", "[[\"email\"], [\"age\"]]");
        for (edit, age, reason) in [
            (REQUIRE_AGE, None, ConflictReason::Required),
            (unique_age, Some(1), ConflictReason::Unique),
        ] {
            let (main, side) = forked(&Site::memory()).await;
            for (id, age) in [("ada", 1), ("bo", 2), ("cy", 3)] {
                side.write(set_age(id, age)).await;
            }
            side.alter(&[edit]).await.unwrap();
            main.write(Write::new().insert("Person", json!({"id": "di", "age": age})))
                .await;
            assert_eq!(
                [main.reasons(&side).await, side.reasons(&main).await],
                [[reason]; 2]
            );
            main.write(set_age("di", 4)).await;
            main.merge(&side).await;
            assert_eq!(main.graph().await, "ada:1 bo:2 cy:3 di:4");
            main.refusal(Write::new().insert("Person", json!({"id": "eve", "age": age})))
                .await;
        }
    });
}

#[test]
fn a_write_that_was_staged_for_other_field_ids_is_prepared_again_after_an_adoption() {
    run(async {
        let site = Site::memory().with(|s| s.stage_bytes = 1);
        let (main, side) = forked(&site).await;
        let (a, b, both) = (
            ("age =", "a = 'string?'\nage ="),
            ("age =", "b = 'string?'\nage ="),
            ("age =", "a = 'string?'\nb = 'string?'\nage ="),
        );
        for (branch, first) in [(&main, a), (&side, b)] {
            branch.alter(&[first]).await.unwrap();
            branch.alter(&[both]).await.unwrap();
        }
        // From here on the definitions agree, and the target's content is the base's.
        side.merge(&main).await;
        side.write(insert("di")).await;
        let mut staging = main.tap.hold(When::After, first(data_puts));
        let write =
            main.start(Write::new().upsert("Person", json!({"id": "eve", "a": "A", "b": "B"})));
        let write = tokio::spawn(write);
        staging.reached(1).await;
        main.merge(&side).await;
        staging.open();
        write.await.unwrap().unwrap();
        assert_eq!(
            site.open()
                .await
                .column("SELECT a || b FROM Person WHERE id = 'eve'")
                .await,
            ["AB"]
        );
    });
}

#[test]
fn a_type_that_was_dropped_and_added_again_is_not_the_one_that_the_other_side_knows() {
    run(async {
        let (nodes, edge) = ("[node.A]\n[node.B]\n", "[edge.E]\nfrom = 'A'\nto = 'B'");
        let main = Site::memory().create_with(&format!("{nodes}{edge}")).await;
        let (side, writer) = (main.fork("side").await, main.fork("writer").await);
        side.apply("[node.A]\n[node.Old]\nrenamed_from = 'B'")
            .allow_drop(true)
            .await
            .unwrap();
        side.apply(&format!("{nodes}[node.Old]\n{edge}"))
            .await
            .unwrap();
        let row = |name| Write::new().insert(name, json!({"id": "x"}));
        main.write(row("A")).await;
        main.merge(&side).await;
        assert_eq!(
            main.snapshot()
                .await
                .schema()
                .get("E")
                .unwrap()
                .edge()
                .unwrap()
                .to,
            "B"
        );

        writer
            .write(
                row("A")
                    .insert("B", json!({"id": "x"}))
                    .insert("E", crate::support::edge("x", "x")),
            )
            .await;
        assert_eq!(writer.reasons(&side).await, [ConflictReason::Schema]);
    });
}
