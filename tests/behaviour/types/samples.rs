//! Each column type, with its extremes as JSON gives them back, and values that it must refuse.

use serde_json::{Value, json};

pub struct Sample {
    pub kind: &'static str,
    /// Distinct, and ascending if the type has an order.
    pub values: Vec<Value>,
    pub misfits: Vec<Value>,
}

pub fn samples() -> Vec<Sample> {
    let table = json!({
        "string": [["", "=1+1", "é\n\"\u{10ffff}"], [1]],
        "bool": [[false, true], [1]],
        "int8": [[-128, 0, 127], [128, 0.5]],
        "int16": [[-32768, 0, 32767], [-32769]],
        "int32": [[i32::MIN, 0, i32::MAX], [1_u64 << 31]],
        "int64": [[i64::MIN, 9_007_199_254_740_993_i64, i64::MAX], [1_u64 << 63]],
        "uint8": [[0, 128, 255], [-1, 256]],
        "uint16": [[0, 32768, 65535], [65536]],
        "uint32": [[0, 1_u32 << 31, u32::MAX], [1_u64 << 32]],
        "uint64": [[0, 1_u64 << 63, u64::MAX], [-1]],
        "float16": [[-65500.0, 6e-8, 0.1, "Infinity"], [70000.5, 2049]],
        "float32": [[-3.4028235e38, 1e-45, 0.1, "NaN"], [1e39]],
        "float64": [[f64::MIN, 5e-324, 0.300_000_000_000_000_04, "NaN"], ["1"]],
        "decimal<38,10>": [["-9999999999999999999999999999.9999999999", "0.0000000001", "9999999999999999999999999999.9999999999"], ["0.00000000001", 1e28, true]],
        "decimal<4,2>": [["-99.99", "0.10", "99.99"], [100, 0.001, "x"]],
        "date": [["0001-01-01", "1969-12-31", "9999-12-31"], ["2023-02-29"]],
        "time": [["00:00:00", "12:00:00.500", "23:59:59.999999"], ["24:00:00", 5]],
        "datetime": [["0001-01-01T00:00:00", "1969-12-31T23:59:59.999999", "9999-12-31T23:59:59.999999"], ["2024-01-01T00:00:00Z"]],
        "timestamp": [["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"], ["2024-01-01T00:00:00.0000001Z"]],
        "duration": [["-PT9223372036854.775808S", "PT0.000001S", "PT9223372036854.775807S"], ["P1M", "PT9223372036855S"]],
        "uuid": [["00000000-0000-0000-0000-000000000000", "123e4567-e89b-12d3-a456-426614174000", "ffffffff-ffff-ffff-ffff-ffffffffffff"], ["123e4567"]],
        "binary": [["", "AP8=", "/w=="], ["%"]],
        "json": [[{"a": [1, 0.123_456_789_012_345_68, 1e300, -0.0, 2.0, null, {}], "n": u64::MAX, "é": "\"\u{0}\u{7f}\u{1f600}"}, "text", i64::MIN, [], false], []],
        "list<int64>": [[[], [i64::MIN, i64::MAX]], [[null]]],
        "list<string?>": [[[], [null], ["", null, "a"]], [[1]]],
        "list<vector<2>>": [[[], [[0.5, -1.0], [0.0, 3.4028235e38]]], [[[1.0]]]],
        "vector<2>": [[[0.1, -3.4028235e38], [0.0, 0.0]], [[1.0], [1.0, "NaN"]]],
        "vector<2, float16>": [[[0.1, -65500.0], [0.0, 0.0]], [[1.0, 1e5]]],
        "struct<name: string, n: int8?>": [[{"name": "", "n": null}, {"name": "a", "n": -128}], [{"n": 1}, {"name": "a", "x": 1}]],
        "map<string, int32>": [[{}, {"b": 1, "": -1, "a": 2}], [{"a": null}, [1]]],
        "map<string, decimal<4,2>?>": [[{"a": null}, {"a": "1.50", "b": null}], [{"a": 100}]],
        "list<struct<id: uuid, doc: json?, at: list<timestamp>, tags: map<string, duration>>>": [
            [[], [{"id": "123e4567-e89b-12d3-a456-426614174000", "doc": {"a": 0.1}, "at": ["9999-12-31T00:00:00Z"], "tags": {"t": "PT1S"}}]],
            [[{"id": 1}]],
        ],
    });
    let Value::Object(table) = table else {
        unreachable!()
    };
    let sample = |(kind, lists): (String, Value)| {
        let [values, misfits] = serde_json::from_value(lists).unwrap();
        Sample {
            kind: kind.leak(),
            values,
            misfits,
        }
    };
    table.into_iter().map(sample).collect()
}
