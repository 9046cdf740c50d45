//! One table as a file, streamed a batch at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use ferryline_protocol::{Error, Result};
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

use crate::compaction::live_rows;
use crate::table::{Files, Fragment, Layout};
use crate::values::{cell_to_json, row_to_json};
use crate::{Format, Snapshot};

/// A row group is held in memory until it is whole.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// The bytes of an exported file, in pieces. After an error the file is incomplete.
#[must_use = "read the stream"]
pub struct Export {
    pieces: BoxStream<'static, Result<Bytes>>,
    _held: Option<Box<dyn Send>>,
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
    pub async fn export(&self, type_name: &str, format: Format) -> Result<Export> {
        let table = self
            .table(self.projection().tables().named(type_name)?.id)
            .await?;
        let (files, layout) = (self.files().clone(), table.layout.clone());
        let encoder = Encoder::new(format, &layout.shape.arrow)?;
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

enum Encoder {
    /// Holds the header until it is sent.
    Csv(Vec<u8>),
    Jsonl,
    Arrow(Box<StreamWriter<Vec<u8>>>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl Encoder {
    fn new(format: Format, schema: &SchemaRef) -> Result<Self> {
        Ok(match format {
            Format::Csv => {
                let names: Vec<&str> = schema.fields().iter().map(|f| &**f.name()).collect();
                Self::Csv((names.join(",") + "\n").into_bytes())
            }
            Format::Jsonl => Self::Jsonl,
            Format::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
                let writer =
                    ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()));
                Self::Parquet(Box::new(writer.map_err(Error::internal)?))
            }
            Format::Arrow => {
                let writer = StreamWriter::try_new(Vec::new(), schema);
                Self::Arrow(Box::new(writer.map_err(Error::internal)?))
            }
        })
    }

    /// The next piece of the file. Without a batch, that is its end.
    fn encode(&mut self, batch: Option<&RecordBatch>) -> Result<Bytes> {
        let rows = batch
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(|row| (*batch, row)));
        let mut bytes = Vec::new();
        match self {
            Self::Csv(header) => {
                bytes.append(header);
                for (batch, row) in rows {
                    push_csv_row(&mut bytes, batch, row)?;
                }
            }
            Self::Jsonl => {
                for (batch, row) in rows {
                    let written = serde_json::to_writer(&mut bytes, &row_to_json(batch, row)?);
                    written.map_err(Error::internal)?;
                    bytes.push(b'\n');
                }
            }
            Self::Parquet(writer) => {
                let written = match batch {
                    Some(batch) => writer.write(batch),
                    None => writer.finish().map(drop),
                };
                written.map_err(Error::internal)?;
                bytes = std::mem::take(writer.inner_mut());
            }
            Self::Arrow(writer) => {
                let written = match batch {
                    Some(batch) => writer.write(batch),
                    None => writer.finish(),
                };
                written.map_err(Error::internal)?;
                bytes = std::mem::take(writer.get_mut());
            }
        }
        Ok(bytes.into())
    }
}

/// Null is an empty cell, so an empty string gets quotes, which a CSV library would leave out.
fn push_csv_row(bytes: &mut Vec<u8>, batch: &RecordBatch, row: usize) -> Result<()> {
    for (position, column) in batch.columns().iter().enumerate() {
        bytes.extend((position > 0).then_some(b','));
        let text = match cell_to_json(column, row)? {
            Value::Null => continue,
            Value::String(text) => text,
            other => other.to_string(),
        };
        match text.trim().is_empty() || text.contains([',', '"', '\n', '\r']) {
            true => bytes.extend(format!("\"{}\"", text.replace('"', "\"\"")).bytes()),
            false => bytes.extend(text.bytes()),
        }
    }
    bytes.push(b'\n');
    Ok(())
}
