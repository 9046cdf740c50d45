//! Each route does what its command does.

use ferryline::arrow::array::RecordBatch;
use ferryline::arrow::ipc::reader::StreamReader;
use futures::future::join_all;
use serde_json::{Value, json};

use super::client::*;
use crate::schema::changes::{ADD_CITY, DROP_NOTE};
use crate::support::*;

on_disk_and_s3!(
    the_routes_answer_what_the_commands_print,
    w6_a_row_that_a_command_wrote_is_read_and_deleted_through_the_server,
);

async fn the_routes_answer_what_the_commands_print(site: Site) {
    let server = Served::new(&site, "").await;
    let commit = server.add("main", "ada").await;
    server
        .send("POST /v1/tags", json!({"name": "v1"}))
        .await
        .ok();
    server
        .send(
            "POST /v1/load?type=Person&format=csv&author=me",
            "id,age\nbo,17\n",
        )
        .await
        .ok();
    let get = json!({"type": "Person", "keys": ["ada", "bo"], "at": "v1"});
    let sql = json!({"query": "SELECT*FROM(Person)WHERE(age<$1)", "params": [18]});
    for (line, body, command) in [
        ("POST /v1/get", get, "get Person ada bo --at v1"),
        (
            "POST /v1/sql",
            sql,
            "sql SELECT*FROM(Person)WHERE(age<$1) --params [18]",
        ),
        ("GET /v1/tables?at=v1", Value::Null, "tables --at v1"),
        ("GET /v1/log?limit=2", Value::Null, "log --limit 2"),
        (
            &format!("GET /v1/log?before={commit}"),
            Value::Null,
            &format!("log --before {commit}"),
        ),
        (
            &format!("GET /v1/commit?id={commit}"),
            Value::Null,
            &format!("commit {commit}"),
        ),
        (
            "GET /v1/branches?prefix=m",
            Value::Null,
            "branch list --prefix m",
        ),
        ("GET /v1/tags", Value::Null, "tag list"),
        ("GET /v1/schema", Value::Null, "schema show"),
    ] {
        let printed = site.cli(&command.split(' ').chain(["--json"]).collect::<Vec<_>>());
        assert_eq!(
            server.send(line, body).await.text(),
            printed.text().trim_end(),
            "{line}"
        );
    }
    let log = server.call("GET /v1/log").await.ok();
    assert_eq!(log["commits"][0]["authors"], json!({"me": 1}));
    assert_eq!(
        server.call("DELETE /v1/tags?name=v1").await.ok(),
        json!({"name": "v1"})
    );
    assert_eq!(server.call("GET /v1/tags").await.ok(), json!({"tags": []}));
}

async fn w6_a_row_that_a_command_wrote_is_read_and_deleted_through_the_server(site: Site) {
    let server = Served::new(&site, "").await;
    server.add("main", "warm-up").await;
    for id in ["read first", "deleted unread"] {
        site.cli_with_input(&["write", "-"], &inserting(id).to_string())
            .text();
        if id == "read first" {
            let found = server
                .send("POST /v1/get", json!({"type": "Person", "keys": [id]}))
                .await;
            assert_eq!(found.ok()["rows"][0]["id"], id);
        }
        let delete = json!({"ops": [{"op": "delete", "type": "Person", "keys": [id]}]});
        assert_eq!(
            server.send("POST /v1/write", delete).await.ok()["deleted"],
            1
        );
    }
}

#[test]
fn b3_a_branch_its_child_and_one_named_like_a_route_each_work_by_themselves() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let names = [
            ("merge", "merge"),
            ("team", "team"),
            ("team/fix", "team%2Ffix"),
            ("é&#+", "%C3%A9%26%23%2B"),
        ];
        for (name, in_url) in names {
            server
                .send("POST /v1/branches", json!({"name": name, "from": "main"}))
                .await
                .ok();
            server.add(in_url, name).await;
        }
        assert_eq!(
            server.call("DELETE /v1/branches?name=team").await.ok()["name"],
            "team"
        );
        assert_eq!(
            server.call("GET /v1/log?branch=team").await.outcome(),
            "404 not_found"
        );
        for name in ["merge", "team/fix", "é&#+"] {
            assert_eq!(server.ids(name).await, json!([name]));
        }
    });
}

