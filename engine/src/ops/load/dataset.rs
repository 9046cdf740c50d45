//! A Lance dataset as a load's source: its rows as Arrow batches.

use std::sync::Arc;

use ferryline_protocol::text::quoted;
use futures::StreamExt;
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::dataset::scanner::DatasetRecordBatchStream;
use lance_core::datatypes::BlobHandling;
use lance_io::stream::RecordBatchStream;
use lance_table::io::commit::ConditionalPutCommitHandler;
use tokio::runtime::Handle;

use super::batches::{Batches, with_schema};
use super::cloud::connect;
use crate::error::{Error, PublicError};
use crate::query::sql::limit_read_ahead;
use crate::store::storage::{failure_behind, for_lance, is_cloud_uri};
use crate::tables::format::{WHOLE_FILE_BYTES, cause_of};

const BATCH_ROWS: usize = 1024;

/// It blocks, and must be made and read on a runtime's blocking thread.
pub fn batches_of(uri: String) -> Result<Batches, PublicError> {
    let stream = Handle::current().block_on(Box::pin(async { scan(&open(&uri).await?).await }));
    let failed = move |fault| unreadable(&uri, &fault).into_public();
    let mut stream = Box::pin(stream.map_err(&failed)?);
    let schema = stream.schema();
    let rest = std::iter::from_fn(move || Handle::current().block_on(stream.next()));
    Ok(with_schema(
        schema,
        rest.map(move |batch| batch.map_err(&failed)),
    ))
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
