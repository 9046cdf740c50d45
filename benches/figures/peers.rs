//! The systems that Ferryline is measured beside: stock Lance here, and others through Python.

use std::sync::Arc;
use std::time::Duration;

use ferryline::TableInfo;
use ferryline::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use ferryline::object_store::ObjectStore;
use ferryline::object_store::list::PaginatedListStore;
use futures::TryStreamExt;
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::dataset::mem_wal::{DatasetMemWalExt, ShardWriterConfig, WalTailer};
use lance::dataset::{MergeInsertBuilder, WhenMatched, WriteParams};
use lance::io::{ObjectStoreParams, StorageOptionsAccessor, WrappingObjectStore};
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::drive::{Tally, WINDOW, closed_loop};
use crate::site::{Medium, Site, slow};
use crate::{Outcome, child, rows};

#[derive(Debug)]
struct Slow;

impl WrappingObjectStore for Slow {
    fn wrap(&self, _: &str, store: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
        slow(store)
    }

    fn wrap_paginated(
        &self,
        _: &str,
        _: Arc<dyn PaginatedListStore>,
    ) -> Option<Arc<dyn PaginatedListStore>> {
        None
    }
}

pub fn reader(
    batches: impl Iterator<Item = RecordBatch> + Send + 'static,
) -> impl RecordBatchReader + Send + 'static {
    RecordBatchIterator::new(batches.map(Ok), rows::batch(0..0).schema())
}

fn params(medium: Medium) -> WriteParams {
    let mut store = ObjectStoreParams::default();
    match medium {
        Medium::Injected | Medium::SlowDisk => store.object_store_wrapper = Some(Arc::new(Slow)),
        Medium::S3(_) => {
            let options =
                StorageOptionsAccessor::with_static_options(medium.options().into_iter().collect());
            store.storage_options_accessor = Some(Arc::new(options));
        }
        Medium::Disk => {}
    }
    WriteParams {
        store_params: Some(store),
        ..Default::default()
    }
}

/// A stock write of a new dataset.
pub async fn dataset(
    site: &Site,
    rows: impl RecordBatchReader + Send + 'static,
) -> Outcome<Dataset> {
    let uri = match site.medium {
        // A plain path would let Lance go around the latency.
        Medium::SlowDisk => format!("file-object-store://{}", site.uri),
        Medium::Injected => format!("shared-memory://{:x}/rows", rand::random::<u64>()),
        _ => site.uri.clone(),
    };
    Ok(Dataset::write(rows, &uri, Some(params(site.medium))).await?)
}

/// One of Ferryline's tables in a folder, as stock Lance opens it.
pub async fn open(table: &TableInfo, medium: Medium) -> Outcome<Dataset> {
    let scheme = if matches!(medium, Medium::SlowDisk) {
        "file-object-store://"
    } else {
        ""
    };
    let builder = DatasetBuilder::from_uri(format!("{scheme}{}", table.uri))
        .with_write_params(params(medium));
    Ok(builder.with_version(table.version).load().await?)
}

#[derive(Clone, Copy)]
pub enum Stock {
    Append,
    MergeInsert,
}

/// Each writer has a handle of its own, as separate clients would.
pub async fn stock(site: &Site, how: Stock, writers: usize) -> Outcome<Tally> {
    let mut table = dataset(site, reader(std::iter::empty())).await?;
    let handles: Arc<[_]> = (0..writers).map(|_| Mutex::new(table.clone())).collect();
    let params = params(site.medium);
    let write = move |writer: usize, number| {
        let (handles, row, params) = (
            handles.clone(),
            rows::batch(number..number + 1),
            params.clone(),
        );
        async move {
            let mut table = handles[writer].lock().await;
            match how {
                Stock::Append => {
                    table
                        .append(reader([row].into_iter()), Some(params))
                        .await?
                }
                Stock::MergeInsert => {
                    let mut merge =
                        MergeInsertBuilder::try_new(Arc::new(table.clone()), vec!["id".into()])?;
                    let job = merge.when_matched(WhenMatched::UpdateAll).try_build()?;
                    *table = Arc::unwrap_or_clone(job.execute_batches(vec![row]).await?.0);
                }
            }
            Ok(())
        }
    };
    let tally = closed_loop(writers, WINDOW, write).await?;
    table.checkout_latest().await?;
    let batches: Vec<_> = table.scan().try_into_stream().await?.try_collect().await?;
    tally.check(batches.iter().flat_map(rows::numbers))?;
    Ok(tally)
}

/// One shard, with durable writes and a 1 ms flush.
pub async fn mem_wal(site: &Site, writers: usize) -> Outcome<Tally> {
    let mut table = dataset(site, reader(std::iter::empty())).await?;
    table.initialize_mem_wal().unsharded().execute().await?;
    let config = ShardWriterConfig::default().with_max_wal_flush_interval(Duration::from_millis(1));
    let shard = config.shard_id;
    let writer = Arc::new(table.mem_wal_writer(shard, config).await?);
    let shared = writer.clone();
    let write = move |_, number| {
        let writer = shared.clone();
        async move {
            Ok(writer
                .put(vec![rows::batch(number..number + 1)])
                .await
                .map(drop)?)
        }
    };
    let tally = closed_loop(writers, WINDOW, write).await?;
    Arc::into_inner(writer)
        .ok_or("a writer is still running")?
        .close()
        .await?;
    let log = WalTailer::new(
        table.object_store(None).await?,
        table.branch_location().path,
        shard,
    );
    let positions = log.first_position().await?..log.next_position().await?;
    let entries = futures::future::try_join_all(positions.map(|at| log.read_entry(at))).await?;
    tally.check(
        entries
            .iter()
            .flatten()
            .flat_map(|entry| &entry.batches)
            .flat_map(rows::numbers),
    )?;
    Ok(tally)
}

/// Writes a second, and the writes that failed or starved.
pub async fn python(site: &Site, peer: &str, writers: usize) -> Outcome<(f64, usize)> {
    let python =
        std::env::var("FERRYLINE_TEST_PYTHON").map_err(|_| "it needs Python: run benches/run")?;
    let mut command = Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers.py"));
    command.args([
        peer,
        &site.uri,
        &writers.to_string(),
        &WINDOW.as_secs().to_string(),
    ]);
    child::json_of(command.env_clear().envs(site.medium.variables())).await
}
