//! Gathers one commit's changes to one table, and turns them into its next version.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use ferryline_formats::values::batch_bytes;
use ferryline_protocol::ContentId;
use lance_table::format::Manifest;
use roaring::RoaringBitmap;

use super::TableStore;
use super::version::{detached_version, seal};
use super::{Address, Files, Fragment, FragmentWriter, Segment, Stamp, Table, covers};
use crate::error::{Error, Result};
use crate::store::storage::{FileId, Object};
use crate::tables::format::{
    DataFile, FragmentEdits, Packing, deletions_path, encode_deletions, next_manifest,
};

/// The most bytes of rows that a commit stores with [`Packing::Quick`].
const QUICK_BYTES: usize = 192 << 10;

pub struct TableEdit {
    base: Arc<Table>,
    /// All the dead rows of each fragment that has new ones, by its position in `base`.
    deletions: HashMap<usize, RoaringBitmap>,
    added: Vec<(DataFile, RoaringBitmap)>,
    objects: Vec<Object>,
    properties: Vec<(String, String)>,
    rows_changed: bool,
    pub segments: Vec<Segment>,
}

/// A fragment that is new, or has new deletions.
struct Rewritten {
    file: DataFile,
    deletions: RoaringBitmap,
    encoded_deletions: Bytes,
}

impl TableEdit {
    pub fn new(base: Arc<Table>) -> Self {
        Self {
            segments: base.segments.all.to_vec(),
            base,
            deletions: HashMap::new(),
            added: Vec::new(),
            objects: Vec::new(),
            properties: Vec::new(),
            rows_changed: false,
        }
    }

    pub fn base(&self) -> &Arc<Table> {
        &self.base
    }

    /// Whether the table's content differs, and not only its files.
    pub fn rows_changed(&self) -> bool {
        self.rows_changed
    }

    pub fn is_empty(&self) -> bool {
        let uuid = |segment: &Segment| segment.uuid;
        self.deletions.is_empty()
            && self.added.is_empty()
            && self
                .segments
                .iter()
                .map(uuid)
                .eq(self.base.segments.all.iter().map(uuid))
    }

