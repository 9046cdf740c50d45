//! Stock Lance reads what Ferryline writes. These also pin the facts about Lance that it relies on.

use ferryline::arrow::array::RecordBatch;
use ferryline::{TableInfo, Write};
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use serde_json::{Value, json};

use crate::support::*;
use crate::writes::values::{EVERY_TYPE, extreme_rows};

pub async fn scan(table: &TableInfo) -> RecordBatch {
    let dataset = DatasetBuilder::from_uri(&table.uri).with_version(table.version);
    let dataset = dataset.load().await.unwrap();
    dataset.validate().await.unwrap();
    dataset.scan().try_into_batch().await.unwrap()
}

#[test]
fn a_table_opens_at_its_version_and_not_without_one() {
    run(async {
        let site = Site::folder();
        let handle = site.create_with(EVERY_TYPE).await;
        let table = || handle.table("All");
        assert_eq!(scan(&table().await).await.num_rows(), 0);

        handle
            .write(Write::new().insert("All", extreme_rows()))
            .await;
        handle.write(Write::new().delete("All", [i64::MIN])).await;
        let snapshot = handle.snapshot().await;
        let ours = snapshot
            .get("All", [(1 << 53) + 1, i64::MAX])
            .await
            .unwrap();
        assert_eq!(scan(&table().await).await.columns(), ours.batch().columns());
        assert!(Dataset::open(&table().await.uri).await.is_err());
    });
}

const READ_WITH_PYLANCE: &str = r#"
import json, sys, lance
table = lance.dataset(sys.argv[1], version=int(sys.argv[2])).to_table()
print(json.dumps(table.sort_by("id").to_pylist()))
"#;

on_every_store!(pylance_reads_the_rows_at_the_uri_and_version_that_tables_prints);

async fn pylance_reads_the_rows_at_the_uri_and_version_that_tables_prints(site: Site) {
    let Some(python) = optional("FERRYLINE_TEST_PYTHON", "a Python with pylance") else {
        return;
    };
    let handle = site.create().await;
    for number in 0..20 {
        handle
            .add_people(&[&format!("a{number}"), &format!("b{number}")])
            .await;
    }
    handle
        .write(set_age("a3", 3).delete("Person", ["b4", "b19"]))
        .await;
    handle.store.close().await.unwrap();

    let table = site.cli(&["tables", "--json"]).json()["tables"][0].take();
    let [uri, version] = ["uri", "version"].map(|name| table[name].as_str().unwrap());
    let mut reader = site.command(python);
    reader
        .envs(["AWS", "AZURE", "GOOGLE"].map(|cloud| (format!("{cloud}_ALLOW_HTTP"), "true")))
        .args(["-c", READ_WITH_PYLANCE, uri, version]);
    let theirs: Value = Ran::of(reader.spawn().unwrap()).json();
    let ours = site
        .open()
        .await
        .sql("SELECT * FROM Person ORDER BY id")
        .await;
    assert_eq!((ours.len(), theirs), (38, json!(ours)));
}
