//! Objects of 4 KiB pages, each of which ends in its checksum and so can be read alone.

use std::ops::Range;

use bytes::Bytes;
use object_store::path::Path;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Error, Result};
use crate::store::storage::{FileId, Reader};

pub const PAGE_BYTES: usize = 4096;
pub const CHECKSUM_AT: usize = PAGE_BYTES - size_of::<u64>();

/// A run of an object's pages, among which values are spread by their hashes.
#[derive(Clone, Copy)]
pub struct Pages {
    /// Ties each page to the data file's content.
    pub(super) seed: u64,
    /// How many pages the object has.
    pub(super) total: usize,
    pub(super) first: usize,
    pub(super) count: usize,
}

impl Pages {
    /// All of an object.
    pub fn whole(file: FileId, count: usize) -> Self {
        Self {
            seed: file.checksum.0,
            total: count,
            first: 0,
            count,
        }
    }

    pub fn bytes(self) -> usize {
        self.count * PAGE_BYTES
    }

    /// Where it is in its object. Every other range counts from its own start.
    pub fn place(self) -> Range<usize> {
        self.first * PAGE_BYTES..(self.first + self.count) * PAGE_BYTES
    }

    pub fn page_of(self, hash: u64) -> Range<usize> {
        let page = ((u128::from(hash) * self.count as u128) >> u64::BITS) as usize;
        page * PAGE_BYTES..(page + 1) * PAGE_BYTES
    }

    pub fn seal(self, bytes: &mut [u8]) {
        for (number, page) in bytes.chunks_mut(PAGE_BYTES).enumerate() {
            let checksum = self.checksum(number, page);
            page[CHECKSUM_AT..].copy_from_slice(&checksum);
        }
    }

    /// Reads and checks a range of whole pages.
    pub async fn read(self, reader: &Reader, path: &Path, range: Range<usize>) -> Result<Bytes> {
        let start = self.place().start;
        let bytes = reader
            .part(path, start + range.start..start + range.end)
            .await?;
        self.check(path, range, &bytes)?;
        Ok(bytes)
    }

    fn check(self, path: &Path, range: Range<usize>, bytes: &[u8]) -> Result<()> {
        let mut pages = (range.start / PAGE_BYTES..).zip(bytes.chunks(PAGE_BYTES));
        let is_sound =
            |(number, page): (_, &[u8])| page[CHECKSUM_AT..] == self.checksum(number, page);
        match bytes.len() == range.len() && pages.all(is_sound) {
            true => Ok(()),
            false => Err(Error::corrupt(path, "its checksum does not match")),
        }
    }

    fn checksum(self, number: usize, page: &[u8]) -> [u8; 8] {
        let place = (self.total as u64) << u32::BITS | (self.first + number) as u64;
        xxh3_64_with_seed(&page[..CHECKSUM_AT], self.seed ^ place).to_le_bytes()
    }
}

pub fn pages_path(folder: &Path, file: FileId, extension: &str) -> Path {
    let name = format!("{:016x}{}.{extension}", file.nonce, file.checksum);
    folder.clone().join("_keys").join(name)
}

/// Checks a whole object by its name alone.
pub fn check_pages(path: &Path, bytes: &[u8]) -> Result<()> {
    let stem = path.filename().and_then(|name| name.split('.').next());
    let file = stem.and_then(|stem| FileId::parse(&format!("{stem}.lance")));
    let file = file.ok_or_else(|| Error::corrupt(path, "it is named after no data file"))?;
    let pages = Pages::whole(file, bytes.len().div_ceil(PAGE_BYTES).max(1));
    pages.check(path, 0..pages.bytes(), bytes)
}
