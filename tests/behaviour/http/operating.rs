//! Status, times, history, reverts and consumers, as an operator and a limited token meet them.

use serde_json::{Value, json};

use super::access::ACTIONS;
use super::client::*;
use crate::support::*;

fn guarded(site: &Site) -> Served {
    let tokens = [
        token("root", &["*"], &ACTIONS),
        token("team", &["team/*"], &["read", "write"]),
        token("reader", &["team/*"], &["read"]),
        token("sink", &["team/*"], &["read", "consume"]),
        token("blind", &["team/*"], &["write"]),
    ];
    Served::start(
        site,
        &["--tokens", &site.file("tokens.toml", tokens.concat())],
    )
}

fn each(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[test]
fn the_incident_takes_three_commands() {
    let site = Site::folder();
    run(async {
        let main = site.create().await;
        main.write(
            set_age("ada", 36)
                .insert("Person", people(["bo"]))
                .insert("Knows", edge("ada", "bo")),
        )
        .await;
        main.together([
            set_age("ada", -1).delete("Person", ["bo"]).author("script"),
            insert("cy").author("app"),
        ])
        .await;
        main.write(insert("di").author("app")).await;
    });
    let found = site.cli(&["history", "Person", "ada", "--json"]).json()["changes"].take();
    let (author, commit) = (
        found[0]["author"].as_str().unwrap(),
        found[0]["commit"].as_str().unwrap(),
    );
    let before = format!("main@{{{}}}", found[1]["time"].as_str().unwrap());
    assert_eq!(
        site.cli(&["get", "Person", "ada", "--at", &before, "--json"])
            .json()["rows"][0]["age"],
        36
    );
    assert!(
        site.cli(&["revert", commit, "--only-author", author])
            .text()
            .starts_with("undid 3 rows of Person, Knows at ")
    );
    assert_eq!(
        run(async { site.open().await.graph().await }),
        "ada:36 bo cy di ada>bo"
    );

    let refused = site.cli(&["revert", commit]);
    assert!(
        refused.status == 2 && refused.stderr.contains("--only-author NAME"),
        "{}",
        refused.stderr
    );
    let log = site
        .cli(&[
            "log", "--author", "script", "--type", "Knows", "--since", "1h", "--until", "0s",
            "--json",
        ])
        .json();
    assert_eq!(each(&log["commits"], "id"), json!([commit]));
}

#[test]
fn a_token_reads_and_undoes_only_the_history_of_its_own_branches() {
    run(async {
        let site = Site::folder();
        let main = site.create().await;
        main.apply(&format!("{GRAPH}[node.Gone]")).await.unwrap();
        main.apply(GRAPH).allow_drop(true).await.unwrap();
        main.write(set_age("ada", 1).author("hidden")).await;
        let start = main.write(set_age("ada", 2).author("hidden")).await.commit;
        let (own, secret) = (main.fork("team/a").await, main.fork("secret").await);
        let theirs = secret
            .write(set_age("ada", 3).author("hidden"))
            .await
            .commit;
        let merge = own
            .main
            .merge("secret")
            .author("root")
            .await
            .unwrap()
            .commit;
        let server = guarded(&site);

        let (team, request) = (
            server.by("team"),
            json!({"at": "team/a@{0s}", "type": "Person", "key": "ada"}),
        );
        assert_eq!(
            each(
                &team.send("POST /v1/history", &request).await.ok()["changes"],
                "author"
            ),
            json!(["root"])
        );
        assert_eq!(
            server
                .by("root")
                .send("POST /v1/history", &request)
                .await
                .ok()["changes"]
                .as_array()
                .unwrap()
                .len(),
            4
        );
        for line in [
            "GET /v1/log?at=main@{0s}",
            "GET /v1/diff?from=secret@{0s}&to=team/a",
            "GET /v1/consumers?branch=main",
        ] {
            assert_eq!(team.call(line).await.outcome(), "403 forbidden", "{line}");
        }
        // The log of the branch that it came from is not searched, so nothing tells what that once had.
        assert_eq!(
            team.call("GET /v1/log?branch=team/a&type=Gone")
                .await
                .outcome(),
            "404 not_found"
        );
        let revert = async |by: &str, commit: ferryline::CommitId| {
            server
                .by(by)
                .send(
                    "POST /v1/revert?branch=team/a",
                    json!({"commit": commit, "all": true}),
                )
                .await
                .outcome()
        };
        for (by, commit) in [
            ("team", start),
            ("team", theirs),
            ("reader", merge),
            ("blind", merge),
        ] {
            assert_eq!(revert(by, commit).await, "403 forbidden", "{by}");
        }
        assert_eq!(revert("team", merge).await, "200");
        assert_eq!(
            (own.age("ada").await, &*own.log(1).await[0].by[0].author),
            (Some(2), "team")
        );
    });
}

#[test]
fn a_consumer_takes_a_token_that_may_move_it() {
    run(async {
        let site = Site::folder();
        let own = site.create().await.fork("team/a").await;
        let server = guarded(&site);
        server
            .by("root")
            .call("GET /v1/changes?consumer=other")
            .await
            .ok();
        let (reader, sink, page) = (
            server.by("reader"),
            server.by("sink"),
            "GET /v1/changes?branch=team/a&consumer=c",
        );
        assert_eq!(reader.call(page).await.outcome(), "404 not_found");
        sink.call(page).await.ok();
        own.write(insert("ada")).await;
        let listed = reader.call("GET /v1/consumers").await.ok()["consumers"].take();
        assert_eq!(
            (each(&listed, "name"), each(&listed, "lag_commits")),
            (json!(["c"]), json!([1]))
        );
        assert_eq!(
            reader
                .metric(r#"consumer_lag_commits{branch="team/a",consumer="c"}"#)
                .await,
            1.0
        );

        let moved = json!({"name": "c", "cursor": reader.call(page).await.ok()["next"]});
        for (line, body) in [
            ("POST /v1/consumers?branch=team/a", moved.to_string()),
            ("DELETE /v1/consumers?branch=team/a&name=c", String::new()),
        ] {
            assert_eq!(reader.send(line, &body).await.outcome(), "403 forbidden");
            sink.send(line, &body).await.ok();
        }
        assert_eq!(
            sink.call("DELETE /v1/consumers?name=other").await.outcome(),
            "403 forbidden"
        );

        let cursor = site
            .cli(&["changes", "--consumer", "other", "--json"])
            .json()["next"]
            .take();
        site.cli(&["consumer", "commit", "more", cursor.as_str().unwrap()])
            .text();
        site.cli(&["consumer", "delete", "other"]).text();
        assert_eq!(
            each(
                &site.cli(&["consumer", "list", "--json"]).json()["consumers"],
                "name"
            ),
            json!(["more"])
        );
    });
}

#[test]
fn status_and_metrics_name_a_bounded_number_of_the_tokens_own_branches() {
    run(async {
        let site = Site::folder();
        let main = site.create().await;
        let server = guarded(&site);
        for n in 0..12 {
            main.fork(&format!("team/{n}")).await;
            server.by("team").add(&format!("team/{n}"), "ada").await;
        }
        main.fork("team/\"busy").await;
        for id in ["ada", "bo", "cy"] {
            server.by("team").add("team/%22busy", id).await;
        }
        let head = server.by("root").add("main", "ada").await;

        let scraped = server.by("blind").call("GET /metrics").await.text();
        let rates = Vec::from_iter(
            scraped
                .lines()
                .filter(|line| line.starts_with("ferryline_branch_writes_per_second")),
        );
        assert!(
            rates.len() == 10
                && rates[0].contains(r#"{branch="team/\"busy"}"#)
                && !scraped.contains("\"main\""),
            "{rates:?}"
        );

        let status = |token: &str| {
            let mut command = site.command(env!("CARGO_BIN_EXE_ferryline"));
            Ran::of(
                command
                    .args(["status", "--json", "--server", &server.url])
                    .env("FERRYLINE_TOKEN", token)
                    .spawn()
                    .unwrap(),
            )
        };
        assert_eq!(
            status("reader-secret").json()["branches"]
                .as_array()
                .unwrap()
                .len(),
            13
        );
        let of_main = status("root-secret").json()["branches"][0].take();
        assert_eq!(
            (&of_main["name"], &of_main["head"]),
            (&json!("main"), &json!(head))
        );
        assert!(
            of_main["publisher"]
                .as_str()
                .unwrap()
                .starts_with("127.0.0.1:")
        );
        assert_eq!(status("wrong").error().1["code"], "unauthorized");
    });
}

#[test]
fn the_log_and_the_status_name_a_branch_that_is_in_trouble() {
    run(async {
        let site = Site::folder().with(a_file_a_commit);
        let side = site.create().await.fork("side").await;
        let file = side.write_a_file(insert("ada")).await;
        std::fs::remove_file(format!("{}/{file}", site.uri)).unwrap();
        let server = Served::start(&site, &[]);
        assert_eq!(
            server
                .send("POST /v1/write?branch=side", inserting("ada"))
                .await
                .outcome(),
            "500 corrupt"
        );
        let warnings = Vec::from_iter(
            server
                .log()
                .lines()
                .filter(|line| line.contains("WARN"))
                .map(str::to_owned),
        );
        assert!(
            warnings.len() >= 2
                && warnings
                    .iter()
                    .all(|line| line.contains(r#"branch="side""#)),
            "{warnings:?}"
        );
        assert!(
            site.cli(&["status", "--server", &server.url])
                .text()
                .contains("side: write failed at")
        );
        assert!(
            server
                .metric(r#"branch_last_error_timestamp_seconds{branch="side"}"#)
                .await
                > 0.0
        );
    });
}
