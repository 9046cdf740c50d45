//! Exports, and loads of Arrow IPC.

use std::io::Cursor;
use std::sync::Arc;

use ferryline::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use ferryline::arrow::ipc::writer::{FileWriter, StreamWriter};
use ferryline::{ErrorCode, Format, Load, Loaded, Mode, Result, Write};
use futures::TryStreamExt;
use serde_json::json;

use crate::support::*;
use crate::values::{EVERY_TYPE, extreme_rows};

#[test]
fn every_column_type_survives_an_export_and_a_load_in_every_format() {
    run(async {
        let handle = Site::memory().create_with(EVERY_TYPE).await;
        let texts = ["", " ", "NULL", "a,b", "\"", "a\r\nb", "dead"]
            .into_iter()
            .zip(1..);
        let texts: Vec<_> = texts
            .map(|(text, id)| json!({"id": id, "text": text}))
            .collect();
        handle
            .write(
                Write::new()
                    .insert("All", extreme_rows())
                    .insert("All", texts),
            )
            .await;
        handle.write(Write::new().delete("All", [7])).await;
        let (snapshot, all) = (
            handle.main.snapshot().await.unwrap(),
            "SELECT * FROM All ORDER BY id",
        );
        for format in [Format::Csv, Format::Jsonl, Format::Arrow, Format::Parquet] {
            let pieces: Vec<_> = snapshot
                .export("All", format)
                .await
                .unwrap()
                .try_collect()
                .await
                .unwrap();
            let copy = Site::memory().create_with(EVERY_TYPE).await;
            copy.main
                .load(Load::reader("All", Cursor::new(pieces.concat())).format(format))
                .await
                .unwrap();
            assert_eq!(copy.sql(all).await, handle.sql(all).await, "{format:?}");
        }
    });
}

#[test]
fn the_command_exports_to_a_file_or_to_standard_output() {
    run(async {
        let site = Site::folder();
        let commit = site.create().await.write(set_age("ada", 36)).await.commit;
        let file = site.file("people.csv", "earlier");
        assert_eq!(
            site.cli(&["export", "Person", "-o", &file, "--json"])
                .json(),
            json!({"commit": commit})
        );
        assert_eq!(
            std::fs::read_to_string(file).unwrap(),
            "id,email,age\nada,,36\n"
        );
        assert_eq!(
            site.cli(&["export", "Person"]).json(),
            json!({"id": "ada", "email": null, "age": 36})
        );
    });
}

/// People 0 to 2999, in the other column order, of whom each thousandth has no id.
fn batch() -> RecordBatch {
    let ids: StringArray = (0..3000)
        .map(|n| (n % 1000 != 500).then(|| n.to_string()))
        .collect();
    let ages: ArrayRef = Arc::new(Int64Array::from_iter_values(0..3000));
    RecordBatch::try_from_iter([("age", ages), ("id", Arc::new(ids))]).unwrap()
}

fn as_stream(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

async fn load(handle: &Handle, bytes: &[u8], options: fn(Load) -> Load) -> Result<Loaded> {
    let load = Load::reader("Person", Cursor::new(bytes.to_vec())).format(Format::Arrow);
    handle.main.load(options(load)).await
}

#[test]
fn an_arrow_stream_or_file_has_its_bad_rows_named_by_number() {
    let mut file = FileWriter::try_new(Vec::new(), batch().schema_ref()).unwrap();
    file.write(&batch()).unwrap();
    for bytes in [as_stream(&batch()), file.into_inner().unwrap()] {
        run(async {
            let handle = Site::memory().create().await;
            assert_eq!(
                load(&handle, &bytes, |l| l)
                    .await
                    .unwrap_err()
                    .detail("line"),
                Some(&json!(501))
            );
            let erasing = load(&handle, &bytes, |l| l.mode(Mode::Upsert))
                .await
                .unwrap_err();
            assert!(erasing.hint().contains("--fill-missing"));
            let Loaded {
                receipt, rejects, ..
            } = load(&handle, &bytes, |l| l.rejects(true)).await.unwrap();
            assert_eq!(receipt.inserted, 2997);
            assert_eq!(
                Vec::from_iter(rejects.iter().map(|reject| reject.line)),
                [501, 1501, 2501]
            );
            assert_eq!(
                (&rejects[0].row, handle.age("2999").await),
                (&json!({"age": 500, "id": null}), Some(2999))
            );
        });
    }
}

#[test]
fn arrow_that_is_cut_or_has_any_byte_changed_is_refused_or_loads_and_never_ends_the_process() {
    run(async {
        let (handle, whole) = (
            Site::memory().create().await,
            as_stream(&batch().slice(0, 3)),
        );
        let overwrite = |load: Load| load.mode(Mode::Overwrite);
        let mut refused = 0;
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 0x7f;
            for bytes in [&whole[..position], &changed] {
                let found = code(&load(&handle, bytes, overwrite).await);
                use ErrorCode::{Constraint, Invalid, TooLarge};
                assert!(
                    matches!(found, None | Some(Invalid | TooLarge | Constraint)),
                    "{position}: {found:?}"
                );
                refused += usize::from(found.is_some());
            }
        }
        assert!(refused > whole.len(), "{refused}");
    });
}

#[test]
fn parquet_that_is_cut_or_has_any_byte_changed_is_refused_or_loads_and_never_ends_the_process() {
    run(async {
        let handle = Site::memory().create().await;
        handle.add_people(&["ada", "bo"]).await;
        let export = handle
            .snapshot()
            .await
            .export("Person", Format::Parquet)
            .await
            .unwrap();
        let whole = export.try_collect::<Vec<_>>().await.unwrap().concat();
        let as_parquet = |load: Load| load.format(Format::Parquet).mode(Mode::Overwrite);
        let two_billion_columns = b"PAR1\x15\x02\x19\xfc\xff\xff\xff\xff\x07\0\x0a\0\0\0PAR1";
        for bytes in [&two_billion_columns[..], &whole[..whole.len() - 1], b""] {
            assert_eq!(
                code(&load(&handle, bytes, as_parquet).await),
                Some(ErrorCode::Invalid)
            );
        }
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 0xff;
            let found = code(&load(&handle, &changed, as_parquet).await);
            assert!(
                matches!(
                    found,
                    None | Some(ErrorCode::Invalid | ErrorCode::Constraint)
                ),
                "{position}: {found:?}"
            );
        }
    });
}
