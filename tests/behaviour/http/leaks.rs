//! A token learns and changes only what its actions and branches cover.

use std::collections::BTreeSet;

use ferryline::{CommitId, OnConflict, Set, Write};
use serde_json::{Value, json};

use super::access::ACTIONS;
use super::client::*;
use crate::support::*;

/// In stored values and in messages, and in no request.
const MARKER: &str = "zq7marker";

const SCHEMA: &str = "node.T = { key = ['id'], unique = [['n', 'secret']], columns = { id = 'string', n = 'int64?', secret = 'string?' } }\n\
                      node.Other = {}";

fn rows(rows: Value) -> Write {
    Write::new().upsert("T", rows).message(MARKER)
}

/// `main`, and the branches `unique` and `both`, which conflict with it, and `dropped`, which lacks a type.
async fn marked(site: &Site) -> Handle {
    let main = site.create_with(SCHEMA).await;
    let row = |id: &str, n: i64| json!({"id": id, "n": n, "secret": MARKER});
    main.write(rows(json!([row("a", 1), row("b", 2), row(MARKER, 3)])))
        .await;
    main.fork("unique").await.write(rows(row("c", 4))).await;
    main.fork("both").await.write(rows(row(MARKER, 5))).await;
    let fewer = SCHEMA.lines().next().unwrap();
    main.fork("dropped")
        .await
        .apply(fewer)
        .allow_drop(true)
        .await
        .unwrap();
    main.write(rows(json!([row("d", 4), row(MARKER, 6)]))).await;
    main
}

/// For each route, requests that would make it quote a stored value, whether they succeed or fail.
#[rustfmt::skip]
fn probes(head: CommitId) -> Vec<(String, String)> {
    let write = |op: Value| ("POST /v1/write".to_owned(), json!({"ops": [op]}).to_string());
    let post = |line: &str, body: Value| (line.to_owned(), body.to_string());
    let bare = |line: &str| (line.to_owned(), String::new());
    vec![
        write(json!({"op": "delete", "type": "T", "where": "CAST(secret AS INT) = 1"})),
        write(json!({"op": "update", "type": "T", "keys": ["a"], "set_expr": {"n": "CAST(secret AS INT)"}})),
        write(json!({"op": "update", "type": "T", "keys": ["a"], "set": {"n": 2}})),
        write(json!({"op": "insert", "type": "T", "rows": [{"id": "a"}]})),
        ("POST /v1/load?type=T&format=csv&rejects=true".to_owned(), "id\na\n".to_owned()),
        post("POST /v1/get", json!({"type": "T", "keys": ["a"]})),
        post("POST /v1/sql", json!({"query": "SELECT CAST(secret AS INT) FROM T"})),
        post("POST /v1/search", json!({"type": "T", "column": "id", "text": "a"})),
        post("POST /v1/indexes", json!({"type": "T", "column": "secret", "kind": "fts"})),
        post("POST /v1/merge", json!({"source": "unique"})),
        post("POST /v1/merge", json!({"source": "both", "dry_run": true})),
        post("POST /v1/restore", json!({"to": "main"})),
        post("POST /v1/history", json!({"type": "T", "key": "a"})),
        post("POST /v1/revert", json!({"commit": head, "only_author": "nobody"})),
        post("POST /v1/consumers", json!({"name": "c", "cursor": ""})),
        bare("GET /v1/consumers"), bare("DELETE /v1/consumers?name=c"), bare("GET /v1/status"),
        post("POST /v1/branches", json!({"name": "new"})),
        post("POST /v1/tags", json!({"name": "tag"})),
        ("PUT /v1/schema".to_owned(), SCHEMA.replace("['n', 'secret']", "['secret']")),
        bare(&format!("GET /v1/commit?id={head}")),
        bare("GET /v1/export?type=T"), bare("GET /v1/tables"), bare("GET /v1/indexes"), bare("GET /v1/log"),
        bare("GET /v1/diff?from=both&to=main"), bare("GET /v1/branch-diff?name=both"), bare("GET /v1/changes"),
        bare("GET /v1/branches"), bare("GET /v1/tags"), bare("GET /v1/schema"),
        bare("DELETE /v1/indexes?type=T&column=secret"), bare("DELETE /v1/branches?name=new"), bare("DELETE /v1/tags?name=tag"),
        bare("GET /metrics"), bare("GET /openapi.json"), bare("GET /healthz"), bare("GET /readyz"),
    ]
}

