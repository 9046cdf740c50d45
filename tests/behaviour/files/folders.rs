//! Several files, a folder or a prefix as one load, and files that only some programs write.

use ferryline::object_store::ObjectStoreExt;
use serde_json::{Value, json};

use crate::support::*;

const PARTS: [(&str, &str); 6] = [
    (
        "sales/year=2024/city=S%C3%A3o%20Paulo/part-0.csv",
        "id,n\n1,10\n2,20\n",
    ),
    (
        "sales/year=2025/city=__HIVE_DEFAULT_PARTITION__/part-0.jsonl",
        "{\"id\": 3, \"n\": 30}\n",
    ),
    ("sales/_SUCCESS", ""),
    ("sales/.part-0.csv.crc", "junk"),
    ("sales/_temporary/0/part-9.csv", "id,n\n9,9\n"),
    ("more.csv", "id,n,year,city\n4,40,2026,Oslo\n"),
];

fn lay_out(site: &Site) -> [String; 2] {
    for (name, text) in PARTS {
        std::fs::create_dir_all(site.scratch(name).parent().unwrap()).unwrap();
        site.file(name, text);
    }
    ["sales", "more.csv"].map(|name| site.scratch(name).display().to_string())
}

/// Loads with the schema that `infer` prints, and returns the rows.
fn through_infer(site: &Site, arguments: &[&str]) -> Value {
    let schema = site.cli(&[&["schema", "infer", "--type", "T"], arguments].concat());
    site.cli_with_input(&["init", "--schema", "-"], schema.text())
        .text();
    site.cli(&[&["load", "T"], arguments].concat()).text();
    site.cli(&["sql", "SELECT * FROM T ORDER BY 1", "--json"])
        .json()["rows"]
        .take()
}

fn sales() -> Value {
    json!([
        {"id": 1, "n": 10, "year": 2024, "city": "São Paulo"},
        {"id": 2, "n": 20, "year": 2024, "city": "São Paulo"},
        {"id": 3, "n": 30, "year": 2025, "city": null},
        {"id": 4, "n": 40, "year": 2026, "city": "Oslo"},
    ])
}

