//! Rows that are Arrow already. A load takes them as they are, unless it needs bytes to digest.

use std::io::{self, Cursor, Read};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use ferryline_protocol::{Error, Result};

/// There is one at least, which gives the columns. Reading them may block.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub fn with_schema(
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> Batches {
    Box::new(std::iter::once(Ok(RecordBatch::new_empty(schema))).chain(batches))
}

pub fn of_reader(reader: impl RecordBatchReader + Send + 'static) -> Batches {
    let failed = |fault| Error::invalid(format!("the rows could not be read: {fault}"));
    with_schema(
        reader.schema(),
        reader.map(move |batch| batch.map_err(failed)),
    )
}

/// The bytes of an Arrow stream of them.
pub struct Encoded {
    batches: Option<Batches>,
    writer: Option<StreamWriter<Vec<u8>>>,
    ahead: Cursor<Vec<u8>>,
}

impl Encoded {
    pub fn new(batches: Batches) -> Self {
        Self {
            batches: Some(batches),
            writer: None,
            ahead: Cursor::default(),
        }
    }

    /// No bytes mean the end.
    fn next_bytes(&mut self) -> Result<Vec<u8>> {
        let batch = self.batches.as_mut().and_then(Iterator::next).transpose()?;
        if let (None, Some(first)) = (&self.writer, &batch) {
            self.writer =
                Some(StreamWriter::try_new(Vec::new(), &first.schema()).map_err(Error::internal)?);
        }
        let Some(writer) = &mut self.writer else {
            return Ok(Vec::new());
        };
        match batch {
            Some(batch) => writer.write(&batch),
            None => self.batches.take().map_or(Ok(()), |_| writer.finish()),
        }
        .map_err(Error::internal)?;
        Ok(std::mem::take(writer.get_mut()))
    }
}

impl Read for Encoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.position() == self.ahead.get_ref().len() as u64 {
            self.ahead = Cursor::new(self.next_bytes().map_err(io::Error::other)?);
        }
        self.ahead.read(buffer)
    }
}
