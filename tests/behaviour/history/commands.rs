//! The same through the command line and HTTP.

use std::io::{BufRead, BufReader};

use super::*;
use crate::http::client::*;

async fn diverged(site: &Site) -> (Handle, Handle) {
    let (main, side) = forked(site).await;
    main.write(set_age("ada", 1)).await;
    side.write(
        set_age("ada", 2)
            .delete("Person", ["bo"])
            .insert("Person", people(["\u{1b}[2J"])),
    )
    .await;
    (main, side)
}

#[test]
fn a_diff_and_a_conflict_read_like_gits_and_have_colour_only_where_it_is_wanted() {
    run(async {
        let site = Site::folder();
        let (main, side) = diverged(&site).await;
        let expected = format!(
            "--- {}\n+++ {}\nM node Person\n@@ Person \"ada\" @@\n-age: 1\n+age: 2\n\
             @@ Person \"\\u001b[2J\" @@\n+age: null\n@@ Person \"bo\" @@\n-age: null\n",
            main.head().await,
            side.head().await
        );
        let arguments = ["diff", "main", "side", "--columns", "age"];
        assert_eq!(site.cli(&arguments).text(), expected);
        let mut coloured = site.command(env!("CARGO_BIN_EXE_ferryline"));
        let coloured = Ran::of(
            coloured
                .args(arguments)
                .env("CLICOLOR_FORCE", "1")
                .spawn()
                .unwrap(),
        );
        assert!(
            coloured
                .text()
                .contains("\u{1b}[31m-age: 1\u{1b}[0m\n\u{1b}[32m+age: 2\u{1b}[0m")
        );

        let before = main.head().await.to_string();
        let signed = main.fork("signed").await;
        signed
            .write(set_age("cy", 9).author("importer").message("two\nlines"))
            .await;
        let shown = site.cli(&["diff", &before, "signed"]);
        assert!(
            shown
                .text()
                .contains("@@ Person \"cy\" @@ importer: two\\nlines\n"),
            "{}",
            shown.stdout
        );

        let refused = site.cli(&["merge", "side"]);
        let markers = "CONFLICT (both_updated): Person \"ada\" has another age on each side\n\
                       <<<<<<< target\nage: 1\n||||||| base\nage: null\n=======\nage: 2\n>>>>>>> source\nerror: ";
        assert!(
            refused.status == 3 && refused.stderr.starts_with(markers),
            "{}",
            refused.stderr
        );
        let merged = site.cli(&[
            "merge",
            "side",
            "--on-conflict",
            "source",
            "--delete-source",
        ]);
        assert!(
            merged
                .text()
                .ends_with("changing Person\ndeleted branch side\n")
        );
        let restored = site
            .cli(&[
                "restore",
                "--to",
                &main.log(2).await[1].id.to_string(),
                "--json",
            ])
            .json();
        assert_eq!(
            (restored, main.graph().await),
            (
                json!({"commit": main.head().await}),
                "ada:1 bo cy".to_owned()
            )
        );
    });
}

#[test]
fn follow_prints_a_line_for_each_page_as_commits_come() {
    run(async {
        let site = Site::folder();
        let handle = site.create().await;
        let mut follower = Owned(site.spawn(&["changes", "--follow", "--json"]));
        let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
        let mut page = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
        assert_eq!(page()["commits"], json!([]));
        for id in ["ada", "bo"] {
            handle.write(insert(id)).await;
            assert_eq!(page()["commits"][0]["changes"][0]["key"], id);
        }
    });
}

