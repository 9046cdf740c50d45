//! Every column type, in through JSON, structs and Arrow, and out again unchanged.

use std::sync::Arc;

use ferryline::arrow::array::{
    ArrayRef, DictionaryArray, FixedSizeListArray, Float64Array, Int64Array, LargeStringArray,
    ListArray, RecordBatch, StringArray, TimestampNanosecondArray, UInt64Array,
};
use ferryline::arrow::datatypes::{Float32Type, Float64Type, Int8Type, Int32Type};
use ferryline::{ErrorCode, Write};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

pub const EVERY_TYPE: &str = r#"
[node.All]
key = ["id"]
[node.All.columns]
id = "int64"
text = "string?"
flag = "bool?"
small = "int32?"
single = "float32?"
double = "float64?"
day = "date?"
time = "timestamp?"
blob = "binary?"
numbers = "list<int32>?"
nested = "list<list<string>>?"
vector = "vector<2>?"
vectors = "list<vector<2>>?"
"#;

pub fn extreme_rows() -> Vec<Value> {
    vec![
        json!({"id": i64::MIN, "text": "", "flag": false, "small": i32::MIN, "single": "-Infinity",
            "double": 5e-324, "day": "0001-01-01", "time": "1969-12-31T23:59:59.999999Z", "blob": "",
            "numbers": [], "nested": [[]], "vector": [0.0, -0.0], "vectors": []}),
        json!({"id": (1i64 << 53) + 1, "text": null, "flag": null, "small": null, "single": null,
            "double": null, "day": null, "time": null, "blob": null,
            "numbers": null, "nested": null, "vector": null, "vectors": null}),
        json!({"id": i64::MAX, "text": "NULL\u{0}\n 渡", "flag": true, "small": i32::MAX, "single": 0.1,
            "double": "NaN", "day": "9999-12-31", "time": "2024-02-29T12:00:00Z", "blob": "AP8=",
            "numbers": [1, -2], "nested": [["a", ""], []], "vector": [0.1, 3e38], "vectors": [[1.5, 2.0]]}),
    ]
}

#[test]
fn extreme_values_come_back_exactly_by_key_and_by_sql() {
    run(async {
        let site = Site::memory();
        let (writer, rows) = (site.create_with(EVERY_TYPE).await, extreme_rows());
        writer.write(Write::new().insert("All", &rows)).await;
        for handle in [writer, site.open().await] {
            assert_eq!(handle.sql(r#"SELECT * FROM "All" ORDER BY id"#).await, rows);
            for row in &rows {
                assert_eq!(handle.get("All", &row["id"]).await.as_ref(), Some(row));
            }
        }
    });
}

fn random_row(id: i64, random: &mut SmallRng) -> Value {
    let mut row = extreme_rows().swap_remove(random.random_range(0..3));
    let length = [0, 3, 300, 70_000][random.random_range(0..40usize).saturating_sub(36)];
    let text: String = (0..length)
        .map(|_| random.random_range('a'..='z'))
        .collect();
    row["id"] = id.into();
    row["nested"] = json!([[&text], [], [&text, ""]]);
    row["text"] = text.into();
    row["numbers"] = (0..length / 7).map(|_| random.random::<i32>()).collect();
    for value in row.as_object_mut().unwrap().values_mut().skip(1) {
        if random.random_bool(0.3) {
            *value = Value::Null;
        }
    }
    row
}

#[test]
fn random_rows_survive_batching_staging_and_compaction() {
    run(async {
        let site = Site::memory().with(|settings| {
            (settings.stage_bytes, settings.row_cache_bytes) = (50_000, 0);
            settings.compaction_fragments = 4;
        });
        let (handle, mut random) = (
            site.create_with(EVERY_TYPE).await,
            SmallRng::seed_from_u64(1),
        );
        let rows: Vec<Value> = (0..150).map(|id| random_row(id, &mut random)).collect();
        let mut rest = &rows[..];
        while !rest.is_empty() {
            let size = random.random_range(1..=rest.len().min(9));
            handle
                .write(Write::new().insert("All", rest.split_off(..size)))
                .await;
        }
        handle.store.close().await.unwrap();
        let stored = site
            .open()
            .await
            .sql(r#"SELECT * FROM "All" ORDER BY id"#)
            .await;
        assert!(stored == rows);
    });
}

#[test]
fn structs_go_in_and_come_out() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Row {
        id: i64,
        single: Option<f32>,
        vector: [f32; 2],
    }
    run(async {
        let handle = Site::memory().create_with(EVERY_TYPE).await;
        let row = |id, single| Row {
            id,
            single: Some(single),
            vector: [0.1, 0.2],
        };
        handle
            .write(Write::new().insert("All", [row(1, 0.3), row(2, f32::NAN)]))
            .await;
        let found = handle.snapshot().await.get("All", [1, 3, 1]).await.unwrap();
        assert_eq!(
            found.rows::<Row>().unwrap(),
            [Some(row(1, 0.3)), None, Some(row(1, 0.3))]
        );
        assert_eq!(handle.get("All", 2).await.unwrap()["single"], "NaN");
    });
}

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1]));
    RecordBatch::try_from_iter(columns.into_iter().chain([("id", ids)])).unwrap()
}

