//! A catalog version: a Lance manifest, preceded by a copy of the commit's other objects.
//!
//! ```text
//! magic  checksum  count  (path length, path, size, bytes)*  Lance manifest
//! ```
//!
//! Numbers are little-endian. The checksum has 8 bytes and covers everything after it; the other
//! numbers have 4.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use ferryline_protocol::{Checksum, Error, Result};
use lance_table::format::Manifest;
use object_store::path::Path;

use super::{decode_manifest, encode_manifest};
use crate::storage::Object;

const MAGIC: &[u8; 8] = b"FERRYLN1";
const CHECKED_FROM: usize = 16;

pub struct CatalogObject {
    pub manifest: Manifest,
    /// Empty when the objects were stored before the version was created.
    pub carried: Arc<[Object]>,
}

impl CatalogObject {
    pub async fn encode(&mut self) -> Result<Bytes> {
        let length = |length: usize| u32::try_from(length).map_err(Error::internal);
        let mut prefix = MAGIC.to_vec();
        prefix.resize(CHECKED_FROM, 0);
        prefix.put_u32_le(length(self.carried.len())?);
        for object in self.carried.iter() {
            for part in [object.path.as_ref().as_bytes(), &object.bytes] {
                prefix.put_u32_le(length(part.len())?);
                prefix.put_slice(part);
            }
        }
        let mut bytes = encode_manifest(&mut self.manifest, prefix).await?;
        let checksum = Checksum::of(&bytes[CHECKED_FROM..]);
        bytes[MAGIC.len()..CHECKED_FROM].copy_from_slice(&checksum.0.to_le_bytes());
        Ok(bytes.into())
    }

    pub fn decode(path: &Path, bytes: &Bytes) -> Result<Self> {
        let body = checked_body(bytes);
        let body = body.ok_or_else(|| Error::corrupt(path, "its checksum does not match"))?;
        let carried = carried_objects(body);
        Ok(Self {
            carried: carried.ok_or_else(|| Error::corrupt(path, "its copy is malformed"))?,
            manifest: decode_manifest(path, bytes)?,
        })
    }
}

fn checked_body(bytes: &Bytes) -> Option<Bytes> {
    let checksum = bytes.strip_prefix(MAGIC)?.try_get_u64_le().ok()?;
    let body = bytes.slice(CHECKED_FROM..);
    (Checksum::of(&body).0 == checksum).then_some(body)
}

fn carried_objects(mut body: Bytes) -> Option<Arc<[Object]>> {
    let count = body.try_get_u32_le().ok()?;
    let mut part = || {
        let length = body.try_get_u32_le().ok()? as usize;
        (length <= body.len()).then(|| body.split_to(length))
    };
    let mut objects = Vec::new();
    for _ in 0..count {
        let path = Path::parse(std::str::from_utf8(&part()?).ok()?).ok()?;
        let bytes = part()?;
        objects.push(Object { path, bytes });
    }
    Some(objects.into())
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field, Schema};
    use ferryline_protocol::ErrorCode;

    use super::*;
    use crate::format::{Shape, first_manifest};

    #[tokio::test]
    async fn every_truncation_and_every_flipped_byte_is_detected() {
        let path = Path::from("version");
        let columns = Schema::new(vec![Field::new("id", DataType::Int64, false)]);
        let shape = Shape::new(Path::from("folder"), columns.into()).unwrap();
        let mut original = CatalogObject {
            manifest: first_manifest(&shape, Vec::new(), Default::default()).unwrap(),
            carried: Arc::new([Object {
                path: Path::from("tables/a/data/b"),
                bytes: Bytes::from_static(b"rows"),
            }]),
        };
        let bytes = original.encode().await.unwrap();
        let decoded = CatalogObject::decode(&path, &bytes).unwrap();
        assert_eq!(decoded.carried, original.carried);
        assert_eq!(decoded.manifest.schema, original.manifest.schema);

        for position in 0..bytes.len() {
            let mut flipped = bytes.to_vec();
            flipped[position] ^= 1;
            for damaged in [bytes.slice(..position), flipped.into()] {
                let refusal = CatalogObject::decode(&path, &damaged).err();
                assert_eq!(refusal.map(|error| error.code()), Some(ErrorCode::Corrupt));
            }
        }
    }
}
