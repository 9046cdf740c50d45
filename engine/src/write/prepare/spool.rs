//! A local copy of the files that a load stages. A cleanup may remove them before the load commits,
//! and its source can be read only once.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::ErrorCode;
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// The files one after another, in a temporary file that has no name.
#[derive(Clone, Default)]
pub struct Spool(Arc<Mutex<Option<io::Result<File>>>>);

impl Spool {
    /// A failure shows only if the copy is ever needed.
    pub async fn append(&self, bytes: Bytes) {
        let spool = self.0.clone();
        let append = move || {
            let mut spool = spool.lock();
            let file = spool.take().unwrap_or_else(tempfile::tempfile);
            *spool = Some(file.and_then(|mut file| file.write_all(&bytes).map(|()| file)));
        };
        tokio::task::spawn_blocking(append).await.ok();
    }

    pub async fn read(&self, start: u64, size: u64) -> Result<Bytes> {
        let spool = self.0.clone();
        let read = move || {
            let mut spool = spool.lock();
            let file = spool
                .as_mut()
                .ok_or(io::ErrorKind::NotFound)?
                .as_mut()
                .map_err(|fault| fault.kind())?;
            let mut bytes = vec![0; size as usize];
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(&mut bytes).map(|()| bytes.into())
        };
        let read = tokio::task::spawn_blocking(read)
            .await
            .map_err(Error::internal)?;
        read.map_err(|fault: io::Error| {
            let message =
                format!("a cleanup ran during the load, whose temporary copy is lost: {fault}");
            Error::new(ErrorCode::Conflict, message)
                .with_hint("nothing was committed; give TMPDIR room for the rows, and load again")
        })
    }
}
