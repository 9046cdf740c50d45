//! A table or a result as a file, streamed a piece at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use ferryline_formats::ExportOptions;
use ferryline_formats::values::{BATCH_BYTES, batch_bytes, declared_columns};
use ferryline_formats::write::Encoder;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};

use crate::error::{Error, PublicError, Result};
use crate::resources::memory::{Held, Pool};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::tables::layout::Layout;
use crate::tables::table::{Files, Fragment, live_rows};

/// How much is encoded at a time. Between two pieces other reads get their turn, and this one can end.
pub const PIECE_BYTES: usize = 256 << 10;

/// The bytes of an exported file, in pieces. After an error the file is incomplete.
#[must_use = "read the stream"]
pub struct Export {
    pieces: BoxStream<'static, Result<Bytes, PublicError>>,
    _held: Option<Box<dyn Send>>,
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Export").finish_non_exhaustive()
    }
}

impl Export {
    /// Each piece is made only when it is asked for.
    pub(super) fn on_read_threads(
        engine: Arc<Engine>,
        pieces: BoxStream<'static, Result<Bytes>>,
    ) -> Self {
        let pieces = stream::try_unfold((engine, pieces), |(engine, mut pieces)| async move {
            let next = async move { Ok::<_, Error>((pieces.try_next().await?, pieces)) };
            let (piece, pieces) = engine.runtimes.read(next).await?;
            Ok(piece.map(|piece| (piece, (engine, pieces))))
        });
        Self {
            pieces: pieces.map_err(Error::into_public).fuse().boxed(),
            _held: None,
        }
    }
}

/// Keeps `handle` alive for as long as the stream.
pub fn export_holding(export: Export, handle: impl Send + 'static) -> Export {
    let _held = Some(Box::new((export._held, handle)) as _);
    Export { _held, ..export }
}

impl Stream for Export {
    type Item = Result<Bytes, PublicError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.pieces.poll_next_unpin(context)
    }
}

/// Every row of a type, in no particular order. It holds one data file in memory at a time.
pub async fn export_table(
    snapshot: &Snapshot,
    type_name: &str,
    options: ExportOptions,
) -> Result<Export> {
    let table = snapshot.table_named(type_name).await?;
    let (files, layout) = (snapshot.files().clone(), table.layout.clone());
    let sizes = table.fragments.iter().map(|part| part.file.size as usize);
    let (largest, memory) = (
        sizes.max().unwrap_or(0),
        snapshot.engine().memory.reads.hold(),
    );
    memory.admit(largest + largest.min(2 * BATCH_BYTES)).await?;
    let schema = layout.declared_schema();
    let read = move |fragment| rows_of(files.clone(), layout.clone(), fragment);
    let batches = stream::iter(table.fragments.clone())
        .then(read)
        .try_flatten();
    export_batches(snapshot, &options, &schema, batches.boxed(), memory)
}

/// `memory` is what the batches take, for as long as they are being read.
pub fn export_batches(
    snapshot: &Snapshot,
    options: &ExportOptions,
    schema: &SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
    memory: Held,
) -> Result<Export> {
    let file = File {
        encoder: Encoder::new(options, schema)?,
        batches: batches
            .map_ok(|batch| stream::iter(slices(batch).map(Ok)))
            .try_flatten()
            .boxed(),
        source_bytes: memory.bytes(),
        reserve: snapshot.engine().memory.reserve.clone(),
        memory,
    };
    let state = snapshot.clone();
    let explain = move |error| {
        let state = state.clone();
        async move { state.explain(Err(error)).await }
    };
    let pieces = stream::try_unfold(Some(file), File::next).or_else(explain);
    Ok(Export::on_read_threads(
        snapshot.engine().clone(),
        pieces.boxed(),
    ))
}

/// A file that has not ended.
struct File {
    encoder: Encoder,
    batches: BoxStream<'static, Result<RecordBatch>>,
    memory: Held,
    source_bytes: usize,
    reserve: Arc<Pool>,
}

impl File {
    async fn next(file: Option<Self>) -> Result<Option<(Bytes, Option<Self>)>> {
        let Some(mut file) = file else {
            return Ok(None);
        };
        loop {
            let batch = file.batches.try_next().await?;
            let piece = file.encoder.encode(batch.as_ref())?;
            if batch.is_none() {
                return Ok((!piece.is_empty()).then_some((piece, None)));
            }
            // Whoever sends a piece holds a copy of it.
            let held = file.source_bytes + file.encoder.bytes() + 2 * piece.len();
            file.memory.reach(held).await?;
            if !piece.is_empty() {
                file.memory.fall_back_on(&file.reserve);
                return Ok(Some((piece, Some(file))));
            }
            tokio::task::yield_now().await;
        }
    }
}

pub fn slices(batch: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    let length = (rows / batch_bytes(&batch).div_ceil(PIECE_BYTES).max(1)).max(1);
    let slice = move |start| batch.slice(start, length.min(rows - start));
    (0..rows).step_by(length).map(slice)
}

async fn rows_of(
    files: Files,
    layout: Arc<Layout>,
    fragment: Arc<Fragment>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let batches = files.all_rows(&layout, &fragment.file).await?;
    // Others may wait for the same deletions, and must not depend on this stream being read.
    let runtimes = files.store.runtimes.clone();
    let dead = async move { fragment.deletions(&files).await.cloned() };
    let (dead, mut start) = (runtimes.shared(dead).await?, 0);
    let live = batches.map(move |batch| {
        let batch = batch?;
        start += batch.num_rows() as u32;
        let first = start - batch.num_rows() as u32;
        live_rows(&declared_columns(&layout.def.def, batch), first, &dead)
    });
    Ok(live.boxed())
}
