//! A temporary file for what a load need not keep in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::resources::virtual_time::joined;

/// Pieces one after another, in a file that has no name.
#[derive(Clone, Default)]
pub struct Spool(Arc<Mutex<Option<io::Result<File>>>>, Arc<AtomicU64>);

impl Spool {
    /// Returns where the piece starts. A failure shows only if something is read. Pieces are added one
    /// at a time, and before any is read.
    pub async fn append(&self, bytes: Bytes) -> u64 {
        let (spool, start) = (
            self.0.clone(),
            self.1.fetch_add(bytes.len() as u64, Ordering::Relaxed),
        );
        let append = move || {
            let mut spool = spool.lock();
            let file = spool.take().unwrap_or_else(tempfile::tempfile);
            *spool = Some(file.and_then(|mut file| file.write_all(&bytes).map(|()| file)));
        };
        joined(tokio::task::spawn_blocking(append)).await.ok();
        start
    }

    pub async fn read(&self, start: u64, size: u64) -> io::Result<Bytes> {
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
        joined(tokio::task::spawn_blocking(read))
            .await
            .map_err(|error| io::Error::other(error.to_string()))?
    }
}
