//! Space that a local store keeps back. A cleanup must write before it may delete, so on a full
//! disk it removes this file first, and puts it back afterwards.

use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use super::Storage;
use super::failure::{Failure, no_space};
use crate::error::{Error, Result};

const FILE: &str = ".reserve";
const LEAST_BYTES: u64 = 1 << 20;
const MOST_BYTES: u64 = 64 << 20;
/// What a fence takes, with its file system's blocks.
const BYTES_PER_BRANCH: u64 = 32 << 10;

/// The reserve of a store with so many branches.
#[derive(Clone)]
pub struct Reserve {
    root: PathBuf,
    bytes: u64,
}

/// A reserve that is in use. Dropping this puts back as much of it as fits.
pub struct Lent(Reserve);

impl Storage {
    fn reserve(&self, branches: usize) -> Option<Reserve> {
        let root = self.local_root.clone()?;
        let bytes = (LEAST_BYTES + BYTES_PER_BRANCH * branches as u64).min(MOST_BYTES);
        Some(Reserve { root, bytes })
    }

    /// Makes the reserve. While a cleanup has it, it keeps writers from taking that space.
    pub async fn require_reserve(&self, branches: usize) -> Result<()> {
        let Some(reserve) = self.reserve(branches) else {
            return Ok(());
        };
        // One look at a local file costs less than a hop to another thread.
        let held = reserve.path().metadata().ok().map(|file| file.len());
        if held >= Some(reserve.bytes) {
            return Ok(());
        }
        if !reserve.is_short() {
            let filling = tokio::task::spawn_blocking(move || reserve.fill());
            return filling.await.map_err(Error::internal);
        }
        if held.is_some() {
            return Ok(());
        }
        let error = no_space("what is left of its disk is kept for a cleanup");
        self.health.note_unwritten(&error, true);
        Err(error)
    }

    /// Frees the reserve, if the disk is so full that a cleanup needs it.
    pub fn lend_reserve(&self, branches: usize) -> Option<Lent> {
        let reserve = self
            .reserve(branches)
            .filter(|reserve| reserve.is_short() || reserve.is_over_quota())?;
        std::fs::remove_file(reserve.path()).ok();
        Some(Lent(reserve))
    }
}

impl Reserve {
    fn path(&self) -> PathBuf {
        self.root.join(FILE)
    }

    /// It still holds once the reserve has been freed on a disk that had less than as much left.
    fn is_short(&self) -> bool {
        let held = self.path().metadata().map_or(0, |file| file.len());
        free_bytes(&self.root).is_some_and(|free| free + held < 2 * self.bytes)
    }

    /// A quota does not show in the free space.
    fn is_over_quota(&self) -> bool {
        let trial = tempfile::tempfile_in(&self.root);
        let written = trial.and_then(|mut file| file.write_all(&noise(self.bytes)));
        written.is_err_and(|fault| Failure::of_file_system(&fault) == Failure::Full)
    }

    fn fill(&self) {
        let fill = || {
            // Not in append mode, or those who fill it at once would each add their part.
            let mut options = std::fs::File::options();
            let mut file = options
                .create(true)
                .write(true)
                .truncate(false)
                .open(self.path())?;
            let missing = self.bytes.saturating_sub(file.seek(SeekFrom::End(0))?);
            file.write_all(&noise(missing))
        };
        if let Err(fault) = fill() {
            tracing::debug!(%fault, "the reserve is not whole");
        }
    }
}

/// Bytes that take their full size on a file system that compresses.
fn noise(length: u64) -> Vec<u8> {
    let mut noise = vec![0; length as usize];
    SmallRng::seed_from_u64(length).fill_bytes(&mut noise);
    noise
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.fill();
    }
}

#[cfg(unix)]
fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder)
        .ok()
        .filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> Option<u64> {
    None
}
