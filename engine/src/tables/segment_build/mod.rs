//! Building one segment with Lance's own builders.

mod scratch;
mod text;
mod vectors;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use ferryline_protocol::{IndexDef, IndexKind};
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use lance::index::CreateIndexBuilder;
use lance_index::scalar::ScalarIndexParams;
use lance_index::{IndexParams, IndexType};
use lance_table::format::IndexFile;
use tokio::sync::oneshot;
use uuid::Uuid;

use scratch::Scratch;
pub use vectors::{EXTREME, EXTREME_ROWS, floats};

use crate::error::{Error, Result};
use crate::resources::virtual_time::{is_virtual, joined};
use crate::store::storage::{BlockSums, Object};
use crate::tables::format::cause_of;
use crate::tables::table::{Files, Fragment, Segment, Table, View, live_rows, segment_folder};

/// What Lance's indexes call a row.
pub fn row_id(fragment: u32, offset: u32) -> u64 {
    u64::from(fragment) << u32::BITS | u64::from(offset)
}

/// A row's fragment id and offset.
pub fn place_of(row_id: u64) -> (u32, u32) {
    ((row_id >> u32::BITS) as u32, row_id as u32)
}

struct Build<'a> {
    files: &'a Files,
    table: &'a Table,
    column: usize,
    inputs: &'a [Arc<Fragment>],
    uuid: Uuid,
    scratch: Arc<Scratch>,
}

/// A segment over the live rows of `inputs`, and its files, which are not stored yet. `None` if
/// they have no usable vector.
pub async fn build(
    files: &Files,
    table: &Arc<Table>,
    index: &IndexDef,
    inputs: &[Arc<Fragment>],
) -> Result<Option<(Segment, Vec<Object>)>> {
    let random = || u128::from(files.store.random.next());
    let uuid = uuid::Builder::from_random_bytes((random() << u64::BITS | random()).to_le_bytes())
        .into_uuid();
    let files = match is_virtual() {
        true => read_ahead(files, table, inputs).await?,
        false => files.clone(),
    };
    let (table, index, inputs) = (table.clone(), index.clone(), inputs.to_vec());
    on_own_thread(async move { build_here(&files, &table, &index, &inputs, uuid).await }.boxed())
        .await
}

/// A virtual clock stands still during the build. It can therefore make no request, and must not wait
/// for another task to fill a cache.
async fn read_ahead(files: &Files, table: &Table, inputs: &[Arc<Fragment>]) -> Result<Files> {
    let mut objects = files.carried().to_vec();
    for input in inputs {
        input.deletions(files).await?;
        for path in input
            .file
            .paths(&table.layout.shape)
            .chain(input.deletions_path().cloned())
            .filter(|_| !input.file.is_inline())
        {
            let bytes = files
                .store
                .storage
                .get(&path)
                .await?
                .ok_or_else(|| Error::missing(&path))?;
            objects.push(Object { path, bytes });
        }
    }
    Ok(Files::new(files.store.with_empty_caches()?, objects.into()))
}

async fn build_here(
    files: &Files,
    table: &Table,
    index: &IndexDef,
    inputs: &[Arc<Fragment>],
    uuid: Uuid,
) -> Result<Option<(Segment, Vec<Object>)>> {
    let (scratch, column) = (
        Scratch::new(files.reader()),
        table.layout.def.def.position(&index.column)?,
    );
    let build = Build {
        files,
        table,
        column,
        inputs,
        uuid,
        scratch,
    };
    let (segment, extreme) = match index.kind {
        IndexKind::Fts => (build.text(index).await?, Vec::new()),
        IndexKind::Vector => {
            let survey = build.survey(index.metric.unwrap_or_default()).await?;
            let DataType::FixedSizeList(item, _) =
                table.layout.shape.arrow.field(column).data_type()
            else {
                return Ok(None);
            };
            let Some(params) = survey.params(item.data_type())? else {
                return Ok(None);
            };
            (
                build
                    .by_lance(index, IndexType::Vector, &params, &survey.extreme)
                    .await?,
                survey.extreme,
            )
        }
        _ => (
            build
                .by_lance(index, IndexType::BTree, &ScalarIndexParams::default(), &[])
                .await?,
            Vec::new(),
        ),
    };
    build.with_files(segment, &extreme).await.map(Some)
}

