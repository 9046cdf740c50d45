//! What a table version is made of. A manifest gives that of a base, and each delta changes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferryline_protocol::{Checksum, Pin, TableId};
use lance_core::datatypes::Schema;
use lance_table::format::Manifest;
use lance_table::io::commit::ManifestNamingScheme;
use object_store::path::Path;
use tokio::sync::OnceCell;

use super::{Files, Fragment, Segment, View, covers};
use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::Object;
use crate::tables::format::{DataFile, Delta, decode_manifest, decode_segments};
use crate::telemetry::TABLE_OPENS;

pub fn manifest_path(table: TableId, version: u64) -> Path {
    ManifestNamingScheme::V2.manifest_path(&folders::of_table(table), version)
}

/// Cloning it copies no fragment.
#[derive(Clone, Default)]
pub struct Contents {
    pub schema: Arc<Schema>,
    /// By id. Later versions share those that they leave alone.
    pub fragments: Vec<Arc<Fragment>>,
    /// Above every id that the table has used.
    pub next_fragment: u32,
    /// The manifest's table metadata.
    pub properties: Arc<BTreeMap<String, String>>,
    pub segments: Arc<[Segment]>,
    pub(super) view: Arc<OnceCell<View>>,
}

impl Contents {
    /// A pin's base, from the store.
    pub async fn read(files: &Files, pin: &Pin) -> Result<Self> {
        if pin.version == 0 {
            return Ok(Self::default());
        }
        metrics::counter!(TABLE_OPENS).increment(1);
        let path = manifest_path(pin.table, pin.version);
        let bytes = files.reader().whole(&path).await?;
        if (bytes.len() as u64, Checksum::of(&bytes)) != (pin.manifest_size, pin.manifest_checksum)
        {
            return Err(Error::corrupt(&path, "its checksum does not match"));
        }
        Self::decode(pin.table, Object { path, bytes })
    }

    pub(super) fn decode(table: TableId, file: Object) -> Result<Self> {
        let (path, folder) = (&file.path, folders::of_table(table));
        let manifest = decode_manifest(path, &file.bytes)?;
        let foreign = || Error::corrupt(path, "Ferryline did not write its fragments");
        let fragment = |listed: &lance_table::format::Fragment| {
            let id = listed.id.try_into().map_err(|_| foreign())?;
            let whole = Fragment::new(id, DataFile::of(listed, path)?);
            Ok(Arc::new(match listed.deletion_file.clone() {
                Some(deletions) => whole.with_deletion_file(&folder, deletions, None),
                None => whole,
            }))
        };
        let fragments: Vec<_> = manifest
            .fragments
            .iter()
            .map(fragment)
            .collect::<Result<_>>()?;
        if !fragments.is_sorted_by(|one, next| one.id < next.id) {
            return Err(foreign());
        }
        let next_fragment = manifest.max_fragment_id().map_or(0, |id| id + 1);
        let contents = Self {
            schema: Arc::new(manifest.schema.clone()),
            next_fragment: next_fragment.try_into().map_err(|_| foreign())?,
            properties: Arc::new(manifest.table_metadata.clone().into_iter().collect()),
            segments: decode_segments(path, &file.bytes, &manifest)?.into(),
            fragments,
            view: Arc::default(),
        };
        Ok(contents.stored_as(manifest, file))
    }

    /// Notes the stored manifest that has exactly these contents.
    pub(super) fn stored_as(self, manifest: Manifest, file: Object) -> Self {
        // Lance reads the list of segments from the file.
        let objects = Vec::from_iter((!self.segments.is_empty()).then_some(file));
        let view = Arc::new(OnceCell::from(View { manifest, objects }));
        Self { view, ..self }
    }

    pub fn position(&self, id: u32) -> Option<usize> {
        self.fragments
            .binary_search_by_key(&id, |fragment| fragment.id)
            .ok()
    }

    /// The one rule for a delta, at its publisher and at every reader. `None` if it does not fit.
    pub(super) fn apply(&mut self, delta: &Delta) -> Option<()> {
        for (id, file) in &delta.added {
            self.next_fragment = id
                .checked_add(1)
                .filter(|next| *next > self.next_fragment)?;
            self.fragments
                .push(Arc::new(Fragment::new(*id, file.clone())));
        }
        for (id, rows) in &delta.dead {
            let position = self.position(*id)?;
            self.fragments[position] = Arc::new(self.fragments[position].without(rows)?);
        }
        for id in &delta.removed {
            self.fragments.remove(self.position(*id)?);
        }
        self.fragments.retain(|fragment| fragment.live_rows > 0);
        if let Some(schema) = &delta.schema {
            self.schema = schema.clone();
        }
        if !delta.properties.is_empty() {
            Arc::make_mut(&mut self.properties).extend(delta.properties.iter().cloned());
        }
        self.set_segments(
            delta
                .segments
                .clone()
                .unwrap_or_else(|| self.segments.clone()),
        );
        self.view = Arc::default();
        Some(())
    }

    /// A segment keeps the ids of fragments that are gone, since by those Lance knows its dead rows.
    /// It ends with the last one.
    fn set_segments(&mut self, all: Arc<[Segment]>) {
        let is_in_use = |segment: &&Segment| {
            self.fragments
                .iter()
                .any(|fragment| covers(segment, fragment.id))
        };
        self.segments = match all.iter().all(|segment| is_in_use(&segment)) {
            true => all,
            false => all.iter().filter(is_in_use).cloned().collect(),
        };
    }

    pub fn rows(&self) -> u64 {
        self.fragments.iter().map(|f| u64::from(f.live_rows)).sum()
    }

    /// The size of all its files, dead rows included.
    pub fn file_bytes(&self) -> u64 {
        self.fragments.iter().map(|f| f.file.size).sum()
    }

    /// The fragments that are Lance files. Only those are compacted and indexed.
    pub fn stored_fragments(&self) -> impl Iterator<Item = &Arc<Fragment>> + Clone {
        self.fragments.iter().filter(|f| !f.file.is_inline())
    }

    pub fn inline_fragments(&self) -> impl DoubleEndedIterator<Item = &Arc<Fragment>> {
        self.fragments.iter().filter(|f| f.file.is_inline())
    }

    /// How many fragments it has as plain Lance.
    pub(super) fn lance_fragments(&self) -> u64 {
        (self.stored_fragments().count() + self.inline_fragments().take(1).count()) as u64
    }

    /// About what a base holds in memory, once its deletions are read.
    pub fn bytes(&self) -> usize {
        const ITEM_BYTES: usize = 512;
        let deletions =
            |f: &Fragment| (2 * (f.file.rows - f.live_rows) as usize).min(f.file.rows as usize / 8);
        let fragments = self.fragments.iter().map(|f| ITEM_BYTES + deletions(f));
        let held = self.view.get().into_iter().flat_map(|view| &view.objects);
        fragments.sum::<usize>()
            + held.map(|object| 2 * object.bytes.len()).sum::<usize>()
            + ITEM_BYTES * self.schema.fields.len()
    }
}
