//! The filter of a large data file's keys, or of its unique values. It shows that a value is new
//! without the column being read, and one page of it is enough for one value.
//!
//! A page is a hash table of 3-byte prints with linear probing, two spare bytes and a checksum.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

use super::pages::Pages;
use crate::resources::pacing::pace;

const SLOTS: usize = 1362;
/// At this load, about one absent key in a million meets its print.
const KEYS_PER_PAGE: u32 = 1100;
const EMPTY: [u8; 3] = [0; 3];

pub fn filter_pages(rows: u32) -> usize {
    rows.div_ceil(KEYS_PER_PAGE) as usize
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

    pub fn page(self, pages: Pages) -> Range<usize> {
        pages.page_of(self.page_hash)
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

/// Fills `bytes`, which are zero and as many as `pages` take.
pub async fn encode_filter(pages: Pages, values: impl Iterator<Item = &[u8]>, bytes: &mut [u8]) {
    for (position, probe) in values.map(Probe::of).enumerate() {
        let page = &mut bytes[probe.page(pages)];
        if let Some(slot) = probe.slot(page) {
            page[3 * slot..][..3].copy_from_slice(&probe.print);
        }
        pace(position).await;
    }
    pages.seal(bytes);
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use ferryline_protocol::Checksum;
    use object_store::path::Path;

    use super::super::pages::{PAGE_BYTES, check_pages, pages_path};
    use super::*;
    use crate::store::storage::FileId;

    const FILE: FileId = FileId {
        nonce: 1,
        checksum: Checksum(2),
    };

    /// A filter that is sized for `rows`, of the keys below `keys`.
    async fn filter(rows: u32, keys: u32) -> (Bytes, impl Fn(u32) -> bool) {
        let (pages, keys) = (
            Pages::whole(FILE, filter_pages(rows)),
            Vec::from_iter((0..keys).map(u32::to_le_bytes)),
        );
        let mut bytes = vec![0; pages.bytes()];
        encode_filter(pages, keys.iter().map(|key| &key[..]), &mut bytes).await;
        (bytes.clone().into(), move |key: u32| {
            let probe = Probe::of(&key.to_le_bytes());
            probe.may_be_in(&bytes[probe.page(pages)])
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
            pages_path(&Path::default(), FILE, "keys"),
        );
        check_pages(&path, &bytes).unwrap();
        let (first, second) = bytes.split_at(PAGE_BYTES);
        for damaged in [&[][..], first, &bytes[1..], &[second, first].concat()] {
            assert!(check_pages(&path, damaged).is_err());
        }
    }
}
