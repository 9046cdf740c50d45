//! Encodes one data file into memory.

use std::num::NonZero;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use ferryline_protocol::Checksum;
use lance_encoding::constants::COMPRESSION_META_KEY;
use lance_file::versions::{create_writer, data_file_columns};
use lance_file::writer::{FileWriter, FileWriterOptions};

use super::sink::Sink;
use super::{DataFile, FILE_VERSION, Shape, batch_as};
use crate::error::{Error, Result};
use crate::resources::virtual_time::encoding;
use crate::store::storage::{FileId, Object};

/// Rows that an encoder holds before it writes pages, over all its columns.
const ENCODER_BUFFER_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// Text is not compressed. For a small file that a compaction will soon replace, building the
    /// symbol tables would take longer than the rest of its encoding.
    Quick,
    Dense,
}

impl Packing {
    /// For a file of so many bytes of decoded rows, which is merged again soon if it is small.
    pub fn for_bytes(bytes: usize) -> Self {
        const QUICK_BYTES: usize = 1 << 20;
        if bytes <= QUICK_BYTES {
            Self::Quick
        } else {
            Self::Dense
        }
    }
}

pub struct FileEncoder {
    writer: FileWriter,
    sink: Sink,
    /// The columns as Lance takes them.
    schema: SchemaRef,
}

impl FileEncoder {
    pub fn new(shape: &Shape, packing: Packing) -> Result<Self> {
        let sink = Sink::default();
        let options = FileWriterOptions {
            data_cache_bytes: Some(ENCODER_BUFFER_BYTES),
            ..Default::default()
        };
        let mut schema = shape.lance.clone();
        for field in schema
            .fields
            .iter_mut()
            .filter(|_| packing == Packing::Quick)
        {
            if field.data_type() == DataType::Utf8 {
                field
                    .metadata
                    .insert(COMPRESSION_META_KEY.into(), "none".into());
            }
        }
        let writer = create_writer(FILE_VERSION, Box::new(sink.clone()), schema, options);
        let writer = writer.map_err(Error::internal)?;
        let schema = SchemaRef::new((&shape.lance).into());
        Ok(Self {
            writer,
            sink,
            schema,
        })
    }

    pub async fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        // JSON is checked as it comes in, so text that does not parse was damaged in the store.
        let batch = batch_as(batch, &self.schema).map_err(|fault| match fault {
            ArrowError::ParseError(cause) => Error::corrupt("a stored row", cause),
            fault => Error::internal(fault),
        })?;
        let written = encoding(Box::pin(self.writer.write_batch(&batch))).await;
        written.map_err(Error::internal)
    }

    /// The size of the pages written so far. Rows that are still buffered do not count.
    pub fn encoded_bytes(&self) -> usize {
        self.sink.len()
    }

    pub async fn finish(mut self, shape: &Shape, nonce: u64) -> Result<(DataFile, Object)> {
        let summary = encoding(Box::pin(self.writer.finish())).await;
        let rows = summary.map_err(Error::internal)?.num_rows;
        let bytes = bytes::Bytes::from(self.sink.take());
        let checksum = Checksum::of(&bytes);
        let id = FileId { nonce, checksum };
        let size = bytes.len() as u64;
        let (fields, columns) = data_file_columns(FILE_VERSION, &shape.lance);
        let (name, known_size) = (id.to_string(), NonZero::new(size));
        let file = DataFile {
            id,
            rows: rows.try_into().map_err(Error::internal)?,
            size,
            inline: None,
            converted: None,
            lance: lance_table::format::DataFile::new(
                name,
                fields,
                columns,
                FILE_VERSION,
                known_size,
                None,
            ),
        };
        let path = file.path(shape);
        Ok((file, Object { path, bytes }))
    }
}
