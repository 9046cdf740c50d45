//! A file's values are never guessed wrongly, and no part of a file goes unread.

use std::io::Cursor;

use ferryline::{ErrorCode, Format, Load, Write};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::support::*;

const PARCELS: &str = "node.T = { key = ['id'], columns = { id = 'string', kg = 'float64?', qty = 'int64?', day = 'date?' } }";

fn file(bytes: impl Into<Vec<u8>>) -> Load {
    Load::reader("T", Cursor::new(bytes.into()))
}

/// The rows as text, or the option that the load asks for.
async fn outcome(load: Load) -> String {
    let handle = Site::memory().create_with(PARCELS).await;
    match handle.main.load(load).await {
        Ok(_) => (handle
            .column("SELECT concat_ws(' ', id, kg, day) FROM T ORDER BY id")
            .await)
            .join(", "),
        Err(error) => error
            .detail("option")
            .unwrap_or_else(|| panic!("{error}"))
            .to_string()
            .replace('"', ""),
    }
}

#[test]
fn only_a_row_that_is_loaded_shows_how_the_others_are_written() {
    let weights = |last: &str| file(format!("id\tkg\tqty\na\t1.250\t1\n{last}\n"));
    let days = |last: &str| file(format!("id,day,qty\na,01/02/2024,1\n{last}\n"));
    run(async {
        for (load, expected) in [
            (weights("c\t3.125\t1,2").rejects(true), "a 1.25"),
            (weights("c\t3.125\t1,2").filter("id <> 'c'"), "a 1.25"),
            (weights("c\t0,5\t1").filter("id <> 'c'"), "a 1.25"),
            (weights("c\t0,5\tmany").rejects(true), "a 1.25"),
            (weights("a\t0,5\t1").rejects(true), "decimal"),
            (weights("c\t0,5\t1").rejects(true), "a 1250.0, c 0.5"),
            (days("c,13/02/2024,many").rejects(true), "date_format"),
            (days("c,13/02/2024,1"), "a 2024-02-01, c 2024-02-13"),
        ] {
            assert_eq!(outcome(load).await, expected);
        }
    });
}

#[test]
fn columns_that_are_left_out_are_not_compared_as_text_unasked() {
    let csv = "id,score,other\na,10,9\n";
    let json = r#"{"id": "a", "score": 10, "other": 9}"#;
    run(async {
        for (condition, expected) in [
            ("score > other", "where"),
            ("coalesce(score, '0') BETWEEN other AND '11'", "where"),
            ("score > '9'", "where"),
            ("score >= '2024-01-01'", "where"),
            ("score > 9", "a"),
            ("score = '10'", "a"),
            ("CAST(score AS DOUBLE) > other", "a"),
            ("CAST(score AS TEXT) > CAST(other AS TEXT)", ""),
        ] {
            for text in [csv, json] {
                let load = file(text).ignore_extra(true).filter(condition);
                assert_eq!(outcome(load).await, expected, "{condition}");
            }
        }
    });
}

#[test]
fn an_inferred_type_keeps_every_value_as_it_is_written() {
    run(async {
        for (cells, kind) in [
            (&["2", "\"2,4\"", "0"][..], "string"),
            (&["82544000000000707.52"], "decimal<19,2>"),
            (&["9007199254740993", "0.5"], "decimal<17,1>"),
            (&["99999999999999999999"], "string"),
            (&["\"1,234\""], "string"),
            (&["555 123 456"], "string"),
            (&["12E3", "45"], "string"),
            (&["Y", "N"], "string"),
            (&["Nan", "Inf"], "string"),
            (&["01/02/2024"], "string"),
            (&["01/02/2024", "13/02/2024"], "date"),
            (&["\"1,234.5\"", "7"], "float64"),
            (&["0.10000000000000001", "1e-05", "NaN", "1.250"], "float64"),
            (&["true", "FALSE"], "bool"),
            (
                &[&format!("\"{}\"", json!(vec![0.1234567890123; 16]))],
                "list<float64>",
            ),
        ] {
            let text = String::from_iter(
                cells
                    .iter()
                    .zip(1..)
                    .map(|(cell, id)| format!("{id},{cell}\n")),
            );
            let text = format!("id,x\n{text}");
            let schema = file(&*text).infer_schema().await.unwrap();
            assert_eq!(
                json!(schema)["node"]["T"]["columns"]["x"],
                kind,
                "{cells:?}"
            );
            let handle = Site::memory().create_with(&schema.to_toml().unwrap()).await;
            handle.main.load(file(text)).await.unwrap();
        }
        let schema = file("id;x\n1;555 123\n").infer_schema().await.unwrap();
        assert_eq!(json!(schema)["node"]["T"]["columns"]["x"], "string");
    });
}

#[test]
fn a_json_number_is_not_rounded_to_fit_an_integer() {
    run(async {
        let handle = Site::memory().create_with(PARCELS).await;
        let write = async |column: &str, number: &str| {
            let row = format!(r#"{{"id": "a", "{column}": {number}}}"#);
            let request =
                format!(r#"{{"ops": [{{"op": "upsert", "type": "T", "rows": [{row}]}}]}}"#);
            code(&handle.main.write(Write::from_json(&request).unwrap()).await)
        };
        for number in ["4503599627370496.5", "1.00000000000000000001", "1e-400"] {
            assert_eq!(write("qty", number).await, Some(ErrorCode::Invalid));
            assert_eq!(write("kg", number).await, None);
            let stored = handle.get("T", "a").await.unwrap();
            assert_eq!(stored["kg"], serde_json::from_str::<Value>(number).unwrap());
        }
        assert_eq!(write("qty", "4503599627370496.0").await, None);
    });
}

#[test]
fn a_file_that_is_cut_between_batches_or_joined_to_another_is_refused() {
    run(async {
        let handle = Site::memory().create_with(PARCELS).await;
        let mut exports = Vec::new();
        for (id, format) in [
            ("a", Format::Arrow),
            ("b", Format::Arrow),
            ("a", Format::Parquet),
            ("b", Format::Parquet),
        ] {
            handle
                .write(Write::new().overwrite("T", json!({"id": id})))
                .await;
            let export = handle.snapshot().await.export("T", format).await.unwrap();
            exports.push(export.try_collect::<Vec<_>>().await.unwrap().concat());
        }
        let unended = exports[0][..exports[0].len() - 8].to_vec();
        for bytes in [exports[..2].concat(), exports[2..].concat(), unended] {
            let fresh = Site::memory().create_with(PARCELS).await;
            assert_eq!(
                code(&fresh.main.load(file(bytes)).await),
                Some(ErrorCode::Invalid)
            );
        }
    });
}