impl Build<'_> {
    /// The column's live values in batches, each with its fragment's id and its rows' offsets.
    fn values(&self) -> BoxStream<'_, Result<(u32, Vec<u32>, ArrayRef)>> {
        let of_input = async |input: &Arc<Fragment>| {
            let (id, columns, mut start) = (input.id, [self.column], 0);
            let (batches, dead) = futures::try_join!(
                self.files
                    .columns(&self.table.layout, &input.file, &columns),
                input.deletions(self.files)
            )?;
            let dead = dead.clone();
            Ok::<_, Error>(batches.map(move |batch| {
                let (batch, first) = (batch?, start);
                start += batch.num_rows() as u32;
                Ok((
                    id,
                    (first..start)
                        .filter(|offset| !dead.contains(*offset))
                        .collect(),
                    live_rows(&batch, first, &dead)?.column(0).clone(),
                ))
            }))
        };
        stream::iter(Vec::from_iter(self.inputs.iter().map(of_input)))
            .buffered(4)
            .try_flatten()
            .boxed()
    }

    /// The rows that are `left_out` look deleted to Lance.
    async fn by_lance(
        &self,
        index: &IndexDef,
        kind: IndexType,
        params: &dyn IndexParams,
        left_out: &[u64],
    ) -> Result<Segment> {
        let shown = |input: &Arc<Fragment>| {
            let own = left_out
                .iter()
                .map(|id| place_of(*id))
                .filter(|(fragment, _)| *fragment == input.id);
            input
                .without(&own.map(|(_, offset)| offset).collect())
                .map_or_else(|| input.clone(), Arc::new)
        };
        let view = View::of_fragments(
            self.table,
            self.files,
            self.inputs.iter().map(shown).collect(),
        )
        .await?;
        self.scratch.hold(&view.objects);
        let mut dataset = view
            .open(&self.files.store, index.table, self.scratch.clone())
            .await?;
        let mut builder = CreateIndexBuilder::new(&mut dataset, &[&index.column], kind, params)
            .name(index.name())
            .index_uuid(self.uuid);
        builder
            .execute_uncommitted()
            .await
            .map_err(|fault| self.failed(index, &fault))
    }

    async fn with_files(
        &self,
        mut segment: Segment,
        extreme: &[u64],
    ) -> Result<(Segment, Vec<Object>)> {
        // Lance orders segments by this number, and the version that it was built from is random.
        segment.dataset_version = self.table.next_fragment.saturating_sub(1).into();
        let folder = segment_folder(&self.table.layout.shape, segment.uuid);
        let mut objects = self.scratch.objects().await.map_err(Error::internal)?;
        objects.retain(|object| object.path.prefix_matches(&folder));
        objects.extend((!extreme.is_empty()).then(|| Object {
            path: folder.clone().join(EXTREME_ROWS),
            bytes: extreme.iter().flat_map(|id| id.to_le_bytes()).collect(),
        }));
        let listed = |object: &Object| IndexFile {
            path: object.path.as_ref()[folder.as_ref().len() + 1..].to_owned(),
            size_bytes: object.bytes.len() as u64,
        };
        segment.files = Some(objects.iter().map(listed).collect());
        let sums: Vec<_> = objects.iter().filter_map(BlockSums::encode).collect();
        Ok((segment, [objects, sums].concat()))
    }

    fn failed(&self, index: &IndexDef, fault: &lance_core::Error) -> Error {
        self.scratch
            .reader()
            .failure_behind(fault)
            .unwrap_or_else(|| {
                Error::invalid(format!(
                    "Lance cannot index column {}: {}",
                    index.column,
                    cause_of(fault)
                ))
                .with_hint("a search needs no index")
            })
    }
}

/// Runs work on threads of its own. Lance computes for long stretches inside its futures, which
/// would hold commits up on the store's threads. Dropping this future stops the work.
async fn on_own_thread<T: Send + 'static>(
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
    let ended = match is_virtual() {
        true => joined(tokio::task::spawn_blocking(|| ended.blocking_recv())).await?,
        false => ended.await,
    };
    ended.map_err(|_| Error::internal("the index build stopped"))?
}
