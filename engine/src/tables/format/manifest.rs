//! Manifests, built by Lance's own builder so that ids and feature flags are what it expects.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};
use lance_file::format::{MAGIC, MAJOR_VERSION, MINOR_VERSION};
use lance_io::traits::WriteExt;
use lance_table::format::{
    DataStorageFormat, Fragment, IndexMetadata, Manifest, ManifestBuildConfig, pb,
};
use lance_table::io::manifest::write_manifest;
use lance_table::transaction::{Operation, TransactionBuilder, validate_operation};
use object_store::path::Path;
use prost::Message;

use super::sink::Sink;
use super::{FILE_VERSION, Shape};
use crate::error::{Error, Result};

/// The manifest's offset, two version numbers and Lance's magic.
const FOOTER_BYTES: usize = 16;
const LENGTH_PREFIX_BYTES: usize = 4;

/// What one Lance transaction does to a dataset's fragments.
#[derive(Default)]
pub struct FragmentEdits {
    pub removed: Vec<u64>,
    /// Existing fragments with a new deletion file.
    pub updated: Vec<Fragment>,
    /// Fragments with no id yet. They come last in the new manifest, in this order.
    pub added: Vec<Fragment>,
}

/// Version 1 of a dataset.
pub fn first_manifest(
    shape: &Shape,
    fragments: Vec<Fragment>,
    time: DateTime<Utc>,
) -> Result<Manifest> {
    let operation = Operation::Overwrite {
        fragments,
        schema: shape.lance.clone(),
        config_upsert_values: None,
        initial_bases: None,
    };
    build(None, operation, time)
}

/// The version after `base`.
pub fn next_manifest(
    base: &Manifest,
    edits: FragmentEdits,
    time: DateTime<Utc>,
) -> Result<Manifest> {
    let used_ids = base.max_fragment_id().unwrap_or(0) + edits.added.len() as u64;
    if used_ids >= u64::from(u32::MAX) {
        let message = "a Lance dataset has used up its 2^32 fragment ids";
        return Err(Error::new(ferryline_protocol::ErrorCode::TooLarge, message)
            .with_hint("load the rows into a new store"));
    }
    let operation = Operation::Update {
        removed_fragment_ids: edits.removed,
        updated_fragments: edits.updated,
        new_fragments: edits.added,
        fields_modified: Vec::new(),
        compacted_sstables: Vec::new(),
        fields_for_preserving_frag_bitmap: Vec::new(),
        update_mode: None,
        inserted_rows_filter: None,
        updated_fragment_offsets: None,
    };
    build(Some(base), operation, time)
}

/// The version after `base`, with the same files under other columns. Lance reads a column that
/// a file lacks as null.
pub fn reshaped_manifest(base: &Manifest, shape: &Shape, time: DateTime<Utc>) -> Result<Manifest> {
    let mut manifest = next_manifest(base, FragmentEdits::default(), time)?;
    manifest.schema = shape.lance.clone();
    Ok(manifest)
}

fn build(base: Option<&Manifest>, operation: Operation, time: DateTime<Utc>) -> Result<Manifest> {
    let nanos = time.timestamp_nanos_opt().unwrap_or(0);
    let config = ManifestBuildConfig {
        auto_set_feature_flags: true,
        timestamp_nanos: nanos.try_into().unwrap_or(0),
        use_stable_row_ids: false,
        use_legacy_format: None,
        storage_format: Some(DataStorageFormat::new(FILE_VERSION)),
        disable_transaction_file: true,
        migration_next_row_id: None,
        activate_non_reusable_field_ids: false,
        spilled_row_lineage: Default::default(),
    };
    validate_operation(base, &operation).map_err(Error::internal)?;
    // No transaction is stored, so it needs no id.
    let transaction = TransactionBuilder::new(base.map_or(0, |base| base.version), operation)
        .uuid(String::new())
        .build();
    let built = transaction.build_manifest(base, Vec::new(), "", &config);
    let (mut manifest, _indexes) = built.map_err(Error::internal)?;
    manifest.transaction_file = None;
    Ok(manifest)
}

/// A manifest file that starts with `prefix`. Lance reads from the end and never sees it.
pub async fn encode_manifest(
    manifest: &mut Manifest,
    segments: &[IndexMetadata],
    prefix: Vec<u8>,
) -> Result<Vec<u8>> {
    let mut sink = Sink::after(prefix);
    let metadata = std::mem::take(&mut manifest.table_metadata);
    let written = async {
        let offset = write_manifest(
            &mut sink,
            manifest,
            (!segments.is_empty()).then(|| segments.to_vec()),
            None,
        )
        .await?;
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
