//! Tokens, their actions and branches, and what protects a server that has none.

use serde_json::{Value, json};

use super::client::*;
use crate::support::*;

pub const ACTIONS: [&str; 5] = ["read", "write", "branch", "merge", "admin"];

async fn guarded(site: &Site, tokens: &[String]) -> Served {
    site.create().await;
    let all = [&[token("root", &["*"], &ACTIONS)], tokens]
        .concat()
        .concat();
    Served::start(site, &["--tokens", &site.file("tokens.toml", all)])
}

#[test]
fn every_route_needs_a_token_and_its_own_action() {
    run(async {
        let site = Site::folder();
        let server = guarded(
            &site,
            &ACTIONS.map(|action| token(action, &["*"], &[action])),
        )
        .await;
        let commit = format!(
            "GET /v1/commit?id={}",
            server.by("root").add("main", "ada").await
        );
        let (nothing, everyone) = (String::new, ACTIONS.join(" "));
        let routes = [
            ("POST /v1/write", inserting("bo").to_string(), "write"),
            (
                "POST /v1/load?type=Person&format=csv",
                "id\ncy\n".to_owned(),
                "write",
            ),
            (
                "POST /v1/get",
                json!({"type": "Person", "keys": []}).to_string(),
                "read",
            ),
            (
                "POST /v1/sql",
                json!({"query": "SELECT 1"}).to_string(),
                "read",
            ),
            ("GET /v1/export?type=Person", nothing(), "read"),
            ("GET /v1/tables", nothing(), "read"),
            (
                "POST /v1/search",
                json!({"type": "Person", "column": "id", "text": "ada"}).to_string(),
                "read",
            ),
            (
                "POST /v1/indexes",
                json!({"type": "Person", "column": "age", "kind": "btree"}).to_string(),
                "admin",
            ),
            ("GET /v1/indexes", nothing(), "read"),
            (
                "DELETE /v1/indexes?type=Person&column=age",
                nothing(),
                "admin",
            ),
            ("GET /v1/log", nothing(), "read"),
            (
                "POST /v1/history",
                json!({"type": "Person", "key": "ada"}).to_string(),
                "read",
            ),
            ("GET /v1/consumers", nothing(), "read"),
            ("GET /v1/status", nothing(), "read"),
            ("GET /v1/diff?from=main&to=main", nothing(), "read"),
            ("GET /v1/branch-diff?name=main", nothing(), "read"),
            ("GET /v1/changes", nothing(), "read"),
            (
                "POST /v1/merge",
                json!({"source": "main"}).to_string(),
                "merge",
            ),
            (
                "POST /v1/restore",
                json!({"to": "main"}).to_string(),
                "admin",
            ),
            (&commit, nothing(), "read write"),
            (
                "POST /v1/branches",
                json!({"name": "b"}).to_string(),
                "branch",
            ),
            ("DELETE /v1/branches?name=b", nothing(), "branch"),
            ("GET /v1/branches", nothing(), "read"),
            ("POST /v1/tags", json!({"name": "t"}).to_string(), "branch"),
            ("DELETE /v1/tags?name=t", nothing(), "branch"),
            ("GET /v1/tags", nothing(), "read"),
            ("GET /v1/schema", nothing(), "read"),
            ("PUT /v1/schema", GRAPH.to_owned(), "admin"),
            ("GET /metrics", nothing(), &everyone),
            ("GET /openapi.json", nothing(), &everyone),
        ];
        for (line, body, allowed) in routes {
            for stranger in [server.client.clone(), server.by("nobody")] {
                let refused = stranger.send(line, &body).await;
                assert_eq!(refused.outcome(), "401 unauthorized", "{line}");
                assert_eq!(refused.headers["www-authenticate"], "Bearer");
            }
            for action in ACTIONS {
                let expected = if allowed.contains(action) {
                    "200"
                } else {
                    "403 forbidden"
                };
                assert_eq!(
                    server.by(action).send(line, &body).await.outcome(),
                    expected,
                    "{line} {action}"
                );
            }
        }
        for open in ["GET /healthz", "GET /readyz"] {
            server.call(open).await.ok();
        }
        assert_eq!(
            server.call("GET /%68ealthz/../v1/log").await.outcome(),
            "401 unauthorized"
        );
    });
}

