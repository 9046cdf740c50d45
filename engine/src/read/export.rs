//! A table or a result as a file, streamed a piece at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use ferryline_protocol::Result;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};

use super::encoder::Encoder;
use crate::compaction::live_rows;
use crate::table::{Files, Fragment};
use crate::values::{BATCH_BYTES, Layout, batch_bytes};
use crate::{Engine, Format, Held, Snapshot};

/// How much is encoded at a time. Between two pieces other reads get their turn, and this one can end.
pub const PIECE_BYTES: usize = 256 << 10;

/// How to write an export. A [`Format`] converts into its defaults.
#[derive(Debug, Clone)]
#[must_use]
pub struct ExportOptions {
    pub(super) format: Format,
    pub(super) gzip: bool,
    pub(super) spreadsheet_safe: Option<bool>,
}

impl From<Format> for ExportOptions {
    fn from(format: Format) -> Self {
        Self {
            format,
            gzip: false,
            spreadsheet_safe: None,
        }
    }
}

impl ExportOptions {
    /// Compresses the file.
    pub fn gzip(self, gzip: bool) -> Self {
        Self { gzip, ..self }
    }

    /// Puts a `'` before each CSV or TSV cell that a spreadsheet would run as a formula. That is
    /// the default, and a load takes it away again.
    pub fn spreadsheet_safe(self, spreadsheet_safe: bool) -> Self {
        Self {
            spreadsheet_safe: Some(spreadsheet_safe),
            ..self
        }
    }
}

/// The bytes of an exported file, in pieces. After an error the file is incomplete.
#[must_use = "read the stream"]
pub struct Export {
    pieces: BoxStream<'static, Result<Bytes>>,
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
            let next = async move { Ok((pieces.try_next().await?, pieces)) };
            let (piece, pieces) = engine.read(next).await?;
            Ok(piece.map(|piece| (piece, (engine, pieces))))
        });
        Self {
            pieces: pieces.fuse().boxed(),
            _held: None,
        }
    }

    /// Keeps `handle` alive for as long as the stream.
    #[doc(hidden)]
    pub fn holding(self, handle: impl Send + 'static) -> Self {
        let _held = Some(Box::new((self._held, handle)) as _);
        Self { _held, ..self }
    }
}

impl Stream for Export {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.pieces.poll_next_unpin(context)
    }
}

impl Snapshot {
    /// Every row of a type, in no particular order. It holds one data file in memory at a time.
    pub async fn export(&self, type_name: &str, options: ExportOptions) -> Result<Export> {
        let table = self
            .table(self.projection().tables().named(type_name)?.id)
            .await?;
        let (files, layout) = (self.files().clone(), table.layout.clone());
        let sizes = table.fragments.iter().map(|part| part.file.size as usize);
        let (largest, memory) = (sizes.max().unwrap_or(0), self.engine().memory.reads.hold());
        memory.admit(largest + largest.min(2 * BATCH_BYTES)).await?;
        let schema = layout.shape.arrow.clone();
        let read = move |fragment| rows_of(files.clone(), layout.clone(), fragment);
        let batches = stream::iter(table.fragments.clone())
            .then(read)
            .try_flatten();
        self.export_batches(&options, &schema, batches.boxed(), memory)
    }

    /// `memory` is what the batches take, for as long as they are being read.
    pub(crate) fn export_batches(
        &self,
        options: &ExportOptions,
        schema: &SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        memory: Held,
    ) -> Result<Export> {
        let file = File {
            encoder: Encoder::new(options, schema)?,
            batches: batches.map_ok(slices).try_flatten().boxed(),
            source_bytes: memory.bytes(),
            memory,
        };
        let state = self.clone();
        let explain = move |error| {
            let state = state.clone();
            async move { state.explain(Err(error)).await }
        };
        let pieces = stream::try_unfold(Some(file), File::next).or_else(explain);
        Ok(Export::on_read_threads(
            self.engine().clone(),
            pieces.boxed(),
        ))
    }
}

/// A file that has not ended.
struct File {
    encoder: Encoder,
    batches: BoxStream<'static, Result<RecordBatch>>,
    memory: Held,
    source_bytes: usize,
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
                return Ok(Some((piece, Some(file))));
            }
            tokio::task::yield_now().await;
        }
    }
}

fn slices(batch: RecordBatch) -> impl Stream<Item = Result<RecordBatch>> {
    let rows = batch.num_rows();
    let length = (rows / batch_bytes(&batch).div_ceil(PIECE_BYTES).max(1)).max(1);
    let slice = move |start| Ok(batch.slice(start, length.min(rows - start)));
    stream::iter((0..rows).step_by(length).map(slice))
}

async fn rows_of(
    files: Files,
    layout: Arc<Layout>,
    fragment: Arc<Fragment>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let batches = files.all_rows(&layout, &fragment.file).await?;
    // Others may wait for the same deletions, and must not depend on this stream being read.
    let engine = files.engine.clone();
    let dead = async move { fragment.deletions(&files).await.cloned() };
    let (dead, mut start) = (engine.shared(dead).await?, 0);
    let live = batches.map(move |batch| {
        let batch = batch?;
        start += batch.num_rows() as u32;
        live_rows(&batch, start - batch.num_rows() as u32, &dead)
    });
    Ok(live.boxed())
}
