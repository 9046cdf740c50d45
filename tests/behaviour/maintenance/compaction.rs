//! Background compaction beside live writers.

use std::collections::BTreeMap;

use ferryline::Write;
use futures::future::join_all;
use serde_json::json;

use crate::support::*;

on_disk_and_s3!(c1_rows_changed_while_their_fragments_are_compacted_stay_changed);

/// Makes the 16 fragments that start a compaction, and holds the PUT of its output.
async fn hold_a_compaction(handle: &Handle, ages: &mut BTreeMap<String, i64>) -> Gate {
    let mut output = handle
        .tap
        .hold(When::Before, nth(|put| put == 16, data_puts));
    for fragment in 0..16 {
        let ids = (0..4).map(|row| format!("{fragment}-{row}"));
        ages.extend(ids.clone().map(|id| (id, 0)));
        let rows: Vec<_> = ids.map(|id| json!({"id": id, "age": 0})).collect();
        let mut write = Write::new().insert("Person", rows);
        if fragment == 8 {
            // Rows that are dead before the compaction reads them shift the others' offsets.
            write = write.delete("Person", ["1-0", "2-1"]);
            ages.retain(|id, _| id != "1-0" && id != "2-1");
        }
        handle.write(write).await;
    }
    output.reached(1).await;
    output
}

async fn assert_ages(handle: &Handle, ages: &BTreeMap<String, i64>) {
    let expected: Vec<_> = ages
        .iter()
        .map(|(id, age)| json!({"id": id, "age": age}))
        .collect();
    assert_eq!(
        handle.sql("SELECT id, age FROM Person ORDER BY id").await,
        expected
    );
    for (id, age) in ages {
        assert_eq!(handle.age(id).await, Some(*age));
    }
}

async fn c1_rows_changed_while_their_fragments_are_compacted_stay_changed(site: Site) {
    let site = site.with(a_file_a_commit);
    let (handle, mut ages) = (site.create().await, BTreeMap::new());
    let compaction = hold_a_compaction(&handle, &mut ages).await;
    // The last four are a whole fragment, which leaves the table.
    for id in ["0-0", "1-2", "15-3", "5-0", "5-1", "5-2", "5-3"] {
        handle.write(delete(id)).await;
        ages.remove(id);
    }
    for id in ["1-3", "2-2", "1-0"] {
        handle.write(set_age(id, 7)).await;
        ages.insert(id.to_owned(), 7);
    }
    let head = handle.snapshot().await;
    compaction.open();
    handle.store.close().await.unwrap();

    let reopened = site.open().await;
    assert_eq!(reopened.fragments("Person").await, 1 + 3);
    assert_ages(&reopened, &ages).await;
    assert_eq!(reopened.head().await, head.commit());
    assert_eq!(reopened.batch_sizes().await.len(), 16 + 7 + 3);
}

#[test]
fn a_compaction_invalidates_no_write() {
    run(async {
        let site = Site::memory()
            .with(a_file_a_commit)
            .with(|settings| settings.horizon = 0);
        let (handle, mut ages) = (site.create().await, BTreeMap::new());
        let compaction = hold_a_compaction(&handle, &mut ages).await;
        let mut landing = handle.tap.hold(When::Before, commits);
        compaction.open();
        landing.reached(1).await;
        let mut write = handle.queue(insert("new").delete("Person", ["3-3"])).await;
        landing.open();
        assert_eq!(counts(&(&mut write).await.unwrap()), (1, 0, 1));
        assert_eq!(write.entries(), 1);
        assert_eq!(handle.fragments("Person").await, 2);
        assert_eq!(handle.ids().await.len(), ages.len());
    });
}

#[test]
fn two_processes_that_compact_the_same_fragments_keep_each_row_once() {
    run(async {
        let site = Site::memory().with(a_file_a_commit);
        let (slow, mut ages) = (site.create().await, BTreeMap::new());
        let compaction = hold_a_compaction(&slow, &mut ages).await;
        let quick = site.open().await;
        quick.write(set_age("4-4", 4)).await;
        ages.insert("4-4".to_owned(), 4);
        quick.store.close().await.unwrap();
        assert_eq!(slow.fragments("Person").await, 1);

        compaction.open();
        slow.store.close().await.unwrap();
        assert_ages(&site.open().await, &ages).await;
    });
}

#[test]
fn a_compaction_that_fails_fails_no_write() {
    run(async {
        let site = Site::memory().with(a_file_a_commit);
        let (handle, mut ages) = (site.create().await, BTreeMap::new());
        let compaction = hold_a_compaction(&handle, &mut ages).await;
        let output = handle.tap.take().into_iter().rfind(data_puts).unwrap();
        let mut broken = (handle.tap).fail(When::Before, Fault::TimeOut, move |r: &Request| {
            *r == output
        });
        compaction.open();
        broken.reached(1).await;
        handle.write(set_age("0-0", 1)).await;
        ages.insert("0-0".to_owned(), 1);
        assert_ages(&site.open().await, &ages).await;
    });
}

#[test]
fn sustained_single_row_writes_keep_the_fragment_count_low() {
    run(async {
        let site = Site::memory().with(|settings| settings.max_batch_writes = 1);
        let handle = site.create().await;
        let padding = "x".repeat(200);
        let writer = async |writer: usize| {
            for number in 0..250 {
                let id = format!("{writer}-{number}");
                let row = json!({"id": id, "email": format!("{id}{padding}")});
                handle.write(Write::new().insert("Person", row)).await;
                let fragments = handle.fragments("Person").await;
                assert!(fragments < 128, "{fragments}");
            }
        };
        join_all((0..4).map(writer)).await;
        assert_eq!(site.open().await.ids().await.len(), 1000);
    });
}

#[test]
fn processes_that_each_write_once_compact_too() {
    run(async {
        let site = Site::memory();
        site.create().await;
        for number in 0..40 {
            let handle = site.open().await;
            handle.write(insert(number.to_string())).await;
            handle.store.close().await.unwrap();
        }
        let reopened = site.open().await;
        assert!(reopened.fragments("Person").await < 16);
        assert_eq!(reopened.ids().await.len(), 40);
    });
}

#[test]
fn text_that_compresses_well_is_still_compressed_after_a_compaction() {
    run(async {
        let site = Site::memory().with(a_file_a_commit);
        let handle = site.create().await;
        for commit in 0..16 {
            // Together these files are small, and their rows are not.
            let note = |row| json!({"text": format!("{commit} {row} {}", "ferries ".repeat(300))});
            let notes = Vec::from_iter((0..100).map(note));
            handle.write(Write::new().insert("Note", notes)).await;
        }
        handle.store.close().await.unwrap();
        assert_eq!(site.open().await.fragments("Note").await, 1);
        let largest = site.objects("tables").await.into_values().max().unwrap();
        assert!(largest < 1 << 20, "{largest} of 3,840,000 bytes");
    });
}
