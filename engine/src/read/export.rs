//! One table as a file, streamed a batch at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use bytes::Bytes;
use ferryline_protocol::Result;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};

use super::encoder::Encoder;
use crate::compaction::live_rows;
use crate::table::{Files, Fragment};
use crate::values::Layout;
use crate::{Format, Snapshot};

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
    /// Keeps `handle` alive for as long as the stream.
    #[doc(hidden)]
    pub fn holding(self, handle: impl Send + 'static) -> Self {
        let _held = Some(Box::new(handle) as _);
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
        let encoder = Encoder::new(&options, &layout.shape.arrow)?;
        let read = move |fragment| rows_of(files.clone(), layout.clone(), fragment);
        let batches = stream::iter(table.fragments.clone())
            .then(read)
            .try_flatten()
            .boxed();
        let pieces = stream::try_unfold(Some((encoder, batches)), async |state| {
            let Some((mut encoder, mut batches)) = state else {
                return Ok(None);
            };
            let batch = batches.try_next().await?;
            let piece = encoder.encode(batch.as_ref())?;
            Ok(Some((piece, batch.map(|_| (encoder, batches)))))
        });
        let state = self.clone();
        let explain = move |error| {
            let state = state.clone();
            async move { state.explain(Err(error)).await }
        };
        let pieces = pieces
            .or_else(explain)
            .try_filter(|piece| std::future::ready(!piece.is_empty()))
            .boxed();
        Ok(Export {
            pieces,
            _held: None,
        })
    }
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
