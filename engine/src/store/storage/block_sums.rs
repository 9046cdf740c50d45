//! Checksums of each block of a large data file or an index file, which is read in ranges.
//!
//! ```text
//! (the low 4 bytes of a block's checksum)*  the file's size  checksum
//! ```

use std::ops::Range;

use bytes::{BufMut, Bytes};
use ferryline_protocol::Checksum;
use object_store::path::Path;

use super::{FileId, Object};
use crate::error::{Error, Result};

const BLOCK_BYTES: usize = 1024;

#[derive(Clone)]
pub struct BlockSums {
    sums: Bytes,
    file_size: u64,
}

/// Lance's name for the folder of a dataset's indexes.
pub const INDEX_FOLDER: &str = "_indices";

pub fn is_index_file(path: &Path) -> bool {
    path.parts()
        .nth(2)
        .is_some_and(|folder| folder.as_ref() == INDEX_FOLDER)
}

/// Where the sums of the data file or index file at this path are, if it is one.
pub fn sums_path(file: &Path) -> Option<Path> {
    let (folder, stem) = match file.as_ref().split_once("/_indices/") {
        Some((folder, name)) => (folder, name.replace('/', "-")),
        None => {
            let (folder, name) = file.as_ref().rsplit_once("/data/")?;
            (
                folder,
                FileId::parse(name)
                    .and(name.strip_suffix(".lance"))?
                    .to_owned(),
            )
        }
    };
    Some(Path::from(format!("{folder}/_sums/{stem}.sums")))
}

fn sum(block: &[u8]) -> [u8; 4] {
    (Checksum::of(block).0 as u32).to_le_bytes()
}

impl BlockSums {
    pub fn encode(file: &Object) -> Option<Object> {
        let mut bytes: Vec<u8> = file.bytes.chunks(BLOCK_BYTES).flat_map(sum).collect();
        bytes.put_u64_le(file.bytes.len() as u64);
        bytes.put_u64_le(Checksum::of(&bytes).0);
        Some(Object {
            path: sums_path(&file.path)?,
            bytes: bytes.into(),
        })
    }

    pub fn decode(path: &Path, bytes: &Bytes) -> Result<Self> {
        let decode = || {
            let (body, checksum) = bytes.split_last_chunk()?;
            let (sums, size) = body.split_last_chunk()?;
            (Checksum::of(body).0 == u64::from_le_bytes(*checksum)).then(|| Self {
                sums: bytes.slice_ref(sums),
                file_size: u64::from_le_bytes(*size),
            })
        };
        decode().ok_or_else(|| Error::corrupt(path, "its checksum does not match"))
    }

    pub fn bytes(&self) -> usize {
        self.sums.len()
    }

    /// The whole blocks that hold `range`. The last may reach past the end of the file.
    pub fn blocks_of(range: &Range<u64>) -> Range<u64> {
        let block = BLOCK_BYTES as u64;
        range.start / block * block..range.end.div_ceil(block).saturating_mul(block)
    }

    /// Whether these are the bytes that [`blocks_of`](Self::blocks_of) gave from `start` on.
    pub fn matches(&self, file_size: u64, start: u64, bytes: &[u8]) -> bool {
        let stored = self.sums.chunks(4).skip(start as usize / BLOCK_BYTES);
        file_size == self.file_size
            && bytes
                .chunks(BLOCK_BYTES)
                .map(sum)
                .zip(stored)
                .all(|(found, stored)| found == stored)
    }
}
