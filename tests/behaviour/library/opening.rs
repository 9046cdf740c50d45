//! Creating and opening stores, and refusing places that cannot be one.

use std::sync::Arc;

use async_trait::async_trait;
use ferryline::object_store::memory::InMemory;
use ferryline::object_store::path::Path;
use ferryline::object_store::{self as os, ObjectStore};
use ferryline::{ErrorCode, Schema, Store};
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::support::*;

fn schema() -> Schema {
    Schema::from_toml(GRAPH).unwrap()
}

on_disk_and_s3!(of_two_racing_creations_one_wins);

async fn of_two_racing_creations_one_wins(site: Site) {
    assert_eq!(
        code(&site.builder().open().await),
        Some(ErrorCode::NotFound)
    );
    let tap = Arc::new(Tap::default());
    let mut gate = tap.hold(When::Before, commits);
    let slow = site
        .builder()
        .wrap(|store| ferryline::sim::store::intercept(store, tap));
    let slow = tokio::spawn(slow.create(schema()));
    gate.reached(1).await;
    site.create().await.add_people(&["ada"]).await;
    gate.open();

    assert_eq!(code(&slow.await.unwrap()), Some(ErrorCode::AlreadyExists));
    assert_eq!(
        code(&site.builder().create(schema()).await),
        Some(ErrorCode::AlreadyExists)
    );
    assert_eq!(site.open().await.ids().await, ["ada"]);
}

#[test]
fn a_folder_that_is_not_a_store_is_left_as_it_is() {
    run(async {
        let site = Site::folder();
        assert_eq!(
            code(&site.builder().open().await),
            Some(ErrorCode::NotFound)
        );
        assert!(!site.scratch("store").exists());

        std::fs::create_dir(&site.uri).unwrap();
        let letter = site.file("store/letter.txt", "dear all");
        let error = site.builder().open().await.unwrap_err();
        assert!(
            error.message().contains("is not a Ferryline store"),
            "{error}"
        );
        let error = site.builder().create(schema()).await.unwrap_err();
        assert!(error.message().contains("letter.txt"), "{error}");
        assert_eq!(site.files(), [site.scratch("store/letter.txt")]);
        assert_eq!(code(&Store::open(letter).await), Some(ErrorCode::Invalid));
    });
}

#[test]
fn a_malformed_location_is_refused_without_repeating_a_password() {
    run(async {
        for location in [
            "",
            "ftp://127.0.0.1/x",
            "s3://",
            "s3://me:hunter2@bucket/x",
            "file://a/b",
        ] {
            let error = Store::open(location).await.unwrap_err();
            assert_eq!(error.code(), ErrorCode::Invalid, "{location}");
            assert!(!error.to_string().contains("hunter2"));
        }
    });
}

#[test]
fn a_store_opens_after_being_moved_to_an_awkward_path() {
    run(async {
        let mut site = Site::folder();
        site.create().await.add_people(&["ada"]).await;
        let moved = site.scratch("ünï code #1 100%");
        std::fs::rename(&site.uri, &moved).unwrap();
        site.uri = moved.display().to_string();
        let handle = site.open().await;
        handle.add_people(&["bo"]).await;
        assert_eq!(site.open().await.ids().await, ["ada", "bo"]);
    });
}

#[test]
fn a_newer_format_is_refused() {
    run(async {
        let site = Site::folder();
        site.create().await;
        let registry = site.scratch("store/_refs/18446744073709551613.json");
        std::fs::write(registry, r#"{"format": 3, "laid out": "differently"}"#).unwrap();
        let error = site.builder().open().await.unwrap_err();
        assert_eq!(error.code(), ErrorCode::Unsupported);
        assert!(error.message().contains("format 3"), "{error}");
    });
}

#[test]
fn an_unknown_branch_is_not_found() {
    run(async {
        let branch = Site::memory().create().await.store.branch("mian");
        let error = branch.write(insert("ada")).await.unwrap_err();
        assert_eq!(
            (error.code(), error.hint()),
            (ErrorCode::NotFound, "did you mean main?")
        );
        assert_eq!(code(&branch.snapshot().await), Some(ErrorCode::NotFound));
    });
}

#[test]
fn a_store_that_ignores_create_if_absent_is_never_written() {
    run(async {
        let site = Site::memory();
        let memory = site.memory.clone().unwrap();
        let careless = || {
            site.builder()
                .object_store(Arc::new(Careless(memory.clone())))
        };
        assert_eq!(
            code(&careless().create(schema()).await),
            Some(ErrorCode::Unsupported)
        );
        assert_eq!(memory.list(None).count().await, 0);

        site.create().await;
        let objects = memory.list(None).count().await;
        let main = careless().open().await.unwrap().branch("main");
        assert_eq!(
            code(&main.write(insert("ada")).await),
            Some(ErrorCode::Unsupported)
        );
        assert_eq!(memory.list(None).count().await, objects);
        main.snapshot().await.unwrap();
    });
}

#[test]
fn the_newest_version_is_found_whatever_a_listing_shows() {
    run(async {
        let site = Site::memory();
        let writer = site.create().await;
        let careless = Arc::new(Careless(site.memory.clone().unwrap()));
        for age in 0..20 {
            let head = writer.write(set_age("ada", age)).await.commit;
            let store = site.builder().object_store(careless.clone()).open().await;
            assert_eq!(
                store.unwrap().snapshot("main").await.unwrap().commit(),
                head
            );
        }
    });
}

/// Accepts the condition on a PUT and ignores it, and lists only the oldest version.
#[derive(Debug)]
struct Careless(Arc<InMemory>);

impl std::fmt::Display for Careless {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("careless")
    }
}

#[async_trait]
impl ObjectStore for Careless {
    async fn put_opts(
        &self,
        path: &Path,
        body: os::PutPayload,
        _: os::PutOptions,
    ) -> os::Result<os::PutResult> {
        self.0.put_opts(path, body, Default::default()).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: os::PutMultipartOptions,
    ) -> os::Result<Box<dyn os::MultipartUpload>> {
        self.0.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: os::GetOptions) -> os::Result<os::GetResult> {
        self.0.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, os::Result<Path>>,
    ) -> BoxStream<'static, os::Result<Path>> {
        self.0.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, os::Result<os::ObjectMeta>> {
        let is_oldest = |object: &os::ObjectMeta| object.location.as_ref().contains("551614.");
        let listed = self.0.list(prefix);
        (listed.filter(move |object| std::future::ready(object.as_ref().is_ok_and(is_oldest))))
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> os::Result<os::ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: os::CopyOptions) -> os::Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}
