//! The marker by which a process asks for a turn: an empty object, with all its data in its name.

use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;

use crate::error::Result;
use crate::store::storage::{Object, Storage};

/// Markers sort in the order of their turns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    number: u64,
    nonce: u64,
    millis: u64,
}

impl Marker {
    /// A marker that comes after all of `queue`.
    pub fn behind(queue: &[Self], nonce: u64, length: Duration) -> Self {
        Self {
            number: queue.last().map_or(0, |last| last.number.saturating_add(1)),
            nonce,
            millis: length.as_millis().try_into().unwrap_or(u64::MAX),
        }
    }

    pub fn length(self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// The markers in a folder, in order. Whatever else is there is ignored.
    pub async fn queue(storage: &Storage, folder: &Path) -> Result<Vec<Self>> {
        let listed = storage.first_page(folder).await?;
        let parse = |path: &Path| Self::parse(path.filename()?).filter(|m| m.path(folder) == *path);
        let mut queue: Vec<Self> = listed.iter().filter_map(parse).collect();
        queue.sort_unstable();
        Ok(queue)
    }

    pub async fn put(self, storage: &Storage, folder: &Path) -> Result<()> {
        let (path, bytes) = (self.path(folder), Bytes::new());
        storage.put(&Object { path, bytes }).await
    }

    pub async fn remove(self, storage: &Storage, folder: &Path) -> Result<()> {
        storage.delete(&self.path(folder)).await
    }

    fn path(self, folder: &Path) -> Path {
        let name = format!("{}-{:016x}-{}", self.number, self.nonce, self.millis);
        folder.clone().join(name)
    }

    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split('-');
        Some(Self {
            number: parts.next()?.parse().ok()?,
            nonce: u64::from_str_radix(parts.next()?, 16).ok()?,
            millis: parts.next()?.parse().ok()?,
        })
    }
}
