//! One group's stored index of one data file, which is read and cached a block at a time.

use bytes::Bytes;
use ferryline_protocol::{ErrorCode, GroupId};
use futures::{StreamExt, TryStreamExt, stream};

use super::caches::CachedIndex;
use super::{Files, Fragment};
use crate::error::{Error, Result};
use crate::tables::format::{DataFile, IndexedGroup, Pages, ValueDigest, block_range};
use crate::tables::layout::{CacheKey, Layout};
use crate::telemetry::INDEX_BLOCKS;

const PARALLEL_BLOCKS: usize = 64;

/// A value, and its live row if the file has one.
type Answer = (ValueDigest, Option<u32>);

#[derive(Clone)]
pub struct Blocks {
    key: CacheKey,
    pages: Pages,
}

impl Blocks {
    pub fn new(layout: &Layout, file: &DataFile, group: GroupId, indexed: IndexedGroup) -> Self {
        Self {
            key: layout.index_key(file.id, layout.columns_of(group)),
            pages: file.index(indexed),
        }
    }

    pub fn digest(&self, value: &[u8]) -> ValueDigest {
        ValueDigest::of(self.pages, value)
    }

    /// `None` if it would take a request.
    pub fn find_if_cached(
        &self,
        files: &Files,
        fragment: &Fragment,
        digest: ValueDigest,
    ) -> Option<Option<u32>> {
        fragment.has_read_deletions().then_some(())?;
        let block = files
            .store
            .caches
            .indexes
            .get(&(self.key, Some(digest.block(self.pages))))?;
        self.find_in(&block.block()?, fragment, digest)
            .map(|(_, found)| found)
    }

    /// `None` if the index is damaged or has overflowed, so that the file's columns must decide.
    pub async fn find(
        &self,
        files: &Files,
        layout: &Layout,
        fragment: &Fragment,
        mut digests: Vec<ValueDigest>,
    ) -> Result<Option<Vec<Answer>>> {
        digests.sort_unstable();
        let read = async |digests: &[ValueDigest]| {
            let (block, deletions) = futures::join!(
                self.block(files, layout, fragment, digests[0].block(self.pages)),
                fragment.read_deletions(files)
            );
            Ok::<Option<Vec<_>>, Error>(match deletions.map(|_| block)? {
                Err(error) if error.code() == ErrorCode::Corrupt => None,
                block => block.map(|block| {
                    digests
                        .iter()
                        .map(|digest| self.find_in(&block, fragment, *digest))
                        .collect()
                })?,
            })
        };
        let reads = Vec::from_iter(
            digests
                .chunk_by(|one, next| one.block(self.pages) == next.block(self.pages))
                .map(read),
        );
        let found: Vec<_> = stream::iter(reads)
            .buffer_unordered(PARALLEL_BLOCKS)
            .try_collect()
            .await?;
        Ok(found
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .map(|found| found.concat()))
    }

    fn find_in(&self, block: &[u8], fragment: &Fragment, digest: ValueDigest) -> Option<Answer> {
        let is_live = |offset: &u32| *offset < fragment.file.rows && fragment.is_live(*offset);
        Some((digest, digest.offsets(self.pages, block)?.find(is_live)))
    }

    async fn block(
        &self,
        files: &Files,
        layout: &Layout,
        fragment: &Fragment,
        block: u32,
    ) -> Result<Bytes> {
        let read = async {
            metrics::counter!(INDEX_BLOCKS).increment(1);
            let (reader, path) = (files.reader(), fragment.file.index_path(&layout.shape));
            let bytes = self
                .pages
                .read(&reader, &path, block_range(self.pages, block))
                .await?;
            // A response may be a slice of a larger buffer.
            Ok(CachedIndex::Block(Bytes::copy_from_slice(&bytes)))
        };
        let cached = files
            .store
            .caches
            .indexes
            .get_or_load(&(self.key, Some(block)), read)
            .await?;
        cached
            .block()
            .ok_or_else(|| Error::internal("a whole index is cached as a block"))
    }
}
