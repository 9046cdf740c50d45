//! Building one segment with Lance's own builders.

mod scratch;

use std::sync::Arc;

use ferryline_protocol::{IndexDef, IndexKind, Metric};
use lance::index::CreateIndexBuilder;
use lance::index::vector::VectorIndexParams;
use lance_index::scalar::{InvertedIndexParams, ScalarIndexParams};
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::{IndexParams, IndexType};
use lance_linalg::distance::DistanceType;
use lance_table::format::IndexFile;
use tokio::sync::oneshot;

use scratch::Scratch;

use crate::error::{Error, Result};
use crate::store::storage::{BlockSums, INDEX_FOLDER, Object};
use crate::tables::format::cause_of;
use crate::tables::table::{Files, Fragment, Segment, Table};

/// Vectors to a partition of an index.
const PARTITION_ROWS: u64 = 2048;
/// Vectors that train each partition's centre, and the rounds that they get.
const TRAINING_SAMPLE: usize = 64;
const TRAINING_ROUNDS: usize = 20;

pub fn distance_type(metric: Metric) -> DistanceType {
    match metric {
        Metric::Cosine => DistanceType::Cosine,
        Metric::Dot => DistanceType::Dot,
        _ => DistanceType::L2,
    }
}

fn params(index: &IndexDef, rows: u64) -> (IndexType, Box<dyn IndexParams>) {
    match index.kind {
        IndexKind::Vector => {
            let ivf = IvfBuildParams {
                sample_rate: TRAINING_SAMPLE,
                max_iters: TRAINING_ROUNDS,
                ..IvfBuildParams::new((rows / PARTITION_ROWS).max(1) as usize)
            };
            let distance = distance_type(index.metric.unwrap_or_default());
            (
                IndexType::Vector,
                Box::new(VectorIndexParams::with_ivf_sq_params(
                    distance,
                    ivf,
                    Default::default(),
                )),
            )
        }
        // Stemming and stop words would suit English alone.
        IndexKind::Fts => (
            IndexType::Inverted,
            Box::new(
                InvertedIndexParams::default()
                    .stem(false)
                    .remove_stop_words(false)
                    .num_workers(1),
            ),
        ),
        _ => (IndexType::BTree, Box::new(ScalarIndexParams::default())),
    }
}

/// A segment over the live rows of `inputs`, and its files, which are not stored yet. `None` if
/// they have too few usable vectors to train on.
pub async fn build(
    files: &Files,
    table: &Arc<Table>,
    index: &IndexDef,
    inputs: &[Arc<Fragment>],
) -> Result<Option<(Segment, Vec<Object>)>> {
    let (store, id) = (&files.store, table.pin.table);
    let is_input = |listed| inputs.iter().any(|input| u64::from(input.id) == listed);
    let view = table
        .view(files)
        .await?
        .narrowed(store, id, is_input)
        .await?;
    let scratch = Scratch::new(files.reader().with(&view.objects));
    let mut dataset = view.open(store, id, scratch.clone()).await?;
    let (kind, params) = params(
        index,
        inputs
            .iter()
            .map(|fragment| u64::from(fragment.live_rows))
            .sum(),
    );
    let mut builder = CreateIndexBuilder::new(&mut dataset, &[&index.column], kind, &*params)
        .name(index.name())
        .train(!inputs.is_empty());
    let mut segment: Segment = match builder.execute_uncommitted().await {
        Ok(segment) => segment,
        Err(lance_core::Error::Unprocessable { .. }) if index.kind == IndexKind::Vector => {
            return Ok(None);
        }
        Err(fault) => {
            return Err(scratch
                .reader
                .failure_behind(&fault)
                .unwrap_or_else(|| unbuildable(index, &fault)));
        }
    };
    // Lance orders segments by this number, and the version that it was built from is random.
    segment.dataset_version = table.next_fragment.saturating_sub(1).into();
    let folder = format!(
        "{}/{INDEX_FOLDER}/{}/",
        table.layout.shape.folder, segment.uuid
    );
    let mut objects = scratch.objects().await.map_err(Error::internal)?;
    objects.retain(|object| object.path.as_ref().starts_with(&folder));
    let listed = |object: &Object| IndexFile {
        path: object.path.as_ref()[folder.len()..].to_owned(),
        size_bytes: object.bytes.len() as u64,
    };
    segment.files = Some(objects.iter().map(listed).collect());
    let sums: Vec<_> = objects.iter().filter_map(BlockSums::encode).collect();
    Ok(Some((segment, [objects, sums].concat())))
}

fn unbuildable(index: &IndexDef, fault: &lance_core::Error) -> Error {
    Error::invalid(format!(
        "Lance cannot index column {}: {}",
        index.column,
        cause_of(fault)
    ))
    .with_hint("look for extreme values, whose distances overflow; a search needs no index")
}

/// Runs work on threads of its own. Lance computes for long stretches inside its futures, which
/// would hold commits up on the store's threads. Dropping this future stops the work.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    const NAME: &str = "ferryline-index";
    let (mut sender, ended) = oneshot::channel();
    let run = move || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder
            .worker_threads(1)
            .thread_name(NAME)
            .enable_all()
            .build()
            .ok()?;
        let result = runtime.block_on(async {
            tokio::select! {
                () = sender.closed() => None,
                result = work => Some(result),
            }
        });
        runtime.shutdown_background();
        sender.send(result?).ok()
    };
    let started = std::thread::Builder::new()
        .name(NAME.to_owned())
        .stack_size(16 << 20)
        .spawn(run);
    started.map_err(|fault| Error::unavailable(format!("cannot start a thread: {fault}")))?;
    ended
        .await
        .map_err(|_| Error::internal("the index build stopped"))?
}
