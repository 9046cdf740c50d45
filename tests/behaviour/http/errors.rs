//! Each error code, with its status.

use ferryline::ErrorCode;
use ferryline::http::Server;
use serde_json::{Value, json};

use super::client::*;
use crate::schema::changes::DROP_NOTE;
use crate::support::*;

#[test]
fn the_clients_faults() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "peers.listen = 'off'").await;
        let old = server.add("main", "ada").await;
        server
            .send(
                "POST /v1/write",
                with(inserting("bo"), "idempotency_key", "k"),
            )
            .await
            .ok();
        let (write, cy) = ("POST /v1/write", || inserting("cy"));
        for (line, body, expected) in [
            (write, json!("no request"), "400 invalid"),
            ("POST /v1/write?brnach=other", cy(), "400 invalid"),
            ("POST /v1/write?branch=a&branch=b", cy(), "400 invalid"),
            ("POST /v1/write?branch=a..b", cy(), "400 invalid"),
            ("POST /v1/load?type=Person", cy(), "400 invalid"),
            ("GET /v1/commit?id=x", Value::Null, "400 invalid"),
            (
                "POST /v1/sql",
                json!({"query": "DROP TABLE Person"}),
                "400 invalid",
            ),
            ("GET /v1/write", Value::Null, "405 invalid"),
            ("GET /v2/anything", Value::Null, "404 not_found"),
            ("POST /v1/write?branch=other", cy(), "404 not_found"),
            ("GET /v1/export?type=Nobody", Value::Null, "404 not_found"),
            ("DELETE /v1/tags?name=none", Value::Null, "404 not_found"),
            (
                "POST /v1/branches",
                json!({"name": "main"}),
                "409 already_exists",
            ),
            (write, inserting("ada"), "409 constraint"),
            (
                write,
                with(cy(), "read", json!({"at": old, "tables": ["Person"]})),
                "409 conflict",
            ),
            (
                write,
                with(cy(), "idempotency_key", "k"),
                "409 idempotency_mismatch",
            ),
            (write, with(cy(), "expected_head", &*old), "412 head_moved"),
            (
                write,
                with(cy(), "message", "x".repeat(5000)),
                "413 too_large",
            ),
        ] {
            assert_eq!(
                server.send(line, &body).await.outcome(),
                expected,
                "{line} {body}"
            );
        }
        assert_eq!(server.ids("main").await, json!(["ada", "bo"]));

        server
            .send("POST /v1/branches", json!({"name": "work"}))
            .await
            .ok();
        server.add("work", "old life").await;
        for verb in ["delete", "create"] {
            site.cli(&["branch", verb, "work"]).text();
        }
        let crossing = server.send("POST /v1/write?branch=work", cy()).await;
        assert_eq!(crossing.outcome(), "409 branch_replaced");
    });
}

#[test]
fn the_stores_faults() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "publish_timeout = '1ms'").await;
        server.add("main", "ada").await;
        let (catalogs, aside) = (site.scratch("store/__manifest"), site.scratch("aside"));
        std::fs::rename(&catalogs, &aside).unwrap();
        std::fs::write(&catalogs, "a file in the folder's place").unwrap();
        let doubt = server.send("POST /v1/write", inserting("bo")).await;
        assert_eq!(doubt.outcome(), "504 in_doubt");
        assert_eq!(
            server
                .send("POST /v1/write", inserting("cy"))
                .await
                .outcome(),
            "503 unavailable"
        );
        std::fs::remove_file(&catalogs).unwrap();
        std::fs::rename(&aside, &catalogs).unwrap();
        let lookup = format!(
            "GET /v1/commit?id={}",
            doubt.json()["error"]["commit"].as_str().unwrap()
        );
        assert_eq!(server.call(&lookup).await.outcome(), "404 not_found");

        let next_registry = site.scratch("store/_refs/18446744073709551613.json");
        for (content, expected) in [
            ("garbage", "500 corrupt"),
            (r#"{"format": 99}"#, "500 unsupported"),
        ] {
            std::fs::write(&next_registry, content).unwrap();
            assert_eq!(server.call("GET /v1/branches").await.outcome(), expected);
        }
    });
}

/// The binary has no way to a panic, so this server runs here, over a store that has.
#[test]
fn a_panic_is_internal_and_the_server_goes_on() {
    run(async {
        let handle = Site::memory().create().await;
        let server = Server::builder(handle.store.clone())
            .bind("127.0.0.1:0")
            .unwrap();
        let client = Client::new(&format!("http://{}", server.address()));
        tokio::spawn(server.run_until(std::future::pending()));
        let _panic = handle.tap.fail(When::Before, Fault::Panic, first(gets));
        assert_eq!(
            client.call("GET /v1/tags").await.outcome(),
            format!("500 {}", ErrorCode::Internal)
        );
        client.call("GET /v1/tags").await.ok();
    });
}

#[test]
fn an_export_that_fails_halfway_is_never_a_short_success() {
    run(async {
        let site = Site::folder().with(a_file_a_commit);
        let writer = site.create().await;
        // More than the server makes before it sends the status.
        writer.write(insert("a".repeat(2 << 20))).await;
        writer.write(insert("bo")).await;
        let second = writer.tap.take().into_iter().rfind(data_puts).unwrap().path;
        writer
            .write(ferryline::Write::new().insert("Note", json!({})))
            .await;
        std::fs::remove_file(site.scratch("store").join(second.as_ref())).unwrap();

        let server = Served::start(&site, &[]);
        let download = async {
            server
                .request("GET /v1/export?type=Person")
                .send()
                .await?
                .bytes()
                .await
        };
        download.await.unwrap_err();
        let file = site.file("people.csv", "earlier");
        assert_eq!(site.cli(&["export", "Person", "-o", &file]).status, 1);
        assert_eq!(std::fs::read_to_string(file).unwrap(), "earlier");
    });
}

#[test]
fn each_front_spells_the_option_in_a_hint_its_own_way() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let schema = graph_with(&[DROP_NOTE]);
        let hint = |option: &str| {
            format!(
                "pass {option} to do that, or say what was renamed with renamed_from or renamed_columns"
            )
        };

        let handle = site.open().await;
        let error = handle.apply(&schema).await.unwrap_err();
        assert_eq!(error.hint(), hint("`allow_drop`"));

        let file = site.file("schema.toml", &schema);
        let (_, error) = site.cli(&["schema", "apply", &file, "--json"]).error();
        assert_eq!(error["hint"], hint("--allow-drop"));

        let refused = server.send("PUT /v1/schema", &schema).await.json();
        assert_eq!(refused["error"]["hint"], hint("allow_drop=true"));
        let applied = server.send("PUT /v1/schema?allow_drop=true", &schema).await;
        assert_eq!(applied.ok()["applied"], true);
    });
}