#[test]
fn arrow_columns_are_matched_by_name_and_converted_when_that_is_exact() {
    run(async {
        let handle = Site::memory().create_with(EVERY_TYPE).await;
        let vector =
            ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(0.5), Some(2.0)])]);
        let rows = batch(vec![
            ("vector", Arc::new(vector)),
            (
                "time",
                Arc::new(TimestampNanosecondArray::from(vec![1_000])),
            ),
            ("small", Arc::new(UInt64Array::from(vec![7]))),
            (
                "text",
                Arc::new(DictionaryArray::<Int8Type>::from_iter(["a"])),
            ),
            ("day", Arc::new(LargeStringArray::from(vec!["2024-01-02"]))),
        ]);
        handle.write(Write::new().insert("All", rows)).await;
        let query = r#"SELECT vector, time, small, text, day, blob FROM "All""#;
        let expected = json!({"vector": [0.5, 2.0], "time": "1970-01-01T00:00:00.000001Z",
            "small": 7, "text": "a", "day": "2024-01-02", "blob": null});
        assert_eq!(handle.sql(query).await, [expected]);
    });
}

#[test]
fn arrow_values_that_would_change_are_refused() {
    run(async {
        let handle = Site::memory().create_with(EVERY_TYPE).await;
        let nan = [Some([Some(f32::NAN), Some(1.0)])];
        let cases: [(&str, ArrayRef); 8] = [
            ("small", Arc::new(Int64Array::from(vec![1 << 31]))),
            ("small", Arc::new(Float64Array::from(vec![1.5]))),
            ("text", Arc::new(Int64Array::from(vec![1]))),
            ("blob", Arc::new(StringArray::from(vec!["AP8="]))),
            ("time", Arc::new(TimestampNanosecondArray::from(vec![1]))),
            (
                "numbers",
                Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([
                    None,
                ])])),
            ),
            (
                "vector",
                Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(nan, 2)),
            ),
            ("unknown", Arc::new(Int64Array::from(vec![1]))),
        ];
        for (column, array) in cases {
            let error = handle
                .refusal(Write::new().insert("All", batch(vec![(column, array)])))
                .await;
            assert_eq!(error.code(), ErrorCode::Invalid, "{error}");
            assert_eq!(error.detail("column"), Some(&column.into()));
        }
    });
}

#[test]
fn slices_of_a_query_result_can_be_written_back() {
    run(async {
        let site = Site::memory();
        let (handle, rows) = (site.create_with(EVERY_TYPE).await, extreme_rows());
        handle.write(Write::new().insert("All", &rows)).await;
        let query = r#"SELECT * FROM "All" ORDER BY id"#;
        let answer = handle.snapshot().await.sql(query).await.unwrap();
        let slices = [2, 1].map(|row| answer.batches()[0].slice(row, 1));
        let receipt = handle
            .write(Write::new().upsert("All", slices.to_vec()))
            .await;
        assert_eq!(counts(&receipt), (0, 2, 0));
        assert_eq!(site.open().await.sql(query).await, rows);
    });
}
