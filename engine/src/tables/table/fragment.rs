//! A fragment: a data file, and the rows of it that are dead in one table version.

use std::sync::Arc;

use lance_table::format::DeletionFile;
use lance_table::io::deletion::deletion_file_path;
use object_store::path::Path;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::Files;
use crate::error::Result;
use crate::store::storage::Object;
use crate::tables::format::{DataFile, decode_deletions, encode_deletions};

pub struct Fragment {
    /// Its Lance id. Another branch may give the same to another file.
    pub id: u32,
    pub file: DataFile,
    pub live_rows: u32,
    /// The rows that were dead in the base. Later versions share it, so it is read once.
    stored: Option<Arc<StoredDeletions>>,
    /// Those that have died in the tail.
    pending: RoaringBitmap,
    both: OnceCell<RoaringBitmap>,
}

struct StoredDeletions {
    file: DeletionFile,
    path: Path,
    rows: OnceCell<RoaringBitmap>,
}

impl Fragment {
    /// One whose rows are all live.
    pub(super) fn new(id: u32, file: DataFile) -> Self {
        Self {
            id,
            live_rows: file.rows,
            file,
            stored: None,
            pending: RoaringBitmap::new(),
            both: OnceCell::new(),
        }
    }

    /// The same with a deletion file, whose `rows` may be known already.
    pub(super) fn with_deletion_file(
        self,
        folder: &Path,
        file: DeletionFile,
        rows: Option<RoaringBitmap>,
    ) -> Self {
        let dead = file.num_deleted_rows.unwrap_or(0);
        let stored = StoredDeletions {
            path: deletion_file_path(folder, self.id.into(), &file),
            rows: OnceCell::new_with(rows),
            file,
        };
        Self {
            live_rows: (self.file.rows as usize).saturating_sub(dead) as u32,
            stored: Some(Arc::new(stored)),
            ..self
        }
    }

    /// The same rows in another form of its file.
    pub(super) fn with_file(&self, file: DataFile) -> Self {
        Self {
            file,
            stored: self.stored.clone(),
            pending: self.pending.clone(),
            both: OnceCell::new(),
            ..*self
        }
    }

    /// `None` if these cannot all be live rows of it.
    pub fn without(&self, rows: &RoaringBitmap) -> Option<Self> {
        let are_live = rows.max() < Some(self.file.rows) && rows.is_disjoint(&self.pending);
        Some(Self {
            id: self.id,
            file: self.file.clone(),
            live_rows: (self.live_rows.checked_sub(rows.len() as u32)).filter(|_| are_live)?,
            stored: self.stored.clone(),
            pending: &self.pending | rows,
            both: OnceCell::new(),
        })
    }

    /// The same with all its dead rows in a deletion file for this table version, and that file if
    /// it is new.
    pub(super) async fn settled(
        self: &Arc<Self>,
        files: &Files,
        folder: &Path,
        version: u64,
    ) -> Result<(Arc<Self>, Option<Object>)> {
        if self.pending.is_empty() {
            return Ok((self.clone(), None));
        }
        let rows = self.deletions(files).await?;
        let (file, bytes) = encode_deletions(rows, version)?;
        let path = deletion_file_path(folder, self.id.into(), &file);
        let settled = Self::new(self.id, self.file.clone());
        let settled = settled.with_deletion_file(folder, file, Some(rows.clone()));
        Ok((Arc::new(settled), Some(Object { path, bytes })))
    }

    /// As a manifest lists it. It must be [`settled`](Self::settled).
    pub(super) fn listed(&self) -> lance_table::format::Fragment {
        lance_table::format::Fragment {
            deletion_file: self.stored.as_ref().map(|stored| stored.file.clone()),
            ..self.file.fragment(self.id)
        }
    }

    /// About what its live rows take in its file.
    pub fn live_bytes(&self) -> u64 {
        self.file.size * u64::from(self.live_rows) / u64::from(self.file.rows.max(1))
    }

    pub fn deletions_path(&self) -> Option<&Path> {
        self.stored.as_ref().map(|stored| &stored.path)
    }

    /// The rows that have died since the base, which for inline rows are all the dead ones.
    pub(super) fn pending(&self) -> &RoaringBitmap {
        &self.pending
    }

    /// Whether the same rows of its file are dead in both, as far as can be told without reading.
    pub fn has_the_deletions_of(&self, other: &Self) -> bool {
        self.deletions_path() == other.deletions_path() && self.pending == other.pending
    }

    pub(super) fn has_read_deletions(&self) -> bool {
        (self.stored.as_ref()).is_none_or(|stored| stored.rows.initialized())
    }

    /// The deletions must have been read.
    pub(super) fn is_live(&self, offset: u32) -> bool {
        let stored = self.stored.as_ref().and_then(|stored| stored.rows.get());
        !self.pending.contains(offset) && !stored.is_some_and(|dead| dead.contains(offset))
    }

    pub(super) async fn read_deletions(&self, files: &Files) -> Result<Option<&RoaringBitmap>> {
        let Some(StoredDeletions { path, rows, .. }) = self.stored.as_deref() else {
            return Ok(None);
        };
        let read = async || decode_deletions(path, &files.reader().whole(path).await?);
        rows.get_or_try_init(read).await.map(Some)
    }

    /// The offsets of the dead rows.
    pub async fn deletions(&self, files: &Files) -> Result<&RoaringBitmap> {
        Ok(match self.read_deletions(files).await? {
            None => &self.pending,
            Some(stored) if self.pending.is_empty() => stored,
            Some(stored) => self.both.get_or_init(async || stored | &self.pending).await,
        })
    }
}
