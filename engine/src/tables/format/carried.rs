//! A catalog version: a Lance manifest, preceded by a copy of the commit's other objects.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::carried;
use lance_table::format::Manifest;
use object_store::path::Path;

use super::{decode_manifest, encode_manifest};
use crate::error::{Error, Result};
use crate::store::storage::Object;

pub struct CatalogObject {
    pub manifest: Manifest,
    /// Empty when the objects were stored before the version was created.
    pub carried: Arc<[Object]>,
}

impl CatalogObject {
    pub async fn encode(&mut self) -> Result<Bytes> {
        let objects = self
            .carried
            .iter()
            .map(|object| (object.path.as_ref(), &object.bytes[..]));
        let prefix =
            carried::prefix(objects).ok_or_else(|| Error::internal("too much to carry"))?;
        let mut bytes = encode_manifest(&mut self.manifest, &[], prefix).await?;
        carried::seal(&mut bytes);
        Ok(bytes.into())
    }

    pub fn decode(path: &Path, bytes: &Bytes) -> Result<Self> {
        let objects = carried::parse(bytes).map_err(|fault| Error::corrupt(path, fault))?;
        let object = |(name, part)| {
            let path = Path::parse(name).map_err(|fault| Error::corrupt(path, fault))?;
            Ok(Object {
                path,
                bytes: bytes.slice_ref(part),
            })
        };
        Ok(Self {
            carried: objects.into_iter().map(object).collect::<Result<_>>()?,
            manifest: decode_manifest(path, bytes)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field, Schema};
    use ferryline_protocol::ErrorCode;

    use super::*;
    use crate::tables::format::{Shape, first_manifest};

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