#[test]
fn files_and_folders_are_one_commit_with_their_partition_columns() {
    let site = Site::folder();
    let [folder, file] = lay_out(&site);
    assert_eq!(through_infer(&site, &[&folder, &file]), sales());
    assert_eq!(
        site.cli(&["log", "--json"]).json()["commits"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let filtered = site
        .cli(&[
            "load",
            "T",
            &folder,
            "--mode",
            "overwrite",
            "--where",
            "year = 2025",
            "--json",
        ])
        .json();
    assert_eq!([&filtered["updated"], &filtered["deleted"]], [1, 3]);

    let bad = site.file("sales/year=2025/part-1.csv", "id,n\n5,5\n3,3\n");
    let (_, error) = site
        .cli(&["load", "T", &folder, "--mode", "overwrite", "--json"])
        .error();
    assert_eq!(
        [&error["file"], &error["line"]],
        [&json!(bad), &json!(3)],
        "{error}"
    );
    std::fs::create_dir(site.scratch("sales/_delta_log")).unwrap();
    site.file("sales/_delta_log/0.json", "{}");
    assert!(site.cli(&["load", "T", &folder]).stderr.contains("Delta"));
}

#[test]
fn a_prefix_and_an_object_load_on_s3() {
    let Some(site) = Site::s3() else { return };
    let bucket = site.another();
    run(async {
        bucket.create().await;
        let raw = bucket.raw().await;
        for (name, text) in PARTS {
            let path = ferryline::object_store::path::Path::parse(name).unwrap();
            raw.put(&path, text.into()).await.unwrap();
        }
    });
    let [folder, file] = ["sales/", "more.csv"].map(|name| format!("{}/{name}", bucket.uri));
    assert_eq!(through_infer(&site, &[&folder, &file]), sales());
}

#[test]
fn whatever_infer_prints_its_file_loads_into() {
    for (name, text, options, expected) in [
        (
            "index.csv",
            ",a\n0,x\n1,y\n",
            &[][..],
            json!([{"column1": 0, "a": "x"}, {"column1": 1, "a": "y"}]),
        ),
        (
            "repeats.csv",
            "id,a\n1,x\n1,y\n",
            &[],
            json!([{"id": 1, "a": "x"}, {"id": 1, "a": "y"}]),
        ),
        (
            "gaps.csv",
            "id,a\n1.5,x\n,y\n",
            &[],
            json!([{"id": 1.5, "a": "x"}, {"id": null, "a": "y"}]),
        ),
        (
            "names.csv",
            "id,a b,a_b,ab,A,a,a,null,%,_score\n1,2,3,4,5,6,7,8,9,10\n",
            &[],
            json!([{"id": 1, "a_b_": 2, "a_b": 3, "ab": 4, "A": 5, "a_": 6, "column7": 7, "null_": 8, "_": 9, "score": 10}]),
        ),
        (
            "chosen.csv",
            "No,junk,a\n1,?,x\n",
            &["--rename", "No=id", "--rename", "junk=_"],
            json!([{"id": 1, "a": "x"}]),
        ),
        (
            "us.jsonl",
            "{\"id\": 1, \"on\": \"01/02/2015\"}\n{\"id\": 2, \"on\": \"12/31/2015\"}\n{\"id\": 3, \"on\": \"01/03/2015\"}\n",
            &[],
            json!([{"id": 1, "on": "2015-01-02"}, {"id": 2, "on": "2015-12-31"}, {"id": 3, "on": "2015-01-03"}]),
        ),
        (
            "python.json",
            r#"[{"id": 1, "x": NaN, "s": NaN}, {"id": 2, "x": -Infinity, "s": "NaN"}, {"id": 3, "x": 0.5, "s": "]}"}]"#,
            &[],
            json!([{"id": 1, "x": "NaN", "s": null}, {"id": 2, "x": "-Infinity", "s": "NaN"}, {"id": 3, "x": 0.5, "s": "]}"}]),
        ),
        (
            "frame.json",
            r#"{"id":{"0":1,"1":2},"a":{"0":"x","1":null}}"#,
            &[],
            json!([{"id": 1, "a": "x"}, {"id": 2, "a": null}]),
        ),
        (
            "mixed.jsonl",
            "{\"id\": 1, \"v\": {\"a\": 1}, \"m\": 0.10000000000000000001}\n{\"id\": 2, \"v\": 2, \"m\": 12}\n",
            &[],
            json!([{"id": 1, "v": {"a": 1}, "m": "0.10000000000000000001"}, {"id": 2, "v": 2, "m": "12.00000000000000000000"}]),
        ),
        (
            "spark.csv",
            "id,a\n1,\"say \\\"hi\\\", C:\\dir\\\\\"\n",
            &["--backslash-quotes"],
            json!([{"id": 1, "a": "say \"hi\", C:\\dir\\"}]),
        ),
    ] {
        let site = Site::folder();
        let mut rows = through_infer(&site, &[&[&*site.file(name, text)], options].concat());
        if name == "index.csv" {
            rows.as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|row| drop(row.as_object_mut().unwrap().remove("id")));
        }
        let sorted = |rows: &Value| {
            std::collections::BTreeSet::from_iter(rows.as_array().unwrap().iter().map(|row| {
                let mut row = row.clone();
                row.sort_all_objects();
                row.to_string()
            }))
        };
        assert_eq!(sorted(&rows), sorted(&expected), "{name}");
    }
}

#[test]
fn sparks_quotes_are_named_with_their_option() {
    let site = Site::folder();
    let refused = site.cli(&[
        "schema",
        "infer",
        &site.file("spark.csv", "id,a\n1,\"say \\\"hi\\\"\"\n"),
    ]);
    assert!(
        refused.stderr.contains("Spark") && refused.stderr.contains("--backslash-quotes"),
        "{}",
        refused.stderr
    );
}

#[test]
fn a_spreadsheets_spellings_load_into_the_newer_types() {
    let site = Site::folder();
    let columns = "id = 'uint16', price = 'decimal<9,2>', at = 'time', took = 'duration', seen = 'datetime', u = 'uuid'";
    site.cli_with_input(
        &["init", "--schema", "-"],
        &format!("node.T = {{ key = ['id'], columns = {{ {columns} }} }}"),
    )
    .text();
    let text = "\u{feff}ID;Price;At;Took;Seen;U\r\n1.000;1.234,5;1:05 PM;36:00:00;31.12.2024 13:05;{123E4567-E89B-12D3-A456-426614174000}\r\n;;;;;\r\n";
    site.cli(&["load", "T", &site.file("sheet.csv", text)])
        .text();
    let row = json!({"id": 1000, "price": "1234.50", "at": "13:05:00", "took": "PT129600S", "seen": "2024-12-31T13:05:00", "u": "123e4567-e89b-12d3-a456-426614174000"});
    assert_eq!(
        site.cli(&["get", "T", "1000", "--json"]).json()["rows"],
        json!([row])
    );
}
