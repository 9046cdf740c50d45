//! Exports, and loads of Arrow IPC, Parquet and Lance datasets.

use std::io::Cursor;
use std::sync::Arc;

use ferryline::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray,
};
use ferryline::arrow::ipc::CompressionType;
use ferryline::arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use ferryline::{ErrorCode, ExportOptions, Format, Load, Loaded, Mode, Result, Write};
use futures::TryStreamExt;
use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::*;
use crate::writes::values::{EVERY_TYPE, extreme_rows};

const FORMATS: [Format; 6] = [
    Format::Csv,
    Format::Tsv,
    Format::Jsonl,
    Format::Json,
    Format::Arrow,
    Format::Parquet,
];
const AWKWARD: [&str; 20] = [
    "",
    " ",
    "NULL",
    "\\N",
    ",",
    ";",
    "\t",
    "|",
    "\"",
    "\r",
    "\n",
    "\u{feff}",
    "\0",
    "é",
    "渡",
    "1,234",
    "=1+1",
    "text",
    "id",
    "01/02/2024",
];

async fn exported(handle: &Handle, type_name: &str, options: impl Into<ExportOptions>) -> Vec<u8> {
    let export = handle
        .snapshot()
        .await
        .export(type_name, options)
        .await
        .unwrap();
    export.try_collect::<Vec<_>>().await.unwrap().concat()
}

fn random_row(id: usize, random: &mut SmallRng) -> Value {
    let text = |random: &mut SmallRng| {
        String::from_iter((0..random.random_range(0..3)).map(|_| *AWKWARD.choose(random).unwrap()))
    };
    let single = |random: &mut SmallRng| {
        Some(f32::from_bits(random.random()))
            .filter(|float| float.is_finite())
            .unwrap_or(1.234)
    };
    let day = format!(
        "{:04}-{:02}-{:02}",
        random.random_range(1..=9999),
        random.random_range(1..=12),
        random.random_range(1..=28)
    );
    let mut row = json!({
        "id": id, "text": text(random), "flag": random.random::<bool>(), "small": random.random::<i32>(),
        "single": single(random), "double": ([f64::from_bits(random.random()), 1.234, -0.0, 1e22].choose(random)),
        "day": day, "time": format!("{day}T23:59:59.{:06}Z", random.random_range(0..1_000_000)),
        "blob": random.random::<[u8; 4]>()[random.random_range(0..=4)..], "numbers": [random.random::<i32>()],
        "nested": [[text(random)], []], "vector": [single(random), single(random)], "vectors": [[single(random), 0.0]],
    });
    row.as_object_mut()
        .unwrap()
        .retain(|name, _| name == "id" || random.random_bool(0.8));
    row
}

#[test]
fn every_column_type_survives_an_export_and_a_load_in_every_format() {
    for seed in 0..seeds(4) {
        run(async {
            let (handle, mut random) = (
                Site::memory().create_with(EVERY_TYPE).await,
                SmallRng::seed_from_u64(seed),
            );
            let rows = Vec::from_iter((0..100).map(|id| random_row(id, &mut random)));
            handle
                .write(
                    Write::new()
                        .insert("All", extreme_rows())
                        .insert("All", rows),
                )
                .await;
            handle.write(Write::new().delete("All", [7])).await;
            let all = async |handle: &Handle| {
                json!(handle.sql("SELECT * FROM All ORDER BY id").await).to_string()
            };
            for format in FORMATS {
                let bytes = exported(
                    &handle,
                    "All",
                    ExportOptions::from(format).gzip(seed % 2 == 1),
                )
                .await;
                let (copy, load) = (
                    Site::memory().create_with(EVERY_TYPE).await,
                    Load::reader("All", Cursor::new(bytes)),
                );
                // The first bytes alone must tell the format too.
                copy.main
                    .load(if seed % 4 < 2 {
                        load.format(format)
                    } else {
                        load
                    })
                    .await
                    .unwrap();
                assert_eq!(
                    all(&copy).await,
                    all(&handle).await,
                    "{format:?}, seed {seed}"
                );
            }
        });
    }
}

#[test]
fn an_empty_table_and_a_row_like_its_header_survive_too() {
    run(async {
        let handle = Site::memory().create().await;
        for rows in [0, 1] {
            for format in FORMATS {
                let load =
                    Load::reader("Note", Cursor::new(exported(&handle, "Note", format).await))
                        .format(format);
                assert_eq!(
                    handle
                        .main
                        .load(load.mode(Mode::Upsert))
                        .await
                        .unwrap()
                        .receipt
                        .updated,
                    rows,
                    "{format:?}"
                );
            }
            handle
                .write(Write::new().upsert("Note", json!({"id": "id", "text": "text"})))
                .await;
        }
    });
}

