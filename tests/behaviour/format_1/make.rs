//! How the fixture was made. A later format gets a fixture of its own, and this one stays as it is.

use std::time::Duration;

use ferryline::{Index, IndexKind, Set};

use super::*;

const SCHEMA: &str = r#"
node.Person = { unique = [["email"]], columns = { id = "string", email = "string?", age = "int64?" } }
node.Tick = { key = ["id"], columns = { id = "int32" } }
node.Doc = { key = ["id"], columns = { id = "int64", body = "string", point = "vector<4>" } }
edge.Knows = { from = "Person", to = "Person", max_out = 3 }

[node.Sample]
key = ["id"]
[node.Sample.columns]
id = "int64"
text = "string?"
flag = "bool?"
small = "int32?"
single = "float32?"
double = "float64?"
day = "date?"
time = "timestamp?"
raw = "binary?"
words = "list<string>?"
point = "vector<2>?"
"#;

#[test]
#[ignore = "it writes the fixture, where there is none"]
fn write_the_fixture() {
    assert!(
        !Path::new(FIXTURE).exists(),
        "a released fixture is never written again"
    );
    let site = Site::folder().with(|settings| {
        settings.idempotency_ttl = Duration::from_secs(3650 * 24 * 3600);
        (settings.stage_bytes, settings.checkpoint_interval) = (10_000, 8);
    });
    run(async {
        let main = site.create_with(SCHEMA).await;
        fill(&main).await;
        branch_and_merge(&main).await;
        keep_a_cursor(&main).await;
        let wider = with_pets().replace(r#"age = "int64?""#, r#"age = "int64?", town = "string?""#);
        main.apply(&wider).await.unwrap();
        main.write(Write::new().update("Person", ["ada"], Set::new().value("town", "Oban")))
            .await;
        for (column, kind) in [
            ("id", IndexKind::Btree),
            ("body", IndexKind::Fts),
            ("point", IndexKind::Vector),
        ] {
            main.main
                .create_index(Index::new("Doc", column, kind))
                .await
                .unwrap();
        }
        main.write(keyed()).await;
        let _lost = main
            .tap
            .fail(When::Before, Fault::TimeOut, puts_but_no_commit);
        main.write(insert("last")).await;
    });
    copy(site.uri.as_ref(), FIXTURE.as_ref());
}

/// It leaves a compacted file with origins and a filter, a deletion file, floors and a fence.
async fn fill(main: &Handle) {
    for ids in [0..100, 100..TICKS] {
        let ticks = Vec::from_iter(ids.map(|id| json!({"id": id})));
        main.write(Write::new().insert("Tick", ticks)).await;
    }
    main.main.optimize().await.unwrap();
    main.store.cleanup().keep(1).await.unwrap();
    let people = [("ada", Some(36)), ("bo", None), ("cy", Some(52))];
    let people =
        people.map(|(id, age)| json!({"id": id, "email": format!("{id}@example.org"), "age": age}));
    let write = Write::new()
        .insert("Person", people)
        .insert("Knows", [edge("ada", "bo"), edge("ada", "cy")])
        .insert("Sample", sample())
        .insert("Doc", Vec::from_iter((0..DOCS).map(doc)))
        .delete("Tick", [5, 6]);
    main.write(write).await;
}

fn with_pets() -> String {
    format!("{SCHEMA}[node.Pet]")
}

/// Both sides add one type, so the merge leaves an alias.
async fn branch_and_merge(main: &Handle) {
    main.store.create_tag("v1", "main").await.unwrap();
    main.fork("gone").await.main.delete().await.unwrap();
    let side = main.fork("team/side").await;
    side.write(birthday("ada").delete("Person", ["cy"])).await;
    let pet = |id| json!({"id": id});
    side.apply(&with_pets()).await.unwrap();
    side.write(Write::new().insert("Pet", pet("tom"))).await;
    main.apply(&with_pets()).await.unwrap();
    main.write(insert("di").insert("Pet", pet("rex"))).await;
    keyed_merge(&main.main).await.unwrap();
    let unmerged = insert("unmerged").insert("Pet", pet("kit"));
    side.write(unmerged.delete("Pet", ["tom"])).await;
}

/// It stops within a commit.
async fn keep_a_cursor(main: &Handle) {
    let fork = main.store.snapshot("v1").await.unwrap().commit();
    let feed = main.store.branch("team/side").changes();
    let page = feed.after(fork).limit(1).await.unwrap();
    std::fs::write(CURSOR, page.next.to_string()).unwrap();
}
