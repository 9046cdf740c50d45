//! The manual's Rust examples, word for word, with what it takes to run them. The README's is a
//! doctest.

use std::time::Duration;

use ferryline::*;
use serde::Deserialize;
use serde_json::json;

use super::{blocks, pages, read};
use crate::support::{GRAPH, Site, insert, run};

#[derive(Deserialize)]
struct Person {
    age: Option<i64>,
}

#[derive(Deserialize)]
struct Hit {
    id: String,
}

#[test]
fn every_example_is_in_this_file() {
    let bare = |code: &str| code.replace(|c: char| c.is_whitespace() || c == ',', "");
    let (here, mut count) = (bare(include_str!("rust.rs")), 0);
    for page in pages().iter().filter(|page| page.starts_with("docs/")) {
        for (_, example) in blocks(&read(page), &["rust"]) {
            assert!(here.contains(&bare(example)), "{page}: {example}");
            count += 1;
        }
    }
    assert!(count >= 8);
}

#[test]
fn writing() -> Result<()> {
    let (site, text, settings) = (Site::folder(), GRAPH, Settings::default());
    let (location, path) = (
        &site.uri,
        site.file("people.csv", "id,email,age\ncy,,52\ndi,,old\n"),
    );
    run(async {
        // The location is a folder, or s3://bucket/prefix.
        let store = Store::builder(location)
            .create(Schema::from_toml(text)?)
            .await?;
        store.close().await?;

        let store = Store::builder(location).settings(settings).open().await?;
        let main = store.branch("main");
        let write = Write::new()
            .insert(
                "Person",
                json!([{"id": "ada", "age": 36}, {"id": "bo", "age": 17}]),
            )
            .upsert("Knows", json!({"src": "ada", "dst": "bo"}))
            .update(
                "Person",
                Sql::new("age < $1").bind(18),
                Set::new().expr("age", "age + 1"),
            )
            .delete("Knows", [("ada", "cy")]);
        let receipt = main.write(write.author("importer")).await?;
        assert_eq!((receipt.inserted, receipt.updated), (3, 1));
        let done = main
            .transact(async |tx| {
                let ada: Option<Person> = tx.get("Person", "ada").await?;
                let age = ada.and_then(|ada| ada.age).unwrap_or(0) + 1;
                tx.update("Person", ["ada"], Set::new().value("age", age))?;
                Ok::<_, ferryline::Error>(age)
            })
            .await?;
        println!("{} at {}", done.value, done.receipt.commit);
        assert_eq!(done.value, 37);
        let line = Column::new("line", ColumnType::String, false);
        let adding =
            main.alter_schema(move |schema| schema.add_type("Log", vec![line.clone()], &[]));
        adding
            .write(Write::new().insert("Log", json!({"line": "started"})))
            .await?;
        assert_eq!(
            main.snapshot()
                .await?
                .sql("SELECT line FROM Log")
                .await?
                .rows::<serde_json::Value>()?
                .len(),
            1
        );
        let load = Load::file("Person", path).mode(Mode::Upsert).rejects(true);
        let loaded = main.load(load).await?; // loaded.receipt, loaded.rejects
        assert_eq!((loaded.receipt.inserted, loaded.rejects.len()), (1, 1));
        Ok(())
    })
}

#[test]
fn branches_and_history() -> Result<()> {
    run(async {
        let handle = Site::memory().create().await;
        let (store, main, shown) = (&handle.store, &handle.main, handle.head().await);
        let (write, head) = (Write::new(), handle.write(insert("ada")).await.commit);
        store.create_branch("team/fix", "main").await?;
        let fix = store.branch("team/fix");
        fix.write(write).await?;
        fix.delete().expected_head(head).await?;
        assert_eq!(handle.branch_names().await, ["main"]);
        let changed = store.diff(shown, "main").types().await?;
        assert_eq!(changed.types[0].name, "Person");
        let mut applied = Vec::new();
        let mut apply = |commits: &[ChangedCommit]| {
            applied.extend(commits.iter().map(|commit| commit.id));
            applied.len() < 2
        };
        let later = handle.write(insert("bo")).await.commit;
        let mut page = main.changes().after(shown).await?;
        while apply(&page.commits) {
            page = main
                .changes()
                .cursor(page.next)
                .wait(Duration::from_secs(30))
                .await?;
        }
        assert_eq!(applied, [head, later]);
        Ok(())
    })
}

#[test]
fn search() -> Result<()> {
    run(async {
        let schema = "node.Doc.columns = { year = 'int32', embedding = 'vector<2>' }";
        let (main, query) = (
            Site::memory().create_with(schema).await.main,
            vec![0.0, 1.0],
        );
        let docs = [("old", 1999), ("new", 2024)]
            .map(|(id, year)| json!({"id": id, "year": year, "embedding": [0, 1]}));
        main.write(Write::new().insert("Doc", docs)).await?;
        main.create_index(Index::new("Doc", "embedding", IndexKind::Vector))
            .await?;
        let search = Search::vector("Doc", "embedding", query)
            .k(5)
            .filter("year > 2020");
        let hits: Vec<Hit> = main.snapshot().await?.search(search).await?.rows()?;
        assert!(hits.iter().map(|hit| &hit.id).eq(["new"]));
        Ok(())
    })
}

/// It would install a recorder for every test of this process, so it is only compiled.
fn _metrics(address: &str) -> Result<()> {
    let _endpoint = ferryline::http::Prometheus::serve(address)?; // it asks for no token
    Ok(())
}