#[test]
fn the_routes_answer_what_the_commands_print() {
    run(async {
        let site = Site::folder();
        let (main, _) = diverged(&site).await;
        let (server, start) = (Served::start(&site, &[]), main.log(2).await[1].id);
        let next = server
            .call("GET /v1/diff?from=main&to=side&limit=1")
            .await
            .ok()["next"]
            .take();
        let next = next.as_str().unwrap();
        for (line, command) in [
            (
                "diff?from=main&to=side&view=types&kind=node",
                "diff main side --view types --kind node",
            ),
            (
                "diff?from=main&to=side&type=Person,Note&columns=age",
                "diff main side --type Person,Note --columns age",
            ),
            (
                &format!("diff?cursor={next}"),
                &format!("diff main side --cursor {next}"),
            ),
            (
                "branch-diff?name=side&into=main",
                "branch diff side --into main",
            ),
            (
                &format!("changes?branch=side&after={start}&limit=2&wait=5"),
                &format!("changes --branch side --after {start} --limit 2"),
            ),
        ] {
            let printed = site.cli(&Vec::from_iter(command.split(' ').chain(["--json"])));
            assert_eq!(
                server.call(&format!("GET /v1/{line}")).await.ok(),
                printed.json(),
                "{line}"
            );
        }
        let refused = server
            .send("POST /v1/merge", json!({"source": "side"}))
            .await;
        assert_eq!(refused.outcome(), "409 merge_conflict");
        let (mut sent, mut printed) = (
            refused.json()["error"].take(),
            site.cli(&["merge", "side", "--json"]).error().1,
        );
        let [sent_hint, printed_hint] =
            [&mut sent, &mut printed].map(|error| error["hint"].take().to_string());
        assert_eq!(
            (sent, sent_hint.replace("`on_conflict`", "--on-conflict")),
            (printed, printed_hint)
        );
        let merge = json!({"source": "side", "on_conflict": "target"});
        assert_eq!(
            server.send("POST /v1/merge?branch=main", merge).await.ok()["outcome"],
            "merged"
        );
        let restored = server
            .send("POST /v1/restore", json!({"to": start}))
            .await
            .ok();
        assert_eq!(
            (restored, main.graph().await),
            (json!({"commit": main.head().await}), "ada bo cy".to_owned())
        );
    });
}

#[cfg(unix)]
#[test]
fn a_long_poll_gets_its_commit_and_does_not_hold_up_a_drain() {
    run(async {
        let site = Site::folder();
        let mut server = Served::new(&site, "http.drain_timeout = '1h'").await;
        let poll = async |after: &str| {
            let waiting = server
                .begin(&format!("GET /v1/changes?after={after}&wait=5m"), 0, "")
                .await;
            let probes = server.metric(r#"store_requests_total{op="get"}"#).await;
            while server.metric(r#"store_requests_total{op="get"}"#).await < probes + 2.0 {
                tokio::time::sleep(POLL).await;
            }
            waiting
        };
        let waiting = poll(&server.add("main", "ada").await).await;
        let second = server.add("main", "bo").await;
        assert!(waiting.answer().await.contains(&second));
        let waiting = poll(&second).await;
        server.terminate();
        assert!(waiting.answer().await.contains(r#"{"commits":[],"next":"#));
        assert!(server.process.0.wait().unwrap().success());
    });
}

#[test]
fn history_shows_a_token_nothing_of_the_branches_that_it_lacks() {
    run(async {
        let site = Site::folder();
        let (main, side) = diverged(&site).await;
        side.fork("side2").await.write(set_age("ada", 3)).await;
        side.write(set_age("ada", 4)).await;
        let tokens = token("side", &["side*"], &["read", "merge", "admin"])
            + &token("blind", &["*"], &["merge"]);
        let server = Served::start(&site, &["--tokens", &site.file("tokens.toml", tokens)]);
        let cursor = main
            .store
            .diff("side", "main")
            .limit(1)
            .rows()
            .await
            .unwrap()
            .next
            .unwrap();
        let (secret, denied) = (main.head().await, "403 forbidden");
        for (line, body, expected) in [
            ("GET /v1/diff?from=side&to=side2", Value::Null, "200"),
            (
                "GET /v1/branch-diff?name=side2&into=side",
                Value::Null,
                "200",
            ),
            ("GET /v1/diff?from=side&to=main", Value::Null, denied),
            (
                &format!("GET /v1/diff?from={secret}&to=side"),
                Value::Null,
                denied,
            ),
            (
                &format!("GET /v1/diff?from=side&to=side&cursor={cursor}"),
                Value::Null,
                denied,
            ),
            ("GET /v1/branch-diff?name=side", Value::Null, denied),
            ("GET /v1/changes", Value::Null, denied),
            (
                "POST /v1/merge?branch=side",
                json!({"source": "side2"}),
                "409 merge_conflict",
            ),
            (
                "POST /v1/merge?branch=side",
                json!({"source": "side2", "delete_source": true}),
                denied,
            ),
            (
                "POST /v1/merge?branch=side",
                json!({"source": "main"}),
                denied,
            ),
            (
                "POST /v1/merge?branch=side",
                json!({"source": secret}),
                denied,
            ),
            ("POST /v1/merge", json!({"source": "side"}), denied),
            (
                "POST /v1/restore?branch=side",
                json!({"to": secret}),
                denied,
            ),
        ] {
            assert_eq!(
                server.by("side").send(line, &body).await.outcome(),
                expected,
                "{line} {body}"
            );
        }
        let unread = server
            .by("blind")
            .send("POST /v1/merge", json!({"source": "side"}))
            .await;
        assert!(unread.status == 409 && unread.json()["error"]["conflicts"].is_null());
    });
}