    /// The dead rows of the fragment at `position`, with those of this edit.
    pub async fn deletions<'a>(
        &'a self,
        files: &Files,
        position: usize,
    ) -> Result<&'a RoaringBitmap> {
        match self.deletions.get(&position) {
            Some(edited) => Ok(edited),
            None => self.base.fragments[position].deletions(files).await,
        }
    }

    pub async fn delete(&mut self, files: &Files, row: Address) -> Result<()> {
        if !self.deletions.contains_key(&row.fragment) {
            let before = self.deletions(files, row.fragment).await?.clone();
            self.deletions.insert(row.fragment, before);
        }
        let dead = self.deletions.entry(row.fragment).or_default();
        self.rows_changed |= dead.insert(row.offset);
        Ok(())
    }

    /// Deletes the rows of the fragment at `position`, and returns how many were live.
    pub fn delete_fragment(&mut self, position: usize) -> u64 {
        let live = self.retire(position);
        self.rows_changed |= live > 0;
        live
    }

    /// Deletes every stored row, and returns how many were live.
    pub fn delete_all(&mut self) -> u64 {
        let positions = 0..self.base.fragments.len();
        positions
            .map(|position| self.delete_fragment(position))
            .sum()
    }

    fn retire(&mut self, position: usize) -> u64 {
        let fragment = &self.base.fragments[position];
        let mut all = RoaringBitmap::new();
        all.insert_range(0..fragment.file.rows);
        match self.deletions.insert(position, all) {
            Some(dead) => u64::from(fragment.file.rows).saturating_sub(dead.len()),
            None => fragment.live_rows.into(),
        }
    }

    /// Sets an entry of the manifest's table metadata, which later versions inherit.
    pub fn set_property(&mut self, name: &str, value: String) {
        self.properties.push((name.to_owned(), value));
    }

    /// Adds rows as one new fragment.
    pub async fn append(&mut self, store: &TableStore, rows: RecordBatch) -> Result<()> {
        // Compression may keep a larger commit within what its version can carry.
        let packing = match batch_bytes(&rows) <= QUICK_BYTES {
            true => Packing::Quick,
            false => Packing::Dense,
        };
        let mut writer = FragmentWriter::new(&self.base.layout, packing)?;
        writer.push(rows).await?;
        let (file, objects) = writer.finish(store).await?;
        self.add(file, RoaringBitmap::new(), objects);
        Ok(())
    }

    /// Adds a file's rows, but for the `dead` ones. `objects` are what is not stored yet.
    pub fn add(&mut self, file: DataFile, dead: RoaringBitmap, objects: Vec<Object>) {
        if dead.len() < u64::from(file.rows) {
            self.added.push((file, dead));
            self.objects.extend(objects);
            self.rows_changed = true;
        }
    }

    /// Swaps the fragments at `positions` for a stored file that holds exactly their live rows.
    pub fn replace(&mut self, positions: &[usize], file: DataFile, dead: RoaringBitmap) {
        for position in positions {
            self.retire(*position);
        }
        if dead.len() < u64::from(file.rows) {
            self.added.push((file, dead));
        }
    }

    /// The new version, and the objects that it needs and the store does not have yet.
    pub async fn finish(
        mut self,
        store: &TableStore,
        stamp: Stamp,
    ) -> Result<(Table, Vec<Object>)> {
        let version = detached_version(store);
        let (edits, rewritten) = self.fragment_edits(version)?;
        let mut manifest = next_manifest(&self.base.manifest, edits, stamp.time)?;
        manifest.version = version;
        manifest.table_metadata.extend(self.properties.drain(..));
        let fragments = self.fragments(&manifest, rewritten)?;
        let content = match self.rows_changed {
            true => ContentId(store.random.next()),
            false => self.base.pin.content,
        };
        let layout = self.base.layout.clone();
        // A segment keeps the ids of fragments that are gone: by those, Lance knows its dead rows.
        self.segments.retain(|segment| {
            manifest
                .fragments
                .iter()
                .any(|listed| covers(segment, listed.id))
        });
        let (table, object) =
            seal(layout, manifest, fragments, self.segments, content, stamp).await?;
        self.objects.push(object);
        Ok((table, self.objects))
    }

    fn fragment_edits(
        &mut self,
        version: u64,
    ) -> Result<(FragmentEdits, HashMap<FileId, Rewritten>)> {
        let mut rewritten = HashMap::new();
        let mut rewrite = |mut listed: lance_table::format::Fragment, file: DataFile, dead| {
            let mut encoded_deletions = Bytes::new();
            if !RoaringBitmap::is_empty(&dead) {
                let (deletion_file, bytes) = encode_deletions(&dead, version)?;
                (listed.deletion_file, encoded_deletions) = (Some(deletion_file), bytes);
            }
            let fragment = Rewritten {
                file,
                deletions: dead,
                encoded_deletions,
            };
            rewritten.insert(fragment.file.id, fragment);
            Ok::<_, Error>(listed)
        };
        let mut edits = FragmentEdits::default();
        for (position, dead) in self.deletions.drain() {
            let listed = &self.base.manifest.fragments[position];
            let file = &self.base.fragments[position].file;
            match dead.len() < u64::from(file.rows) {
                true => (edits.updated).push(rewrite(listed.clone(), file.clone(), dead)?),
                false => edits.removed.push(listed.id),
            }
        }
        for (file, dead) in self.added.drain(..) {
            edits.added.push(rewrite(file.fragment(), file, dead)?);
        }
        Ok((edits, rewritten))
    }

    /// Pairs each listed fragment with its state. A deletion file's name holds its fragment's id,
    /// so those files get their places only now.
    fn fragments(
        &mut self,
        manifest: &Manifest,
        mut rewritten: HashMap<FileId, Rewritten>,
    ) -> Result<Vec<Arc<Fragment>>> {
        let layout = &self.base.layout;
        let mut kept = self.base.fragments.iter();
        let mut fragments = Vec::with_capacity(manifest.fragments.len());
        for listed in manifest.fragments.iter() {
            let id = DataFile::of(listed, &layout.shape.folder)?.id;
            let Some(new) = rewritten.remove(&id) else {
                let same = kept.find(|fragment| fragment.file.id == id).cloned();
                fragments.push(same.ok_or_else(|| Error::internal("Lance reordered fragments"))?);
                continue;
            };
            if let Some(path) = deletions_path(&layout.shape.folder, listed) {
                let bytes = new.encoded_deletions;
                self.objects.push(Object { path, bytes });
            }
            let fragment = Fragment::new(layout, listed, new.file, Some(new.deletions));
            fragments.push(Arc::new(fragment));
        }
        Ok(fragments)
    }
}