fn serve(site: &Site, tokens: &[String]) -> Served {
    Served::start(
        site,
        &["--tokens", &site.file("tokens.toml", tokens.concat())],
    )
}

fn one_for_each_action() -> [String; 5] {
    ACTIONS.map(|action| token(action, &["*"], &[action]))
}

#[test]
fn no_route_shows_a_stored_value_to_a_token_that_may_not_read_it() {
    run(async {
        let site = Site::folder();
        let probes = probes(marked(&site).await.head().await);
        let others = [
            token("outsider", &["team/*"], &ACTIONS),
            token("root", &["*"], &ACTIONS),
        ];
        let server = serve(&site, &[&one_for_each_action()[..], &others].concat());

        let document = server.by("root").call("GET /openapi.json").await.ok();
        let declared = document["paths"]
            .as_object()
            .unwrap()
            .iter()
            .flat_map(|(path, methods)| {
                methods
                    .as_object()
                    .unwrap()
                    .keys()
                    .map(move |method| format!("{} {path}", method.to_uppercase()))
            });
        let probed = probes
            .iter()
            .map(|(line, _)| line.split('?').next().unwrap().to_owned());
        assert_eq!(BTreeSet::from_iter(probed), BTreeSet::from_iter(declared));

        let mut shown_to_root = 0;
        for (line, body) in &probes {
            for author in ["write", "branch", "merge", "admin", "outsider"] {
                let answer = server.by(author).send(line, body).await;
                assert!(
                    answer.status < 500 && !answer.text().contains(MARKER),
                    "{author} {line}: {}",
                    answer.text()
                );
            }
            shown_to_root += usize::from(
                server
                    .by("root")
                    .send(line, body)
                    .await
                    .text()
                    .contains(MARKER),
            );
            let with_stray = format!(
                "{line}{}stray=1",
                if line.contains('?') { '&' } else { '?' }
            );
            assert_eq!(
                server.by("root").send(&with_stray, body).await.outcome(),
                "400 invalid",
                "{line}"
            );
        }
        assert_eq!(shown_to_root, 16);
    });
}

#[test]
fn a_condition_needs_read_and_a_merge_of_schemas_needs_admin() {
    run(async {
        let site = Site::folder();
        let main = marked(&site).await;
        let tokens = [
            token("editor", &["*"], &["read", "write", "merge"]),
            token("owner", &["*"], &["merge", "admin"]),
        ];
        let server = serve(&site, &[&one_for_each_action()[..], &tokens].concat());
        let head = main.head().await;
        for request in [
            json!({"ops": [{"op": "delete", "type": "T", "where": "n > 100"}]}),
            json!({"ops": [{"op": "update", "type": "T", "keys": ["absent"], "set_expr": {"n": "n"}}]}),
            json!({"ops": [{"op": "delete", "type": "T", "keys": []}], "read": {"at": head, "tables": ["T"]}}),
        ] {
            assert_eq!(
                server
                    .by("write")
                    .send("POST /v1/write", &request)
                    .await
                    .outcome(),
                "403 forbidden"
            );
            assert_eq!(
                server
                    .by("editor")
                    .send("POST /v1/write", &request)
                    .await
                    .outcome(),
                "200"
            );
        }
        for (author, outcome, types) in [
            ("merge", "403 forbidden", 2),
            ("editor", "403 forbidden", 2),
            ("owner", "200", 1),
        ] {
            let answer = server
                .by(author)
                .send("POST /v1/merge", json!({"source": "dropped"}))
                .await;
            assert_eq!(
                (
                    &*answer.outcome(),
                    main.snapshot().await.schema().types().count()
                ),
                (outcome, types)
            );
        }
    });
}

