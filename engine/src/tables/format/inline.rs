//! Rows that a catalog version holds, as an Arrow IPC stream.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;
use ferryline_formats::values::batch_bytes;
use ferryline_protocol::Checksum;
use parking_lot::Mutex;

use super::Shape;
use crate::error::{Error, Result};
use crate::tables::key_index::KeyIndex;

const ALIGNMENT: usize = 8;
/// About what the stream's messages take for each column.
const COLUMN_BYTES: usize = 160;

pub struct Inline {
    pub stream: Bytes,
    /// The Lance field id of each column.
    pub fields: Arc<[i32]>,
    rows: u32,
    decoded: OnceLock<Result<RecordBatch>>,
    /// By the fingerprint of their columns. They go with the tail, so they bypass the caches.
    indexes: Mutex<Vec<(Checksum, Arc<KeyIndex>)>>,
}

impl Inline {
    pub fn stored(stream: Bytes, fields: Arc<[i32]>, rows: u32) -> Self {
        Self {
            stream,
            fields,
            rows,
            decoded: OnceLock::new(),
            indexes: Mutex::default(),
        }
    }

    pub fn encode(shape: &Shape, rows: RecordBatch) -> Result<Self> {
        let encode = || {
            let size = batch_bytes(&rows) + COLUMN_BYTES * (rows.num_columns() + 1);
            let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
            let mut writer = StreamWriter::try_new_with_options(
                Vec::with_capacity(size),
                rows.schema_ref(),
                options,
            )?;
            writer.write(&rows)?;
            writer.into_inner()
        };
        let stream = encode().map_err(Error::internal)?.into();
        let fields = shape.lance.fields.iter().map(|field| field.id).collect();
        let count = rows.num_rows().try_into().map_err(Error::internal)?;
        Ok(Self {
            decoded: OnceLock::from(Ok(rows)),
            ..Self::stored(stream, fields, count)
        })
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// The given columns, in the given order. One that is newer than the rows is all null.
    pub fn columns(&self, shape: &Shape, columns: &[usize]) -> Result<RecordBatch> {
        let all = self.decoded.get_or_init(|| self.decode()).as_ref();
        let all = all.map_err(Clone::clone)?;
        let column = |at: &usize| {
            let id = shape.lance.fields[*at].id;
            match self.fields.iter().position(|stored| *stored == id) {
                Some(stored) => all.column(stored).clone(),
                None => new_null_array(shape.arrow.field(*at).data_type(), all.num_rows()),
            }
        };
        let schema = shape.project(columns)?;
        let size = RecordBatchOptions::new().with_row_count(Some(all.num_rows()));
        RecordBatch::try_new_with_options(schema, columns.iter().map(column).collect(), &size)
            .map_err(damaged)
    }

    /// The index of some columns, which have this fingerprint.
    pub fn index(
        &self,
        shape: &Shape,
        columns: &[usize],
        fingerprint: Checksum,
    ) -> Result<Arc<KeyIndex>> {
        let mut indexes = self.indexes.lock();
        if let Some((_, index)) = indexes.iter().find(|(of, _)| *of == fingerprint) {
            return Ok(index.clone());
        }
        let values = self.columns(shape, columns)?;
        let mut index = KeyIndex::with_capacity(values.num_rows());
        index.extend(values.columns().iter())?;
        let index = Arc::new(index);
        indexes.push((fingerprint, index.clone()));
        Ok(index)
    }

    fn decode(&self) -> Result<RecordBatch> {
        let decode = || StreamDecoder::new().decode(&mut Buffer::from(self.stream.clone()));
        let decoded = catch_unwind(AssertUnwindSafe(decode))
            .unwrap_or_else(|_| Err(ArrowError::IpcError("they cannot be decoded".to_owned())));
        let is_as_described = |rows: &RecordBatch| {
            (rows.num_rows(), rows.num_columns()) == (self.rows as usize, self.fields.len())
        };
        let decoded = decoded.map_err(damaged)?.filter(is_as_described);
        decoded.ok_or_else(|| damaged("they are not what their delta describes"))
    }
}

impl std::fmt::Debug for Inline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} inline rows", self.rows)
    }
}

fn damaged(fault: impl std::fmt::Display) -> Error {
    Error::corrupt("the rows of a catalog version", fault)
}