#[test]
fn a_formula_is_exported_as_text_and_loads_to_the_same_row() {
    run(async {
        let handle = Site::memory().create().await;
        let rows = json!([
            {"id": "=1+1", "email": " @x", "age": -1},
            {"id": "a;=1", "email": "\t-1"},
            {"id": "'=2", "email": "'tis"},
        ]);
        handle.write(Write::new().insert("Person", rows)).await;
        let safe = |format| ExportOptions::from(format).spreadsheet_safe(true);
        let exact = ExportOptions::from(Format::Csv).spreadsheet_safe(false);
        for (options, is_safe, rows) in [
            (
                Format::Csv.into(),
                true,
                "\"'=1+1\",\"' @x\",-1\n\"a;=1\",\"'\t-1\",\n\"''=2\",'tis,\n",
            ),
            (exact, false, "=1+1, @x,-1\n\"a;=1\",\"\t-1\",\n'=2,'tis,\n"),
        ] {
            let file = exported(&handle, "Person", options).await;
            assert_eq!(
                String::from_utf8_lossy(&file),
                format!("id,email,age\n{rows}")
            );
            let (copy, all) = (
                Site::memory().create().await,
                "SELECT * FROM Person ORDER BY id",
            );
            let load = Load::reader("Person", Cursor::new(file)).spreadsheet_safe(is_safe);
            copy.main.load(load).await.unwrap();
            assert_eq!(copy.sql(all).await, handle.sql(all).await);
        }
        assert_eq!(
            code(
                &handle
                    .snapshot()
                    .await
                    .export("Person", safe(Format::Json))
                    .await
            ),
            Some(ErrorCode::Invalid)
        );
    });
}

#[test]
fn f2_the_widest_integers_stay_exact_and_a_wider_one_is_refused() {
    run(async {
        let (handle, ages) = (
            Site::memory().create().await,
            [(1 << 53) + 1, i64::MIN, i64::MAX],
        );
        let (before, file) = (
            handle.head().await,
            String::from_iter(ages.map(|age| format!("{age},,{age}\n"))),
        );
        let file = format!("id,email,age\n{file}");
        handle
            .main
            .load(Load::reader("Person", Cursor::new(file.clone())))
            .await
            .unwrap();
        let diff = serde_json::to_string(&handle.store.diff(before, "main").rows().await.unwrap())
            .unwrap();
        for age in ages {
            assert_eq!(handle.age(&age.to_string()).await, Some(age));
            assert!(diff.contains(&format!("\"age\":{age}}}")), "{diff}");
        }
        assert_eq!(
            exported(
                &handle,
                "Person",
                ExportOptions::from(Format::Csv).spreadsheet_safe(false)
            )
            .await,
            file.as_bytes()
        );
        for file in [
            "id,age\na,9223372036854775808",
            "\n{\"id\": \"a\", \"age\": 9223372036854775808}",
        ] {
            let error = handle
                .main
                .load(Load::reader("Person", file.as_bytes()))
                .await
                .unwrap_err();
            assert_eq!(error.position().unwrap(), "line 2, column age");
        }
    });
}

#[test]
fn f5_columns_are_matched_by_name_in_every_kind_of_source() {
    run(async {
        let (site, columns): (_, [(_, ArrayRef); 4]) = (
            Site::folder(),
            [
                ("Age", Arc::new(Int64Array::from(vec![37, 1]))),
                ("mail", Arc::new(StringArray::from(vec!["e", "f"]))),
                ("skip", Arc::new(Int64Array::from(vec![0, 1]))),
                ("ID", Arc::new(StringArray::from(vec!["ada", "bo"]))),
            ],
        );
        let (handle, rows) = (
            site.create().await,
            RecordBatch::try_from_iter(columns).unwrap(),
        );
        let mut parquet =
            parquet::arrow::ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
        parquet.write(&rows).unwrap();
        let packed = IpcWriteOptions::default()
            .try_with_compression(Some(CompressionType::LZ4_FRAME))
            .unwrap();
        let mut feather =
            FileWriter::try_new_with_options(Vec::new(), rows.schema_ref(), packed).unwrap();
        feather.write(&rows).unwrap();
        let dataset = site.scratch("people.lance").display().to_string();
        lance::Dataset::write(
            RecordBatchIterator::new([Ok(rows.clone())], rows.schema()),
            &dataset,
            None,
        )
        .await
        .unwrap();
        for source in [
            site.file("people.csv", "Age,mail,skip,ID\n37,e,0,ada\n1,f,1,bo\n"),
            site.file("people.parquet", parquet.into_inner().unwrap()),
            site.file("people.feather", feather.into_inner().unwrap()),
            dataset,
        ] {
            handle.write(set_age("ada", 36)).await;
            site.cli(&[
                "load",
                "Person",
                &source,
                "--mode=upsert",
                "--rename=mail=email",
                "--ignore-extra",
                "--where=skip = 0",
            ])
            .text();
            assert_eq!(
                handle.sql("SELECT * FROM Person").await,
                [json!({"id": "ada", "email": "e", "age": 37})],
                "{source}"
            );
            let inferred = site.cli(&["schema", "infer", &source, "--json"]).json();
            assert_eq!(
                inferred["schema"]["node"]["people"],
                json!({"key": ["ID"], "columns": {"Age": "int64", "mail": "string", "skip": "int64", "ID": "string"}})
            );
        }
        let (status, error) = site.cli(&["load", "Person", &site.uri, "--json"]).error();
        assert!(
            status == 2 && error["message"].as_str().unwrap().contains("Lance dataset"),
            "{error}"
        );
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
            assert!(erasing.hint().contains("`fill_missing`"));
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
                    None | Some(ErrorCode::Invalid | ErrorCode::TooLarge | ErrorCode::Constraint)
                ),
                "{position}: {found:?}"
            );
        }
    });
}
