//! What programs count on of the public types.

use std::fmt::Debug;

use ferryline::*;

use crate::support::*;

// These hold or fail when the tests are compiled.
const _: fn() = || {
    fn handle<T: Clone + Send + Sync + Debug + 'static>() {}
    fn builder<T: Send + Debug + 'static>() {}
    handle::<(Store, Branch, Snapshot, Write, Error, Settings, Schema)>();
    builder::<(
        ApplySchema,
        Changes,
        Cleanup,
        DeleteBranch,
        DeleteTag,
        Diff,
        Export,
        Load,
    )>();
    builder::<(
        Log,
        Merge,
        Pass<Usage>,
        Restore,
        StoreBuilder,
        TransactionBuilder<()>,
    )>();
};

#[test]
fn a_builder_does_not_print_its_credentials() {
    let builder = Store::builder("s3://bucket").storage_option("AWS_SECRET_ACCESS_KEY", "hunter2");
    assert!(!format!("{builder:?}").contains("hunter2"));
}

#[test]
fn a_scanner_reads_its_own_commit_from_the_tail_and_writes_nothing() {
    run(async {
        let site = Site::memory();
        let main = site.create().await;
        main.add_people(&["ada", "bo"]).await;
        main.write(delete("ada").insert("Person", people(["cy"])))
            .await;
        let other = site.open().await;
        let snapshot = other.snapshot().await;
        let mut scanner = snapshot.scanner("Person").await.unwrap();
        let rows = scanner
            .project(&["id"])
            .unwrap()
            .try_into_batch()
            .await
            .unwrap();
        assert_eq!(
            **rows.column(0),
            arrow::array::StringArray::from(vec!["bo", "cy"])
        );
        assert!(!other.tap.take().iter().any(puts));
        assert_eq!(
            code(&snapshot.scanner("Nobody").await),
            Some(ErrorCode::NotFound)
        );
    });
}
