//! Deletion files: the offsets of a fragment's dead rows, as a Roaring bitmap.

use bytes::Bytes;
use ferryline_protocol::Checksum;
use lance_table::format::{DeletionFile, DeletionFileType};
use object_store::path::Path;
use roaring::RoaringBitmap;

use crate::error::{Error, Result};

/// Lance names the file by two numbers. The table version that it first belongs to makes
/// the name fresh, and the checksum makes it verifiable.
pub fn encode_deletions(rows: &RoaringBitmap, version: u64) -> Result<(DeletionFile, Bytes)> {
    let mut bytes = Vec::with_capacity(rows.serialized_size());
    rows.serialize_into(&mut bytes).map_err(Error::internal)?;
    let file = DeletionFile {
        read_version: version,
        id: Checksum::of(&bytes).0,
        file_type: DeletionFileType::Bitmap,
        num_deleted_rows: Some(rows.len() as usize),
        base_id: None,
    };
    Ok((file, bytes.into()))
}

pub fn decode_deletions(path: &Path, bytes: &[u8]) -> Result<RoaringBitmap> {
    RoaringBitmap::deserialize_from(bytes).map_err(|fault| Error::corrupt(path, fault))
}
