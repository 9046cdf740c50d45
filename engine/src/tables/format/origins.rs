//! Where the rows of a compacted file were before. It lets a diff see through a large compaction
//! without reading a row, and nothing else depends on it.
//!
//! ```text
//! checksum  (nonce, checksum, rows, Roaring bitmap of the skipped rows)*
//! ```

use bytes::{Buf, BufMut};
use ferryline_protocol::Checksum;
use object_store::path::Path;
use roaring::RoaringBitmap;

use crate::error::{Error, Result};
use crate::store::storage::{FileId, Object, Storage};

/// A diff compares a smaller output by value, which costs less than following its origins.
pub const ORIGINS_FROM_BYTES: usize = 64 << 10;

/// One file whose rows were copied, in order.
#[derive(Clone)]
pub struct Origin {
    pub file: FileId,
    pub rows: u32,
    /// The rows that were already dead, and so were not copied.
    pub skipped: RoaringBitmap,
}

impl Origin {
    pub fn copied_rows(&self) -> u32 {
        self.rows.saturating_sub(self.skipped.len() as u32)
    }

    /// Where a copied row is, counted from this file's first in the output.
    pub fn copy_of(&self, offset: u32) -> u32 {
        offset - self.skipped.rank(offset) as u32
    }
}

pub fn origins_path(folder: &Path, output: FileId) -> Path {
    let name = format!("{:016x}{}.origins", output.nonce, output.checksum);
    folder.clone().join("_origins").join(name)
}

pub fn encode_origins(folder: &Path, output: FileId, origins: &[Origin]) -> Result<Object> {
    let mut body = Vec::new();
    for origin in origins {
        body.put_u64_le(origin.file.nonce);
        body.put_u64_le(origin.file.checksum.0);
        body.put_u32_le(origin.rows);
        origin
            .skipped
            .serialize_into(&mut body)
            .map_err(Error::internal)?;
    }
    Ok(Object {
        path: origins_path(folder, output),
        bytes: [&Checksum::of(&body).0.to_le_bytes()[..], &body]
            .concat()
            .into(),
    })
}

/// `None` once cleanup has removed them, with the file.
pub async fn read_origins(
    storage: &Storage,
    folder: &Path,
    output: FileId,
) -> Result<Option<Vec<Origin>>> {
    let path = origins_path(folder, output);
    let stored = storage.get(&path).await?;
    stored
        .map(|bytes| decode_origins(&path, &bytes))
        .transpose()
}

pub(super) fn decode_origins(path: &Path, bytes: &[u8]) -> Result<Vec<Origin>> {
    decode(bytes).ok_or_else(|| Error::corrupt(path, "its checksum does not match"))
}

fn decode(mut bytes: &[u8]) -> Option<Vec<Origin>> {
    let checksum = bytes.try_get_u64_le().ok()?;
    (Checksum::of(bytes).0 == checksum).then_some(())?;
    let mut origins = Vec::new();
    while !bytes.is_empty() {
        origins.push(Origin {
            file: FileId {
                nonce: bytes.try_get_u64_le().ok()?,
                checksum: Checksum(bytes.try_get_u64_le().ok()?),
            },
            rows: bytes.try_get_u32_le().ok()?,
            skipped: RoaringBitmap::deserialize_from(&mut bytes).ok()?,
        });
    }
    Some(origins)
}
