//! The filter of a large data file's keys. It shows that a key is new without the key column being
//! read, and one page of it is enough for one key.
//!
//! A page is a hash table of 3-byte prints with linear probing, two spare bytes and a checksum.

use std::ops::Range;

use bytes::Bytes;
use object_store::path::Path;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::error::{Error, Result};
use crate::resources::pacing::pace;
use crate::store::storage::FileId;

const PAGE_BYTES: usize = 4096;
const SLOTS: usize = 1362;
const CHECKSUM_AT: usize = PAGE_BYTES - size_of::<u64>();
/// At this load, about one absent key in a million meets its print.
const KEYS_PER_PAGE: u32 = 1100;
const EMPTY: [u8; 3] = [0; 3];

pub fn filter_path(folder: &Path, file: FileId) -> Path {
    let name = format!("{:016x}{}.keys", file.nonce, file.checksum);
    folder.clone().join("_keys").join(name)
}

/// Where a key is in any filter.
#[derive(Clone, Copy)]
pub struct Probe {
    page_hash: u64,
    start: usize,
    print: [u8; 3],
}

impl Probe {
    pub fn of(key: &[u8]) -> Self {
        let hash = xxh3_128(key);
        let [a, b, c, _] = ((hash >> 96) as u32).to_le_bytes();
        Self {
            page_hash: hash as u64,
            start: (hash >> 64) as u32 as usize % SLOTS,
            print: if [a, b, c] == EMPTY {
                [1, 0, 0]
            } else {
                [a, b, c]
            },
        }
    }

    /// The slot that has its print, or where that would go. A full page may have neither.
    fn slot(self, page: &[u8]) -> Option<usize> {
        let (slots, _) = page.as_chunks::<3>();
        let mut order = (self.start..SLOTS).chain(0..self.start);
        order.find(|at| slots[*at] == EMPTY || slots[*at] == self.print)
    }

    /// False only if the key is not in the file. `page` is the key's own, and has been checked.
    pub fn may_be_in(self, page: &[u8]) -> bool {
        self.slot(page)
            .is_none_or(|at| page[3 * at..][..3] != EMPTY)
    }
}

/// The pages of one file's filter.
#[derive(Clone, Copy)]
pub struct FilterPages {
    count: usize,
    /// Ties each page to the data file's content.
    seed: u64,
}

impl FilterPages {
    pub fn new(file: FileId, rows: u32) -> Self {
        Self {
            count: rows.div_ceil(KEYS_PER_PAGE) as usize,
            seed: file.checksum.0,
        }
    }

    pub fn bytes(self) -> usize {
        self.count * PAGE_BYTES
    }

    pub fn range_of(self, probe: Probe) -> Range<usize> {
        let page = (u128::from(probe.page_hash) * self.count as u128) >> u64::BITS;
        page as usize * PAGE_BYTES..(page as usize + 1) * PAGE_BYTES
    }

    pub async fn encode(self, keys: impl Iterator<Item = &[u8]>) -> Bytes {
        let mut bytes = vec![0; self.bytes()];
        for (position, probe) in keys.map(Probe::of).enumerate() {
            let page = &mut bytes[self.range_of(probe)];
            if let Some(slot) = probe.slot(page) {
                page[3 * slot..][..3].copy_from_slice(&probe.print);
            }
            pace(position).await;
        }
        for (number, page) in bytes.chunks_mut(PAGE_BYTES).enumerate() {
            let checksum = self.checksum(number, page);
            page[CHECKSUM_AT..].copy_from_slice(&checksum);
        }
        bytes.into()
    }

    /// Checks that `bytes` are this range of whole pages.
    pub fn check(self, path: &Path, range: Range<usize>, bytes: &[u8]) -> Result<()> {
        let mut pages = (range.start / PAGE_BYTES..).zip(bytes.chunks(PAGE_BYTES));
        let is_sound =
            |(number, page): (_, &[u8])| page[CHECKSUM_AT..] == self.checksum(number, page);
        match bytes.len() == range.len() && pages.all(is_sound) {
            true => Ok(()),
            false => Err(Error::corrupt(path, "its checksum does not match")),
        }
    }

    fn checksum(self, number: usize, page: &[u8]) -> [u8; 8] {
        let place = (self.count as u64) << u32::BITS | number as u64;
        xxh3_64_with_seed(&page[..CHECKSUM_AT], self.seed ^ place).to_le_bytes()
    }
}

/// Checks a whole filter by its name alone.
pub fn check_filter(path: &Path, bytes: &[u8]) -> Result<()> {
    let stem = path.filename().and_then(|name| name.strip_suffix(".keys"));
    let file = stem.and_then(|stem| FileId::parse(&format!("{stem}.lance")));
    let pages = FilterPages {
        count: bytes.len().div_ceil(PAGE_BYTES).max(1),
        seed: file.map_or(0, |file| file.checksum.0),
    };
    pages.check(path, 0..pages.bytes(), bytes)
}

#[cfg(test)]
mod tests {
    use ferryline_protocol::Checksum;

    use super::*;

    const FILE: FileId = FileId {
        nonce: 1,
        checksum: Checksum(2),
    };

    /// A filter that is sized for `rows`, of the keys below `keys`.
    async fn filter(rows: u32, keys: u32) -> (Bytes, impl Fn(u32) -> bool) {
        let (pages, keys) = (
            FilterPages::new(FILE, rows),
            Vec::from_iter((0..keys).map(u32::to_le_bytes)),
        );
        let bytes = pages.encode(keys.iter().map(|key| &key[..])).await;
        (bytes.clone(), move |key: u32| {
            let probe = Probe::of(&key.to_le_bytes());
            probe.may_be_in(&bytes[pages.range_of(probe)])
        })
    }

    #[tokio::test]
    async fn it_has_every_key_and_hardly_any_other() {
        let (_, may_hold) = filter(55_000, 55_000).await;
        assert!((0..55_000).all(&may_hold));
        assert!((55_000..555_000).filter(|key| may_hold(*key)).count() <= 3);
    }

    #[tokio::test]
    async fn a_page_that_overflows_rules_nothing_out() {
        let (_, may_hold) = filter(1, 2000).await;
        assert!((0..3000).all(may_hold));
    }

    #[tokio::test]
    async fn a_lost_or_misplaced_page_is_damage() {
        let ((bytes, _), path) = (
            filter(2200, 2200).await,
            filter_path(&Path::default(), FILE),
        );
        check_filter(&path, &bytes).unwrap();
        let (first, second) = bytes.split_at(PAGE_BYTES);
        for damaged in [&[][..], first, &bytes[1..], &[second, first].concat()] {
            assert!(check_filter(&path, damaged).is_err());
        }
    }
}