#[test]
fn a_write_is_in_its_tokens_name() {
    run(async {
        let site = Site::folder();
        let server = guarded(&site, &[token("ada", &["main"], &["write"])]).await;
        let ada = server.by("ada");
        let posing = ada.send("POST /v1/write?author=root", inserting("x")).await;
        assert_eq!(posing.outcome(), "403 forbidden");
        let commit = ada
            .call(&format!("GET /v1/commit?id={}", ada.add("main", "x").await))
            .await;
        assert_eq!(commit.ok()["authors"], json!({"ada": 1}));
    });
}

/// `team` covers `team/*`, and its branch `team/a` starts at `forked`.
struct Team {
    server: Served,
    before: String,
    forked: String,
    after: String,
    own: String,
}

async fn team(site: &Site) -> Team {
    let server = guarded(site, &[token("team", &["team/*"], &ACTIONS)]).await;
    let root = server.by("root");
    let (before, forked) = (
        root.add("main", "before").await,
        root.add("main", "forked").await,
    );
    root.send("POST /v1/branches", json!({"name": "team/a"}))
        .await
        .ok();
    let (after, own) = (
        root.add("main", "after").await,
        root.add("team/a", "own").await,
    );
    for (name, from) in [("team/secret", &after), ("team/tag", &own)] {
        root.send("POST /v1/tags", json!({"name": name, "from": from}))
            .await
            .ok();
    }
    Team {
        server,
        before,
        forked,
        after,
        own,
    }
}

#[test]
fn a_token_reaches_only_its_branches_and_learns_nothing_of_the_others() {
    run(async {
        let site = Site::folder();
        let Team {
            server,
            own,
            forked,
            ..
        } = team(&site).await;
        let team = server.by("team");
        for branch in ["main", "absent", "team"] {
            for (line, body) in [
                ("POST /v1/write?branch=", inserting("x")),
                (
                    "POST /v1/load?type=Person&format=jsonl&branch=",
                    json!({"id": "x"}),
                ),
                ("POST /v1/sql?branch=", json!({"query": "SELECT 1"})),
                ("GET /v1/log?branch=", Value::Null),
                ("PUT /v1/schema?branch=", json!({"node": {"A": {}}})),
                ("DELETE /v1/branches?name=", Value::Null),
                ("POST /v1/branches?branch=", json!({"name": "team/b"})),
                ("POST /v1/branches?branch=team/a&", json!({"name": branch})),
                ("POST /v1/tags?branch=team/a&", json!({"name": branch})),
                ("DELETE /v1/tags?name=", Value::Null),
            ] {
                let line = if line.ends_with('=') {
                    format!("{line}{branch}")
                } else {
                    line.to_owned()
                };
                assert_eq!(
                    team.send(&line, body).await.outcome(),
                    "403 forbidden",
                    "{line}"
                );
            }
        }
        let absent = team.call("GET /v1/log?branch=team/absent").await;
        assert!(
            absent.status == 404 && !absent.text().contains("main"),
            "{}",
            absent.text()
        );
        let listed =
            async |what: &str| team.call(&format!("GET /v1/{what}")).await.ok()[what].take();
        assert_eq!(
            listed("branches").await,
            json!([{"name": "team/a", "head": own}])
        );
        assert_eq!(
            listed("tags").await,
            json!([{"name": "team/tag", "head": own}])
        );
        let log = team.call("GET /v1/log?branch=team/a").await.ok()["commits"].take();
        assert_eq!(
            [&log[0]["id"], &log[1]["id"], &log[2]],
            [&json!(own), &json!(forked), &Value::Null]
        );
    });
}

