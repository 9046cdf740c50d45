//! Gzipped bodies, quoted idempotency keys, and tokens that change.

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::json;

use super::client::*;
use crate::support::*;

fn gzip(text: impl ToString) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.to_string().as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_body_may_be_gzipped_and_its_limit_counts_what_it_inflates_to() {
    run(async {
        let site = Site::folder();
        let server = Served::new(
            &site,
            "[http]\nmax_body_bytes = 200000\nmax_load_bytes = 200000",
        )
        .await;
        let send = async |line, encoding, body: Vec<u8>| {
            Answer::of(
                server
                    .request(line)
                    .header("content-encoding", encoding)
                    .body(body),
            )
            .await
        };
        let (write, load) = ("POST /v1/write", "POST /v1/load?type=Person&format=csv");
        let padded = format!("{}{}", " ".repeat(150_000), inserting("ada"));
        for (line, body) in [
            (write, gzip(padded)),
            (load, [gzip("id\nbo\n"), gzip("cy\n")].concat()),
            (
                "POST /v1/get",
                gzip(json!({"type": "Person", "keys": ["ada"]})),
            ),
            ("POST /v1/sql", gzip(json!({"query": "SELECT 1"}))),
            ("POST /v1/branches", gzip(json!({"name": "side"}))),
            ("POST /v1/merge", gzip(json!({"source": "side"}))),
            ("PUT /v1/schema", gzip(GRAPH)),
        ] {
            assert_eq!(send(line, "GZIP", body).await.outcome(), "200", "{line}");
        }
        for (line, text) in [
            (write, inserting("di").to_string()),
            (load, "id\ndi\n".to_owned()),
        ] {
            let whole = gzip(&text);
            for (encoding, body, expected) in [
                ("gzip", whole[..whole.len() - 1].to_vec(), "400 invalid"),
                ("gzip", [&whole[..], b"more"].concat(), "400 invalid"),
                ("gzip", text.clone().into_bytes(), "400 invalid"),
                ("br", whole.clone(), "400 invalid"),
                (
                    "gzip",
                    gzip(text.clone() + &"\n".repeat(200_000)),
                    "413 too_large",
                ),
            ] {
                assert_eq!(
                    send(line, encoding, body).await.outcome(),
                    expected,
                    "{line}"
                );
            }
        }
        assert_eq!(server.ids("main").await, json!(["ada", "bo", "cy"]));
    });
}

#[test]
fn an_idempotency_key_is_the_same_with_and_without_its_quotes() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let send = async |key, body: serde_json::Value| {
            let request = server
                .request("POST /v1/write")
                .header("idempotency-key", key);
            Answer::of(request.body(body.to_string())).await
        };
        let first = send(
            r#""a\"b\\""#,
            with(inserting("ada"), "idempotency_key", r#"a"b\"#),
        );
        let first = first.await.ok();
        assert_eq!(
            send(r#"a"b\"#, inserting("ada")).await.ok(),
            with(first, "replayed", true)
        );
        for malformed in [r#""open"#, r#""a"b"#, r#""""#] {
            assert_eq!(
                send(malformed, inserting("bo")).await.outcome(),
                "400 invalid"
            );
        }
    });
}

#[cfg(unix)]
#[test]
fn sighup_reads_the_tokens_file_again_and_a_bad_one_changes_nothing() {
    run(async {
        let site = Site::folder();
        let open = Served::new(&site, "").await;
        open.signal("HUP");
        open.logs("no tokens file").await;
        open.call("GET /readyz").await.ok();

        let give = |author| site.file("tokens.toml", token(author, &["*"], &["read"]));
        let server = Served::start(&site, &["--tokens", &give("old")]);
        let status = async |author| server.by(author).call("GET /v1/log").await.status;
        give("new");
        assert_eq!((status("old").await, status("new").await), (200, 401));
        server.signal("HUP");
        server.logs("read the tokens file again").await;
        assert_eq!((status("old").await, status("new").await), (401, 200));
        site.file("tokens.toml", "[[token]]\nauthor = 'half-writ");
        server.signal("HUP");
        server.logs("the tokens stay as they were").await;
        assert_eq!((status("old").await, status("new").await), (401, 200));
    });
}
