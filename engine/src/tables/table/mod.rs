//! One version of one table: a detached Lance manifest and its fragments.

mod caches;
mod edit;
mod files;
mod filter;
mod finder;
mod index;
mod lookup;
mod segments;
mod take;
mod version;
mod writer;

use std::sync::Arc;

use ferryline_protocol::{Checksum, Pin, TableDef};
use lance_table::format::Manifest;
use lance_table::io::commit::ManifestNamingScheme;
use object_store::path::Path;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

pub use caches::Caches;
pub use edit::TableEdit;
pub use files::{Files, TableStore, live_rows};
pub use filter::KeyFilter;
use finder::SharedKeyLookups;
pub use finder::{Finder, KeyLookups};
pub use index::KeyIndex;
pub use lookup::{Address, Lookup};
pub use segments::{Segment, Segments, covers};
pub use version::{Stamp, detached_version, empty_table};
pub use writer::{FragmentWriter, ROW_WEIGHT};

use crate::error::{Error, Result};
use crate::store::folders;
use crate::tables::format::{
    DataFile, decode_deletions, decode_manifest, decode_segments, deletions_path,
};
use crate::tables::layout::Layout;
use crate::telemetry::TABLE_OPENS;

pub struct Table {
    pub pin: Pin,
    pub layout: Arc<Layout>,
    pub manifest: Manifest,
    /// In the manifest's order. Later versions share those that they leave alone.
    pub fragments: Vec<Arc<Fragment>>,
    pub segments: Segments,
    lookups: SharedKeyLookups,
}

impl Table {
    pub fn manifest_path(pin: &Pin) -> Path {
        ManifestNamingScheme::V2.manifest_path(&folders::of_table(pin.table), pin.version)
    }

    /// Every object that this version needs.
    pub fn objects(&self) -> Vec<Path> {
        let of_fragment = |f: &Arc<Fragment>| {
            f.file
                .paths(&self.layout.shape)
                .chain(f.deletions_path.clone())
        };
        self.fragments
            .iter()
            .flat_map(of_fragment)
            .chain(self.segment_objects())
            .chain([Self::manifest_path(&self.pin)])
            .collect()
    }

    /// About what it holds in memory, once its deletions are read.
    pub fn bytes(&self) -> usize {
        const FRAGMENT_BYTES: usize = 512;
        let deletions =
            |f: &Fragment| (2 * (f.file.rows - f.live_rows) as usize).min(f.file.rows as usize / 8);
        let fragments = self.fragments.iter().map(|f| FRAGMENT_BYTES + deletions(f));
        fragments.sum::<usize>()
            + self.segments.bytes()
            + FRAGMENT_BYTES * self.layout.shape.lance.fields.len()
    }

    pub async fn open(files: &Files, def: &Arc<TableDef>, pin: Pin) -> Result<Self> {
        metrics::counter!(TABLE_OPENS).increment(1);
        let path = Self::manifest_path(&pin);
        let bytes = files.reader().whole(&path).await?;
        if (bytes.len() as u64, Checksum::of(&bytes)) != (pin.manifest_size, pin.manifest_checksum)
        {
            return Err(Error::corrupt(&path, "its checksum does not match"));
        }
        let manifest = decode_manifest(&path, &bytes)?;
        let layout = Layout::stored(def.clone(), &manifest.schema)
            .ok_or_else(|| Error::corrupt(&path, "its columns are not the schema's"))?;
        let fragment = |listed| {
            let file = DataFile::of(listed, &path)?;
            Ok(Arc::new(Fragment::new(&layout, listed, file, None)))
        };
        let fragments: Result<_> = manifest.fragments.iter().map(fragment).collect();
        Ok(Self {
            pin,
            fragments: fragments?,
            segments: Segments::new(decode_segments(&path, &bytes, &manifest)?, &bytes),
            layout: Arc::new(layout),
            manifest,
            lookups: SharedKeyLookups::default(),
        })
    }
}

/// A data file and the rows of it that are dead in this version.
pub struct Fragment {
    pub file: DataFile,
    pub live_rows: u32,
    deletions_path: Option<Path>,
    deletions: OnceCell<RoaringBitmap>,
}

impl Fragment {
    fn new(
        layout: &Layout,
        listed: &lance_table::format::Fragment,
        file: DataFile,
        deletions: Option<RoaringBitmap>,
    ) -> Self {
        let dead = listed.deletion_file.as_ref();
        let dead = dead.and_then(|file| file.num_deleted_rows).unwrap_or(0);
        let deletions_path = deletions_path(&layout.shape.folder, listed);
        let known = deletions.or_else(|| deletions_path.is_none().then(RoaringBitmap::new));
        Self {
            live_rows: (file.rows as usize).saturating_sub(dead) as u32,
            file,
            deletions_path,
            deletions: OnceCell::new_with(known),
        }
    }

    /// Whether the same rows of its file are dead in both, as far as can be told without reading.
    pub fn has_the_deletions_of(&self, other: &Self) -> bool {
        self.deletions_path == other.deletions_path
    }

    /// The deletions must have been read.
    fn is_live(&self, offset: u32) -> bool {
        !self
            .deletions
            .get()
            .is_some_and(|dead| dead.contains(offset))
    }

    /// The offsets of the dead rows.
    pub async fn deletions(&self, files: &Files) -> Result<&RoaringBitmap> {
        let read = async || match &self.deletions_path {
            Some(path) => decode_deletions(path, &files.reader().whole(path).await?),
            None => Ok(RoaringBitmap::new()),
        };
        self.deletions.get_or_try_init(read).await
    }
}