#[test]
fn a_commit_id_or_a_tag_gives_no_access_that_the_branches_do_not() {
    run(async {
        let site = Site::folder();
        let Team {
            server,
            before,
            forked,
            after,
            own,
        } = team(&site).await;
        let (team, denied) = (server.by("team"), "403 forbidden");
        let unborn = after.replace("-4-", "-5-");
        let references = [
            (&*own, "200"),
            (&forked, "200"),
            ("team/tag", "200"),
            ("team/a", "200"),
            (&before, denied),
            (&after, denied),
            (&unborn, denied),
            ("team/secret", denied),
            ("main", denied),
        ];
        for (number, (at, expected)) in references.into_iter().enumerate() {
            let mut calls = vec![
                (
                    "POST /v1/get".to_owned(),
                    json!({"at": at, "type": "Person", "keys": []}),
                ),
                (
                    "POST /v1/sql".to_owned(),
                    json!({"at": at, "query": "SELECT 1"}),
                ),
                (
                    "POST /v1/branches".to_owned(),
                    json!({"name": format!("team/b{number}"), "from": at}),
                ),
                (
                    "POST /v1/tags".to_owned(),
                    json!({"name": format!("team/t{number}"), "from": at}),
                ),
            ];
            let reads = ["tables?", "schema?", "log?", "export?type=Person&"];
            calls.extend(reads.map(|route| (format!("GET /v1/{route}at={at}"), Value::Null)));
            if at.parse::<ferryline::CommitId>().is_ok() {
                calls.push((format!("GET /v1/commit?id={at}"), Value::Null));
                calls.push((
                    "POST /v1/write?branch=team/a".to_owned(),
                    json!({"ops": [], "read": {"at": at}}),
                ));
            }
            for (line, body) in calls {
                assert_eq!(
                    team.send(&line, body).await.outcome(),
                    expected,
                    "{line} at {at}"
                );
            }
        }
        assert_eq!(
            team.call("DELETE /v1/tags?name=team/secret")
                .await
                .outcome(),
            denied
        );
        team.call("DELETE /v1/branches?name=team/a").await.ok();
        assert_eq!(
            team.ids("team/tag").await,
            json!(["before", "forked", "own"])
        );
        team.call("DELETE /v1/tags?name=team/tag").await.ok();
    });
}

#[test]
fn without_tokens_it_stays_on_loopback_and_keeps_web_pages_out() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let (status, error) = site
            .cli(&["serve", "--listen", "0.0.0.0:0", "--json"])
            .error();
        assert!(status == 2 && error["hint"].as_str().unwrap().contains("--tokens"));
        let denied = "403 forbidden";
        for (header, value, expected) in [
            ("host", "rebound.example", denied),
            ("host", "localhost.rebound.example:7420", denied),
            ("origin", "https://page.example", denied),
            ("origin", "http://localhost:3000", denied),
            ("origin", "null", denied),
            ("sec-fetch-site", "cross-site", denied),
            ("host", "localhost:7420", "200"),
            ("host", "[::1]:7420", "200"),
            ("origin", &server.url, "200"),
        ] {
            let request = server.request("POST /v1/write").header(header, value);
            let answer = Answer::of(request.body(inserting(value).to_string())).await;
            assert_eq!(answer.outcome(), expected, "{header}: {value}");
        }
        assert_eq!(site.open().await.ids().await.len(), 3);
    });
}

#[test]
fn a_bad_tokens_file_stops_the_server_and_is_not_quoted() {
    let site = Site::folder();
    let good = token("ada", &["*"], &["read"]);
    for (text, cause) in [
        (String::new(), "no token"),
        (good.replace("read", "pasted-secret"), "malformed"),
        (
            good.replace("sha256 = '", "sha256 = 'pasted-secret"),
            "64 hex digits",
        ),
        (good.replace('*', "["), "no glob"),
        (good.replace("'ada'", "''"), "author is empty"),
        (good.repeat(2), "an earlier one"),
    ] {
        let ran = site.cli(&["serve", "--tokens", &site.file("tokens.toml", text)]);
        assert!(
            ran.status == 2 && ran.stderr.contains(cause),
            "{}",
            ran.stderr
        );
        assert!(!ran.stderr.contains("pasted-secret"));
    }
}

on_disk_and_s3!(no_log_and_no_error_holds_a_token_or_a_credential);

async fn no_log_and_no_error_holds_a_token_or_a_credential(site: Site) {
    site.create().await;
    let tokens = site.file("tokens.toml", token("ada", &["*"], &ACTIONS));
    for format in ["text", "json"] {
        let mut command = site.command(env!("CARGO_BIN_EXE_ferryline"));
        command.env("FERRYLINE_LOG", "trace");
        let server = Served::of(
            &site,
            command,
            &["--tokens", &tokens, "--log-format", format],
        );
        server.by("ada").add("main", format).await;
        let mut said = server.by("wrong").call("GET /v1/log").await.text();
        said += &server.call("GET /ada-secret?token=ada-secret").await.text();
        said += &server
            .by("ada")
            .call("GET /v1/log?token=ada-secret")
            .await
            .text();
        let log = server.log();
        assert!(
            log.contains("/v1/write") && log.contains("unauthorized"),
            "{log}"
        );
        assert!(!(said + &log).contains("-secret"), "{log}");
        assert_eq!(
            log.lines()
                .all(|line| serde_json::from_str::<Value>(line).is_ok()),
            format == "json"
        );
    }
}
