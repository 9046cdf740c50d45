//! Lance's files, encoded into memory and decoded again, without Lance's commit path.

mod conversion;
mod data_file;
mod deletions;
mod delta;
mod encoder;
mod inline;
mod jsonb;
mod key_filter;
mod lookups;
mod manifest;
mod origins;
mod pages;
mod sink;
mod stored_index;

use std::collections::BTreeSet;

use arrow::datatypes::SchemaRef;
use ferryline_protocol::envelope;
use lance_file::version::ConcreteFileVersion;
use object_store::path::Path;

pub use conversion::{ColumnSource, Conversion};
pub use data_file::{DataFile, Selection, WHOLE_FILE_BYTES};
pub use deletions::{decode_deletions, encode_deletions};
pub use delta::{Delta, DeltaMessage, Tail, extends};
pub use encoder::{FileEncoder, Packing};
pub use inline::Inline;
pub use jsonb::{batch_as, with_json_as};
pub use key_filter::Probe;
pub use lookups::{IndexedGroup, LookupObjects, group_name};
pub use manifest::{decode_manifest, decode_segments, encode_manifest, new_manifest};
pub use origins::{ORIGINS_FROM_BYTES, Origin, encode_origins, origins_path, read_origins};
pub use pages::Pages;
pub use stored_index::{ValueDigest, block_count, block_range};

use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::BlockSums;

const FILE_VERSION: ConcreteFileVersion = ConcreteFileVersion::V2_2;

/// One Lance dataset's folder and columns.
#[derive(Debug, Clone)]
pub struct Shape {
    pub folder: Path,
    pub arrow: SchemaRef,
    /// The same columns with their field ids.
    pub lance: lance_core::datatypes::Schema,
}

impl Shape {
    /// The shape of a new dataset.
    pub fn new(folder: Path, arrow: SchemaRef) -> Result<Self> {
        let lance = arrow.as_ref().try_into().map_err(Error::internal)?;
        Ok(Self {
            folder,
            arrow,
            lance,
        })
    }

    /// Each column's identity, which a rename of its type or a new position does not change.
    pub fn field_ids(&self) -> BTreeSet<i32> {
        self.lance.fields.iter().map(|field| field.id).collect()
    }

    /// The schema of the given columns, in the given order.
    pub fn project(&self, columns: &[usize]) -> Result<SchemaRef> {
        match columns.iter().copied().eq(0..self.arrow.fields().len()) {
            true => Ok(self.arrow.clone()),
            false => Ok(self.arrow.project(columns).map_err(Error::internal)?.into()),
        }
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.arrow.fields().len()).collect()
    }
}

/// Checks an object that holds its own checksum. Any other passes.
pub fn check_sealed(path: &Path, bytes: &bytes::Bytes) -> Result<()> {
    match path.extension() {
        Some("sums") => BlockSums::decode(path, bytes).map(drop),
        Some("keys" | "index") => pages::check_pages(path, bytes),
        Some("origins") => origins::decode_origins(path, bytes).map(drop),
        Some("manifest") if path.as_ref().starts_with(folders::CATALOGS) => {
            (envelope::open(bytes).map(drop)).map_err(|fault| Error::corrupt(path, fault))
        }
        _ => Ok(()),
    }
}

/// One of Lance's errors, without the place in its own source that it ends with.
pub fn cause_of(fault: &lance_core::Error) -> String {
    without_source_paths(&fault.to_string())
}

/// Lance ends a message with the place in its source, as a path of the machine that built it.
pub fn without_source_paths(message: &str) -> String {
    let is_place = |part: &&str| part.contains(".rs:");
    let parts = Vec::from_iter(message.split(", ").filter(|part| !is_place(part)));
    parts.join(", ")
}
