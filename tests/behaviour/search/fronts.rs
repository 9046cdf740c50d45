//! Searching by command, over HTTP and from Python.

use super::*;
use crate::http::client::Served;

#[test]
fn the_routes_answer_what_the_commands_print() {
    run(async {
        let site = Site::folder();
        site.create_with(DOCS).await.write(docs(0..300)).await;
        let (server, cli) = (Served::start(&site, &[]), |line: &str| {
            site.cli(&Vec::from_iter(line.split('|').chain(["--json"])))
                .json()
        });
        let created = cli("index|create|Doc|embedding|--kind|vector|--metric|cosine");
        assert_eq!(
            (&created["indexed_rows"], &created["metric"]),
            (&json!(300), &json!("cosine"))
        );
        let of_text = server
            .send(
                "POST /v1/indexes",
                json!({"type": "Doc", "column": "body", "kind": "fts"}),
            )
            .await
            .ok();
        let listed = server.call("GET /v1/indexes").await.ok();
        assert_eq!(
            (&listed, &listed["indexes"]),
            (&cli("index|list"), &json!([created, of_text]))
        );

        let request = json!({"type": "Doc", "column": "embedding", "vector": vector(7), "k": 2, "where": "year < $1", "params": [9], "columns": ["id"]});
        let nearest = server.send("POST /v1/search", request).await.ok();
        assert_eq!(
            nearest,
            cli(&format!(
                "search|Doc|embedding|--vector|{}|--k|2|--where|year < 9|--columns|id",
                json!(vector(7))
            ))
        );
        let matches = server
            .send(
                "POST /v1/search",
                json!({"type": "Doc", "column": "body", "text": "w7"}),
            )
            .await
            .ok();
        assert_eq!(matches, cli("search|Doc|body|--text|w7"));
        assert!(nearest["rows"][0]["id"] == 7 && matches["rows"][0]["_score"].as_f64() > Some(0.0));

        assert_eq!(
            (
                server
                    .call("DELETE /v1/indexes?type=Doc&column=body")
                    .await
                    .ok(),
                cli("index|drop|Doc|embedding")
            ),
            (of_text, created)
        );
        assert_eq!(
            server
                .send("POST /v1/search", json!({"type": "Doc", "column": "body"}))
                .await
                .outcome(),
            "400 invalid"
        );
    });
}

#[test]
fn the_python_page_runs_as_it_is_written() {
    let Some(python) = optional("FERRYLINE_TEST_PYTHON", "a Python with pylance") else {
        return;
    };
    let site = Site::folder();
    run(async {
        indexed(&site)
            .await
            .write(docs(600..650).delete("Doc", [0]))
            .await
    });
    let blocks = include_str!("../../../docs/readers.md")
        .split("```python\n")
        .skip(1);
    let script = String::from_iter(blocks.filter_map(|block| block.split("```").next()));
    let checks = r#"
assert len(docs.describe_indices()) == 3 and nearest.num_rows == 5 and matches.num_rows == 5
assert "ScalarIndexQuery" in docs.scanner(filter="year = 7").explain_plan()
assert "ANN" in docs.scanner(nearest={"column": "embedding", "q": query}).explain_plan()
print(per_year[0], recent.height)
"#;
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_ferryline"))
        .parent()
        .unwrap();
    let mut command = site.command(python);
    command.env("PATH", folder).args(["-c", &(script + checks)]);
    assert_eq!(Ran::of(command.spawn().unwrap()).text(), "(0, 12) 130\n");
}

#[test]
fn the_example_finds_each_row_that_it_has_just_written() {
    let Some(example) = example("embeddings") else {
        return;
    };
    let site = Site::folder();
    let ran = Ran::of(site.command(example).arg(&site.uri).spawn().unwrap());
    let found = ran
        .text()
        .lines()
        .map(|line| line.split(',').next().unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(found),
        [0, 10, 20, 30, 40].map(|id| format!("nearest to {id} is {id}"))
    );
    let index = site.cli(&["index", "list", "--json"]).json()["indexes"][0].take();
    assert!(index["unindexed_rows"].as_u64().unwrap() < 2048, "{index}");
}
