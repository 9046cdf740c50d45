//! A Lance dataset as a load's source: its rows, as the bytes of an Arrow stream.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use arrow::ipc::writer::StreamWriter;

use ferryline_protocol::text::quoted;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::dataset::scanner::DatasetRecordBatchStream;
use lance_core::datatypes::BlobHandling;
use lance_io::stream::RecordBatchStream;
use lance_table::io::commit::ConditionalPutCommitHandler;
use tokio::runtime::Handle;

use super::inputs::connect;
use crate::error::Error;
use crate::query::sql::limit_read_ahead;
use crate::store::storage::{failure_behind, for_lance, is_cloud_uri};
use crate::tables::format::{WHOLE_FILE_BYTES, cause_of};

const BATCH_ROWS: usize = 1024;

type Scan = (
    BoxStream<'static, lance_core::Result<arrow::array::RecordBatch>>,
    StreamWriter<Vec<u8>>,
);

/// It blocks, and must be read on a runtime's blocking thread.
pub struct DatasetReader {
    uri: String,
    scan: Option<Scan>,
    ahead: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl DatasetReader {
    pub fn new(uri: String) -> Self {
        Self {
            uri,
            scan: None,
            ahead: Cursor::default(),
            has_ended: false,
        }
    }

    /// No bytes mean the end.
    async fn next_bytes(&mut self) -> lance_core::Result<Vec<u8>> {
        let (batches, writer) = match &mut self.scan {
            Some(scan) => scan,
            None => {
                let batches = scan(&open(&self.uri).await?).await?;
                let writer = StreamWriter::try_new(Vec::new(), &batches.schema())?;
                self.scan.insert((batches.fuse().boxed(), writer))
            }
        };
        match batches.try_next().await? {
            Some(batch) => writer.write(&batch)?,
            None if !std::mem::replace(&mut self.has_ended, true) => writer.finish()?,
            None => {}
        }
        Ok(std::mem::take(writer.get_mut()))
    }
}

pub async fn scan(dataset: &Dataset) -> lance_core::Result<DatasetRecordBatchStream> {
    let mut scanner = dataset.scan();
    // By default, a blob comes as its place in a file.
    limit_read_ahead(
        scanner
            .batch_size(BATCH_ROWS)
            .blob_handling(BlobHandling::AllBinary),
    );
    scanner.try_into_stream().await
}

pub fn unreadable(uri: &str, fault: &lance_core::Error) -> Error {
    failure_behind(&quoted(uri), fault).unwrap_or_else(|| {
        Error::invalid(format!(
            "cannot read {} as a Lance dataset: {}",
            quoted(uri),
            cause_of(fault)
        ))
        .with_hint("give a file, or the folder that holds a dataset's _versions")
    })
}

/// In a cloud, Lance reads through the same client as a store, and so with the same credentials.
pub async fn open(uri: &str) -> lance_core::Result<Dataset> {
    if !is_cloud_uri(uri) {
        return Dataset::open(uri).await;
    }
    let external = |error: Error| lance_core::Error::external(error.into());
    let store = connect(uri).await.map_err(external)?;
    let opening = DatasetBuilder::load_by_uri(
        Arc::default(),
        None,
        None,
        uri.to_owned(),
        None,
        for_lance(store, WHOLE_FILE_BYTES).map_err(external)?,
        Default::default(),
        Arc::new(ConditionalPutCommitHandler),
        None,
        None,
    );
    opening.await
}

impl Read for DatasetReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.position() == self.ahead.get_ref().len() as u64 {
            let bytes = Handle::current().block_on(Box::pin(self.next_bytes()));
            self.ahead =
                Cursor::new(bytes.map_err(|fault| {
                    io::Error::other(unreadable(&self.uri, &fault).into_public())
                })?);
        }
        self.ahead.read(buffer)
    }
}