#[test]
fn concurrent_requests_share_commits() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let commits =
            join_all((0..200).map(async |n| server.add("main", &n.to_string()).await)).await;
        assert!(std::collections::HashSet::<_>::from_iter(commits).len() < 100);
        assert_eq!(site.open().await.ids().await.len(), 200);
    });
}

#[test]
fn a_key_in_the_header_replays_a_write_and_a_load() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let (write, csv) = (
            inserting("ada").to_string(),
            "id,age\nbo,1\ncy,old\n".to_owned(),
        );
        let load = "POST /v1/load?type=Person&rejects=true";
        for (key, line, body) in [("w", "POST /v1/write", write), ("l", load, csv)] {
            let send = async || {
                let request = server
                    .request(line)
                    .header("content-type", "text/csv; charset=utf-8");
                Answer::of(request.header("Idempotency-Key", key).body(body.clone()))
                    .await
                    .ok()
            };
            let (first, again) = (send().await, send().await);
            assert_eq!(
                (&again["commit"], &again["replayed"]),
                (&first["commit"], &json!(true))
            );
            assert_eq!(
                first["rejects"][0]["line"],
                json!((key == "l").then_some(3))
            );
        }
        let twice = server
            .request("POST /v1/write")
            .header("Idempotency-Key", "a");
        let twice = twice.body(with(inserting("di"), "idempotency_key", "b").to_string());
        assert_eq!(Answer::of(twice).await.outcome(), "400 invalid");
    });
}

fn batches(answer: &Answer) -> Vec<RecordBatch> {
    assert_eq!(answer.headers["content-type"], ARROW, "{}", answer.text());
    let reader = StreamReader::try_new(&answer.body[..], None).unwrap();
    reader.collect::<Result<_, _>>().unwrap()
}

#[test]
fn arrow_comes_out_and_goes_in() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        server
            .send("POST /v1/branches", json!({"name": "copy"}))
            .await
            .ok();
        server.add("main", "ada").await;
        let commit = server.add("main", "bo").await;
        let in_arrow = async |line, body: Value| {
            let answer = Answer::of(
                server
                    .request(line)
                    .header("accept", ARROW)
                    .body(body.to_string()),
            )
            .await;
            assert_eq!(answer.headers["ferryline-commit"], commit);
            answer
        };
        let keys = json!({"type": "Person", "keys": ["bo", "nobody", "ada", "bo"]});
        let found = batches(&in_arrow("POST /v1/get", keys).await).remove(0);
        let expected = ferryline::arrow::array::StringArray::from(vec![
            Some("bo"),
            None,
            Some("ada"),
            Some("bo"),
        ]);
        assert_eq!(**found.column(0), expected);
        let counted = in_arrow("POST /v1/sql", json!({"query": "SELECT id FROM Person"})).await;
        assert_eq!(
            batches(&counted)
                .iter()
                .map(RecordBatch::num_rows)
                .sum::<usize>(),
            2
        );

        let export = in_arrow("GET /v1/export?type=Person", Value::Null).await;
        let load = server
            .request("POST /v1/load?branch=copy&type=Person")
            .header("content-type", ARROW);
        assert_eq!(Answer::of(load.body(export.body)).await.ok()["inserted"], 2);
        let csv = server
            .call("GET /v1/export?type=Person&branch=copy&format=csv")
            .await;
        assert_eq!(csv.text(), "id,email,age\nada,,\nbo,,\n");
    });
}

