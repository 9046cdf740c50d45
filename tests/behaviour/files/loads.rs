//! CSV and JSON Lines.

use std::io::Cursor;

use ferryline::{ErrorCode, Format, Load, Loaded, Mode, Result, Write};
use serde_json::{Value, json};

use crate::support::*;

fn csv(type_name: &str, text: impl Into<Vec<u8>>) -> Load {
    Load::reader(type_name, Cursor::new(text.into())).name("in.csv")
}

fn jsonl(type_name: &str, text: &str) -> Load {
    Load::reader(type_name, Cursor::new(text.to_owned())).format(Format::Jsonl)
}

/// Loads into a new store, and returns the people in it.
async fn load_people(load: Load) -> Result<Vec<Value>> {
    let handle = Site::memory().create().await;
    let loaded = handle.main.load(load).await;
    let rows = handle.sql("SELECT * FROM Person ORDER BY id").await;
    assert!(loaded.is_ok() || rows.is_empty());
    loaded.map(|_| rows)
}

fn reasons(loaded: &Loaded) -> Vec<(u64, &str)> {
    let rejects = loaded.rejects.iter();
    rejects
        .map(|reject| (reject.line, reject.error.code().as_str()))
        .collect()
}

#[test]
fn ordinary_spellings_of_one_file_load_the_same_rows() {
    run(async {
        let expected = [
            json!({"id": "a,\"b\"\nc", "email": "", "age": 1}),
            json!({"id": "d", "email": null, "age": null}),
        ];
        let lines = format!("{}\n\n{}", expected[0], r#"{"id": "d"}"#);
        for load in [
            csv("Person", "id,email,age\n\"a,\"\"b\"\"\nc\",\"\",1\nd,,\n"),
            csv(
                "Person",
                "\u{feff}\"id\",email,age\r\n\"a,\"\"b\"\"\nc\",\"\",1\r\n\r\nd,,",
            ),
            csv(
                "Person",
                " AGE ,Id,email\r1,\"a,\"\"b\"\"\nc\",\"\"\r,\"d\",\r",
            ),
            csv("Person", "id,email,age\n\"a,\"\"b\"\"\nc\",,1\nd,\\N,\\N\n").null("\\N"),
            csv(
                "Person",
                "id,email,age\n,,\n\"a,\"\"b\"\"\nc\",\"\", 1\n  \nd,,\"\"\n , ,\n",
            ),
            jsonl("Person", &lines),
            jsonl(
                "Person",
                &format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n")),
            ),
        ] {
            assert_eq!(load_people(load).await.unwrap(), expected);
        }
    });
}

#[test]
fn a_quoted_null_marker_is_text() {
    run(async {
        let rows = load_people(csv("Person", "id,email\na,\"NULL\"\nb,NULL\n").null("NULL")).await;
        let emails: Vec<_> = rows
            .unwrap()
            .iter()
            .map(|row| row["email"].clone())
            .collect();
        assert_eq!(emails, [json!("NULL"), Value::Null]);
    });
}

#[test]
fn a_bad_file_loads_nothing_and_says_where_it_is_bad() {
    run(async {
        #[rustfmt::skip]
        let cases = [
            (csv("Person", "id,age\n\"a\nb\",1\r\n\nc,x\n"), "in.csv line 5, column age", "int64"),
            (csv("Person", "id\na\nb\na\n"), "in.csv line 4", "repeated key"),
            (csv("Person", "id,age\n,1\n"), "in.csv line 2, column id", "is null"),
            (csv("Person", "id,age\na\n"), "in.csv line 2", "1 cells"),
            (csv("Person", "id,agee\n"), "in.csv line 1, column agee", "no column"),
            (csv("Person", "id,ID\n"), "in.csv line 1", "twice"),
            (csv("Person", "age\n1\n"), "in.csv line 1, column id", "lacks column id"),
            (csv("Person", ""), "in.csv line 1", "empty"),
            (csv("Person", *b"\xef\xbb\xbfid\n\xe9\n"), "in.csv line 2", "not UTF-8"),
            (csv("Person", "id\n\"a\nb\nc\n").rejects(true), "in.csv line 2", "closing quote"),
            (csv("Person", "id\n\"a\"b\n"), "in.csv line 2", "closing quote"),
            (csv("Person", "id\n\"a\"\""), "in.csv line 2", "closing quote"),
            (jsonl("Person", "{\"id\": \"a\"}\n{\"id\": \n"), "line 2", "not JSON"),
            (jsonl("Person", "\n{\"id\": 1}"), "line 2, column id", "string"),
        ];
        for (load, position, cause) in cases {
            let error = load_people(load).await.unwrap_err();
            assert_eq!(error.position().as_deref(), Some(position), "{error}");
            assert!(error.message().contains(cause), "{error}");
        }
    });
}

#[test]
fn rejects_are_set_aside_with_their_reasons_and_the_rest_loads() {
    run(async {
        for stage_bytes in [1, 1 << 20] {
            let handle = Site::memory()
                .with(|s| s.stage_bytes = stage_bytes)
                .create()
                .await;
            handle.add_people(&["a", "b", "c"]).await;
            handle.write(link("c", "c")).await;
            let file = "src,dst,token\na,b,1\na,x,2\na,,3\nb,a,2\nb,c,1\na,b,4\nc,c,\nx,y,\nb\n";
            let loaded = handle
                .main
                .load(csv("Knows", file).rejects(true))
                .await
                .unwrap();
            assert_eq!((loaded.receipt.inserted, loaded.receipt.rejected), (2, 7));
            let (bad, broken) = ("invalid", "constraint");
            let expected = [
                (3, broken),
                (4, bad),
                (6, broken),
                (7, broken),
                (8, broken),
                (9, broken),
                (10, bad),
            ];
            assert_eq!(reasons(&loaded), expected);
            assert_eq!(
                loaded.rejects[0].row,
                json!({"src": "a", "dst": "x", "token": 2})
            );
            assert_eq!(
                loaded.rejects[1].row,
                json!({"src": "a", "dst": "", "token": "3"})
            );
            // b>a has the token of a row that was set aside.
            assert_eq!(handle.edges().await, ["a>b", "b>a", "c>c"]);
        }
    });
}

#[test]
fn a_row_that_keeps_its_unique_value_is_not_the_one_set_aside() {
    run(async {
        let handle = Site::memory().create().await;
        handle
            .write(Write::new().insert("Person", json!({"id": "owner", "email": "e"})))
            .await;
        let file = "id,email,age\nrival,e,1\nowner,e,2\n";
        let load = csv("Person", file).mode(Mode::Upsert).rejects(true);
        let loaded = handle.main.load(load).await.unwrap();
        assert_eq!(reasons(&loaded), [(2, "constraint")]);
        assert_eq!(handle.age("owner").await, Some(2));
    });
}

#[test]
fn malformed_rows_and_those_that_break_a_constraint_share_one_budget_of_memory() {
    run(async {
        let handle = Site::memory()
            .with(|s| s.max_reject_bytes = 15_000)
            .create()
            .await;
        let load = |rows: &[&str]| {
            let file = format!("id,age\nok,1\n{}", rows.join("\n"));
            handle.main.load(csv("Person", file).rejects(true))
        };
        let (malformed, twice) = ("x".repeat(10_000) + ",old", "y".repeat(10_000) + ",1");
        for rows in [
            &[&*malformed, &malformed][..],
            &[&twice, &twice, &twice],
            &[&malformed, &twice, &twice],
        ] {
            let error = load(rows).await.unwrap_err();
            assert_eq!(error.code(), ErrorCode::TooLarge);
            assert!(error.hint().contains("max_reject_bytes"), "{error}");
        }
        assert_eq!(load(&[&malformed]).await.unwrap().receipt.rejected, 1);
    });
}

#[test]
fn too_many_rejects_fail_the_load() {
    run(async {
        let handle = Site::memory().with(|s| s.max_rejects = 2).create().await;
        let load = |file| handle.main.load(csv("Person", file).rejects(true));
        for file in ["id,age\na,x\nb,x\nc,x\nd,1", "id,age\na,x\nd,1\nd,1\nd,1"] {
            let error = load(file).await.unwrap_err();
            assert!(error.hint().contains("max_rejects"), "{}", error.hint());
        }
        assert_eq!(
            load("id,age\na,x\nd,1\nd,1")
                .await
                .unwrap()
                .receipt
                .rejected,
            2
        );
    });
}

#[test]
fn an_upsert_does_not_erase_a_missing_column_unless_told_to() {
    run(async {
        let handle = Site::memory().create().await;
        handle.write(set_age("ada", 36)).await;
        let files = || {
            [
                csv("Person", "id,email\nada,a\n"),
                jsonl("Person", r#"{"id": "ada", "email": "a"}"#),
            ]
        };
        for load in files() {
            let refused = handle.main.load(load.mode(Mode::Upsert)).await;
            assert_eq!(code(&refused), Some(ErrorCode::Invalid));
            assert_eq!(handle.age("ada").await, Some(36));
        }
        for load in files() {
            handle
                .main
                .load(load.mode(Mode::Upsert).fill_missing(true))
                .await
                .unwrap();
            assert_eq!(handle.age("ada").await, None);
        }
    });
}

on_disk_and_s3!(a_large_load_is_staged_in_fragments_and_commits_once);

async fn a_large_load_is_staged_in_fragments_and_commits_once(site: Site) {
    let site = site.with(|s| (s.stage_bytes, s.fragment_bytes) = (1024, 200_000));
    let handle = site.create().await;
    let rows: String = (0..20_000).map(|n| format!("p{n},,{n}\n")).collect();
    let file = site.file(
        "big.csv",
        format!("id,email,age\n{rows}p7,,-7\np9000,,-9\n"),
    );
    let loaded = handle
        .main
        .load(Load::file("Person", file).mode(Mode::Upsert))
        .await;
    let receipt = loaded.unwrap().receipt;
    assert_eq!((receipt.inserted, receipt.duplicates), (20_000, 2));

    let reopened = site.open().await;
    assert_eq!(reopened.batch_sizes().await, [1]);
    assert_eq!(reopened.fragments("Person").await, 3);
    assert_eq!(
        reopened.column("SELECT count(*) FROM Person").await,
        ["20000"]
    );
    let ages = (reopened.age("p7").await, reopened.age("p19999").await);
    assert_eq!(ages, (Some(-7), Some(19_999)));
    assert_eq!(
        reopened.refusal(insert("p12345")).await.code(),
        ErrorCode::Constraint
    );
}

#[test]
fn empty_cells_are_a_row_when_null_is_spelt_otherwise() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        let load = Load::file("Person", site.file("in.csv", "id,email\n,\n")).null("\\N");
        assert_eq!(handle.main.load(load).await.unwrap().receipt.inserted, 1);
        assert_eq!(handle.get("Person", "").await.unwrap()["email"], "");
    });
}
