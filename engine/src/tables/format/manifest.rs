//! Lance's manifests.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};
use lance_core::datatypes::Schema;
use lance_file::format::{MAGIC, MAJOR_VERSION, MINOR_VERSION};
use lance_io::traits::WriteExt;
use lance_table::feature_flags::apply_feature_flags;
use lance_table::format::{DataStorageFormat, Fragment, IndexMetadata, Manifest, pb};
use lance_table::io::manifest::write_manifest;
use object_store::path::Path;
use prost::Message;

use super::FILE_VERSION;
use super::sink::Sink;
use crate::error::{Error, Result};

/// The manifest's offset, two version numbers and Lance's magic.
const FOOTER_BYTES: usize = 16;
const LENGTH_PREFIX_BYTES: usize = 4;

/// A manifest of these fragments, whose ids are all below `next_fragment`.
pub fn new_manifest(
    schema: &Schema,
    fragments: Vec<Fragment>,
    next_fragment: u32,
    time: DateTime<Utc>,
) -> Result<Manifest> {
    let format = DataStorageFormat::new(FILE_VERSION);
    let mut manifest = Manifest::new(schema.clone(), fragments.into(), format, HashMap::new());
    manifest.max_fragment_id = next_fragment.checked_sub(1);
    manifest.timestamp_nanos = (time.timestamp_nanos_opt().unwrap_or(0).try_into()).unwrap_or(0);
    apply_feature_flags(&mut manifest, false, true).map_err(Error::internal)?;
    Ok(manifest)
}

/// A manifest's file. It notes in `manifest` where the segments are.
pub async fn encode_manifest(
    manifest: &mut Manifest,
    segments: &[IndexMetadata],
) -> Result<Vec<u8>> {
    let mut sink = Sink::default();
    let metadata = std::mem::take(&mut manifest.table_metadata);
    let written = async {
        let segments = (!segments.is_empty()).then(|| segments.to_vec());
        let offset = write_manifest(&mut sink, manifest, segments, None).await?;
        let footer = sink.write_magics(offset, MAJOR_VERSION, MINOR_VERSION, MAGIC);
        footer.await.map(|()| offset)
    };
    let offset = written.await.map_err(Error::internal);
    manifest.table_metadata = metadata;
    with_metadata(sink.take(), offset?, &manifest.table_metadata)
}

/// Lance would write the entries in a hash map's order, and the same manifest must give the same
/// bytes for a simulation to replay. Protobuf merges messages that follow each other.
fn with_metadata(
    mut bytes: Vec<u8>,
    offset: usize,
    metadata: &HashMap<String, String>,
) -> Result<Vec<u8>> {
    let footer = bytes.split_off(bytes.len() - FOOTER_BYTES);
    for (key, value) in BTreeMap::from_iter(metadata) {
        let table_metadata = [(key.clone(), value.clone())].into();
        let entry = pb::Manifest {
            table_metadata,
            ..Default::default()
        };
        entry.encode(&mut bytes).map_err(Error::internal)?;
    }
    let length =
        u32::try_from(bytes.len() - offset - LENGTH_PREFIX_BYTES).map_err(Error::internal)?;
    bytes[offset..][..LENGTH_PREFIX_BYTES].copy_from_slice(&length.to_le_bytes());
    bytes.extend(footer);
    Ok(bytes)
}

pub fn decode_manifest(path: &Path, bytes: &[u8]) -> Result<Manifest> {
    let message = || {
        let (body, footer) = bytes.split_last_chunk::<FOOTER_BYTES>()?;
        let offset = usize::try_from(u64::from_le_bytes(*footer.first_chunk()?)).ok()?;
        let message = body.get(offset..)?.get(LENGTH_PREFIX_BYTES..)?;
        footer.ends_with(MAGIC).then_some(message)
    };
    let message = message().ok_or_else(|| Error::corrupt(path, "it is not a Lance manifest"))?;
    let message = pb::Manifest::decode(message).map_err(|fault| Error::corrupt(path, fault))?;
    Manifest::try_from(message).map_err(|fault| Error::corrupt(path, fault))
}

/// The index segments that a manifest's file lists.
pub fn decode_segments(
    path: &Path,
    bytes: &[u8],
    manifest: &Manifest,
) -> Result<Vec<IndexMetadata>> {
    let Some(offset) = manifest.index_section else {
        return Ok(Vec::new());
    };
    let decode = || {
        let (length, rest) = bytes.get(offset..)?.split_first_chunk()?;
        let section =
            pb::IndexSection::decode(rest.get(..u32::from_le_bytes(*length) as usize)?).ok()?;
        section
            .indices
            .into_iter()
            .map(|segment| segment.try_into().ok())
            .collect::<Option<_>>()
    };
    decode().ok_or_else(|| Error::corrupt(path, "its list of indexes is malformed"))
}