#[test]
fn a_conflict_withholds_a_base_that_is_another_branchs() {
    run(async {
        let site = Site::folder();
        let main = site.create_with(SCHEMA).await;
        main.write(Write::new().insert("T", json!({"id": "a"})))
            .await;
        let set = |value: &str| Write::new().update("T", ["a"], Set::new().value("secret", value));
        let secret = main.fork("secret").await;
        secret.write(set(MARKER)).await;
        for name in ["team/a", "team/b"] {
            let team = main.fork(name).await;
            team.write(set(name)).await;
            team.main
                .merge("secret")
                .on_conflict(OnConflict::Target)
                .await
                .unwrap();
        }
        let server = serve(
            &site,
            &[
                token("team", &["team/*"], &ACTIONS),
                token("root", &["*"], &ACTIONS),
            ],
        );
        for (author, base) in [("team", Value::Null), ("root", MARKER.into())] {
            let request = json!({"source": "team/b", "dry_run": true});
            let answer = server
                .by(author)
                .send("POST /v1/merge?branch=team/a", request)
                .await
                .json();
            let conflict = &answer["error"]["conflicts"][0];
            assert_eq!(
                (&conflict["base"]["secret"], &conflict["source"]["secret"]),
                (&base, &"team/b".into())
            );
        }
    });
}

#[test]
fn a_diff_up_to_where_a_branch_starts_does_not_say_who_wrote_there() {
    run(async {
        let site = Site::folder();
        let main = site.create_with(SCHEMA).await;
        let write = |id| Write::new().insert("T", json!({"id": id})).author("boss");
        let first = main.fork("team/a").await.head().await;
        main.write(write("a").message(MARKER)).await;
        let second = main.write(write("b")).await.commit;
        main.fork("team/b").await;
        let tokens = [("team", "team/*"), ("root", "*")];
        let server = serve(
            &site,
            &tokens.map(|(name, glob)| token(name, &[glob], &ACTIONS)),
        );
        for (name, credit) in [
            ("team", json!([null, null])),
            ("root", json!(["boss", MARKER])),
        ] {
            let route = format!("GET /v1/diff?from={first}&to={second}");
            let answer = server.by(name).call(&route).await.json();
            let change = &answer["changes"][0];
            assert_eq!(change["after"]["id"], "a");
            assert_eq!(json!([change["author"], change["message"]]), credit);
        }
    });
}

#[test]
fn only_a_writers_lookup_of_a_commit_ever_makes_one() {
    run(async {
        let site = Site::folder();
        let head = site
            .create()
            .await
            .write(insert("ada"))
            .await
            .commit
            .to_string();
        let next = head.replace("-2-", "-3-");
        let (server, before) = (
            serve(&site, &one_for_each_action()),
            site.objects("__manifest").await,
        );
        for (author, line, body, outcome) in [
            (
                "read",
                format!("GET /v1/commit?id={next}"),
                json!(null),
                "in_doubt",
            ),
            (
                "read",
                format!("GET /v1/tables?at={next}"),
                json!(null),
                "in_doubt",
            ),
            (
                "read",
                format!("GET /v1/diff?from=main&to={next}"),
                json!(null),
                "in_doubt",
            ),
            (
                "branch",
                "POST /v1/branches".to_owned(),
                json!({"name": "b", "from": next}),
                "invalid",
            ),
            (
                "merge",
                "POST /v1/merge".to_owned(),
                json!({"source": next}),
                "invalid",
            ),
            (
                "admin",
                "POST /v1/restore".to_owned(),
                json!({"to": next}),
                "invalid",
            ),
        ] {
            assert_eq!(
                server.by(author).send(&line, body).await.json()["error"]["code"],
                outcome,
                "{line}"
            );
        }
        assert_eq!(site.objects("__manifest").await, before);
        for author in ["write", "read"] {
            let answer = server
                .by(author)
                .call(&format!("GET /v1/commit?id={next}"))
                .await;
            assert_eq!(answer.outcome(), "404 not_found");
        }
    });
}
