//! A large data file's stored index of its keys, or of its unique values: from a value to the rows
//! that hold it. One page is enough for one value.
//!
//! A page is up to 340 entries, their number and a checksum. An entry is 8 bytes of the value's digest
//! and a 4-byte offset. The digest is keyed by the file's content, so nobody can write a value that
//! passes for another.

use std::ops::Range;

use siphasher::sip128::SipHasher13;

use super::pages::{CHECKSUM_AT, PAGE_BYTES, Pages};
use crate::resources::pacing::pace;

const ENTRY_BYTES: usize = 12;
const ENTRIES: usize = 340;
const COUNT: Range<usize> = ENTRIES * ENTRY_BYTES..CHECKSUM_AT;
/// At this load, one page in tens of millions overflows, unless many rows share a value.
const ROWS_PER_PAGE: u32 = 250;
/// What is read and cached at once. A store takes no longer over it than over one page.
const BLOCK_BYTES: usize = 16 * PAGE_BYTES;

pub fn index_pages(rows: u32) -> usize {
    rows.div_ceil(ROWS_PER_PAGE) as usize
}

/// A value as one file's index knows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueDigest {
    page_hash: u64,
    print: [u8; 8],
}

impl ValueDigest {
    pub fn of(pages: Pages, value: &[u8]) -> Self {
        let hash = SipHasher13::new_with_keys(pages.seed, 0).hash(value);
        Self {
            page_hash: hash.h1,
            print: hash.h2.to_le_bytes(),
        }
    }

    /// The number of the block that has its page.
    pub fn block(self, pages: Pages) -> u32 {
        (pages.page_of(self.page_hash).start / BLOCK_BYTES) as u32
    }

    /// The offsets of the rows with the value, unless its page has overflowed. `block` is its own, and
    /// has been checked.
    pub fn offsets(self, pages: Pages, block: &[u8]) -> Option<impl Iterator<Item = u32>> {
        let page = &block[pages.page_of(self.page_hash).start % BLOCK_BYTES..][..PAGE_BYTES];
        let entries = page[..COUNT.start]
            .as_chunks::<ENTRY_BYTES>()
            .0
            .get(..count_of(page))?;
        let own = entries.iter().filter(move |entry| entry[..8] == self.print);
        Some(own.map(|&[.., a, b, c, d]| u32::from_le_bytes([a, b, c, d])))
    }
}

fn count_of(page: &[u8]) -> usize {
    page[COUNT]
        .first_chunk()
        .map_or(0, |count| u32::from_le_bytes(*count) as usize)
}

/// Each block's range, by its number.
pub fn block_range(pages: Pages, block: u32) -> Range<usize> {
    let start = block as usize * BLOCK_BYTES;
    start..pages.bytes().min(start + BLOCK_BYTES)
}

pub fn block_count(pages: Pages) -> u32 {
    pages.bytes().div_ceil(BLOCK_BYTES) as u32
}

/// Fills `bytes`, which are zero and as many as `pages` take, from each value and its offset.
pub async fn encode_index(
    pages: Pages,
    values: impl Iterator<Item = (u32, &[u8])>,
    bytes: &mut [u8],
) {
    let mut counts = vec![0_u32; pages.count];
    for (offset, value) in values {
        let digest = ValueDigest::of(pages, value);
        let page = pages.page_of(digest.page_hash).start;
        let count = &mut counts[page / PAGE_BYTES];
        if (*count as usize) < ENTRIES {
            let entry = &mut bytes[page + *count as usize * ENTRY_BYTES..][..ENTRY_BYTES];
            entry[..8].copy_from_slice(&digest.print);
            entry[8..].copy_from_slice(&offset.to_le_bytes());
        }
        *count += 1;
        pace(offset as usize).await;
    }
    for (page, count) in bytes.chunks_mut(PAGE_BYTES).zip(counts) {
        page[COUNT].copy_from_slice(&u64::from(count).to_le_bytes());
    }
    pages.seal(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets of a value in the index of these.
    async fn index_of(values: &[u32]) -> impl Fn(u32) -> Option<Vec<u32>> + use<> {
        let count = index_pages(values.len() as u32);
        let pages = Pages {
            seed: 1,
            total: count,
            first: 0,
            count,
        };
        let (values, mut bytes) = (
            Vec::from_iter(values.iter().map(|value| value.to_le_bytes())),
            vec![0; pages.bytes()],
        );
        encode_index(
            pages,
            (0..).zip(values.iter().map(|value| &value[..])),
            &mut bytes,
        )
        .await;
        move |value| {
            let digest = ValueDigest::of(pages, &value.to_le_bytes());
            Some(
                digest
                    .offsets(pages, &bytes[block_range(pages, digest.block(pages))])?
                    .collect(),
            )
        }
    }

    #[tokio::test]
    async fn it_gives_exactly_the_rows_of_each_value() {
        let offsets = index_of(&Vec::from_iter((0..30_000).chain([7]))).await;
        assert_eq!(offsets(7), Some(vec![7, 30_000]));
        assert!((8..30_000).all(|value| offsets(value) == Some(vec![value])));
        assert!((30_000..60_000).all(|value| offsets(value) == Some(Vec::new())));
    }

    #[tokio::test]
    async fn a_page_that_overflows_decides_nothing() {
        assert_eq!(
            index_of(&[7; ENTRIES]).await(7).map(|offsets| offsets.len()),
            Some(ENTRIES)
        );
        assert_eq!(index_of(&[7; ENTRIES + 1]).await(7), None);
    }
}