#[test]
fn a_schema_goes_in_as_toml_or_as_the_json_that_came_out() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let original = server.call("GET /v1/schema").await.ok()["schema"].take();
        let changed = graph_with(&[ADD_CITY, DROP_NOTE]);
        assert_eq!(
            server.send("PUT /v1/schema", &changed).await.outcome(),
            "400 invalid"
        );
        for (options, applied) in [("dry_run=true", false), ("allow_drop=true", true)] {
            let answer = server
                .send(&format!("PUT /v1/schema?{options}"), &changed)
                .await
                .ok();
            assert_eq!(
                (&answer["applied"], &answer["changes"][1]["type"]),
                (&json!(applied), &json!("Note"))
            );
        }
        server
            .send("PUT /v1/schema?allow_drop=true", &original)
            .await
            .ok();
        assert_eq!(server.call("GET /v1/schema").await.ok()["schema"], original);
    });
}

/// Every `$ref` under `value`.
fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(fields) => {
            let own = fields.get("$ref").and_then(Value::as_str);
            fields.values().flat_map(references).chain(own).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn the_openapi_document_is_whole_and_names_the_routes_that_exist() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let document = server.call("GET /openapi.json").await.ok();
        for reference in references(&document) {
            assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
        }
        let mut operations = 0;
        for (path, item) in document["paths"].as_object().unwrap() {
            for method in ["get", "post", "put", "delete"] {
                let answer = server
                    .call(&format!("{} {path}", method.to_uppercase()))
                    .await;
                let expected: &[u16] = if item[method].is_null() {
                    &[405]
                } else {
                    &[200, 400]
                };
                assert!(expected.contains(&answer.status), "{method} {path}");
                operations += usize::from(answer.status != 405);
            }
        }
        assert_eq!(operations, 35);
        let receipt = server.send("POST /v1/write", inserting("ada")).await.ok();
        let described = document["components"]["schemas"]["Receipt"]["properties"]
            .as_object()
            .unwrap();
        assert!(described.keys().eq(receipt.as_object().unwrap().keys()));
    });
}

#[test]
fn the_python_example_writes_once_from_64_threads_however_often_it_runs() {
    let Some(python) = optional("FERRYLINE_TEST_PYTHON", "a Python") else {
        return;
    };
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/writers.py");
        for expected in ["640 written, 0 replayed", "0 written, 640 replayed"] {
            let ran = Ran::of(
                site.command(&python)
                    .args(["-I", example, &server.url])
                    .spawn()
                    .unwrap(),
            );
            assert!(ran.text().starts_with(expected), "{}", ran.stdout);
        }
        assert_eq!(site.open().await.ids().await.len(), 640);
    });
}

#[test]
fn a_tag_is_deleted_only_at_its_expected_commit() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let (first, second) = (
            server.add("main", "ada").await,
            server.add("main", "bo").await,
        );
        server
            .send("POST /v1/tags", json!({"name": "v1", "from": first}))
            .await
            .ok();
        let delete = async |head| {
            server
                .call(&format!("DELETE /v1/tags?name=v1&expected_head={head}"))
                .await
                .status
        };
        let refused = site.cli(&["tag", "delete", "v1", "--expected-head", &second, "--json"]);
        assert_eq!(refused.error().1["code"], "head_moved");
        assert_eq!([delete(&second).await, delete(&first).await], [412, 200]);
    });
}

#[test]
fn a_change_that_would_ignore_an_idempotency_key_refuses_it() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let first = server.add("main", "ada").await;
        server.add("main", "bo").await;
        for (route, body) in [
            ("POST /v1/restore", json!({"to": first})),
            ("POST /v1/branches", json!({"name": "fix"})),
            ("POST /v1/tags", json!({"name": "v1"})),
        ] {
            let keyed = server.request(route).header("Idempotency-Key", "k");
            assert_eq!(Answer::of(keyed.body(body.to_string())).await.status, 400);
        }
        assert_eq!(server.ids("main").await, json!(["ada", "bo"]));
        server
            .send("POST /v1/tags", json!({"name": "fix"}))
            .await
            .ok();
    });
}
