//! Gathers one commit's changes to one table, and turns them into a delta.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_formats::values::batch_bytes;
use ferryline_protocol::{ContentId, ErrorCode};
use roaring::RoaringBitmap;

use super::{Address, Files, Fragment, FragmentWriter, Segment, Stamp, Table, TableStore};
use crate::error::{Error, Result};
use crate::store::storage::Object;
use crate::tables::format::{DataFile, Delta, Inline, Packing};

pub struct TableEdit {
    base: Arc<Table>,
    /// The rows that die, by their fragment's position in `base`.
    dead: BTreeMap<usize, RoaringBitmap>,
    /// The positions of the fragments that leave whole.
    removed: BTreeSet<usize>,
    added: Vec<(DataFile, RoaringBitmap)>,
    objects: Vec<Object>,
    properties: Vec<(String, String)>,
    rows_changed: bool,
    pub segments: Vec<Segment>,
}

impl TableEdit {
    pub fn new(base: Arc<Table>) -> Self {
        Self {
            segments: base.segments.to_vec(),
            base,
            dead: BTreeMap::new(),
            removed: BTreeSet::new(),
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
        self.dead.is_empty()
            && self.removed.is_empty()
            && self.added.is_empty()
            && !self.changes_segments()
    }

    fn changes_segments(&self) -> bool {
        let uuid = |segment: &Segment| segment.uuid;
        (self.segments.iter().map(uuid)).ne(self.base.segments.iter().map(uuid))
    }

    /// The dead rows of the fragment at `position`, with those of this edit.
    pub async fn deletions(
        &self,
        files: &Files,
        position: usize,
    ) -> Result<Cow<'_, RoaringBitmap>> {
        let fragment = &self.base.fragments[position];
        if self.removed.contains(&position) {
            let mut all = RoaringBitmap::new();
            all.insert_range(0..fragment.file.rows);
            return Ok(Cow::Owned(all));
        }
        let before = fragment.deletions(files).await?;
        Ok((self.dead.get(&position))
            .map_or(Cow::Borrowed(before), |more| Cow::Owned(before | more)))
    }

    /// The base's fragments that are not leaving.
    pub fn staying(&self) -> impl Iterator<Item = &Arc<Fragment>> {
        let all = self.base.fragments.iter().enumerate();
        all.filter_map(|(position, fragment)| {
            (!self.removed.contains(&position)).then_some(fragment)
        })
    }

    /// Deletes a row that is live in the base.
    pub fn delete(&mut self, row: Address) {
        if !self.removed.contains(&row.fragment) {
            self.rows_changed |= self
                .dead
                .entry(row.fragment)
                .or_default()
                .insert(row.offset);
        }
    }

    /// Deletes the rows of the fragment at `position`, and returns how many were live.
    pub fn delete_fragment(&mut self, position: usize) -> u64 {
        let live = self.remove(position);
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

    fn remove(&mut self, position: usize) -> u64 {
        let died = self.dead.remove(&position).map_or(0, |rows| rows.len());
        match self.removed.insert(position) {
            true => u64::from(self.base.fragments[position].live_rows).saturating_sub(died),
            false => 0,
        }
    }

    /// Sets an entry of the manifest's table metadata, which later versions inherit.
    pub fn set_property(&mut self, name: &str, value: String) {
        self.properties.push((name.to_owned(), value));
    }

    /// The id of the next fragment that is added.
    pub fn next_fragment(&self) -> u32 {
        self.base
            .next_fragment
            .saturating_add(self.added.len() as u32)
    }

    /// Adds rows as one new fragment, which is inline unless they are too many for that.
    pub async fn append(&mut self, store: &TableStore, rows: RecordBatch) -> Result<()> {
        let layout = &self.base.layout;
        let file = if batch_bytes(&rows) <= store.settings.max_carried_bytes {
            let nonce = store.random.next() << u8::BITS;
            DataFile::of_inline(Inline::encode(&layout.shape, rows)?, nonce)
        } else {
            let mut writer = FragmentWriter::new(layout, Packing::Dense)?;
            writer.push(rows).await?;
            let (file, objects) = Box::pin(writer.finish(store)).await?;
            self.objects.extend(objects);
            file
        };
        self.add(file, RoaringBitmap::new());
        Ok(())
    }

    /// Adds a file's rows, but for the `dead` ones. Returns whether any is left.
    pub fn add(&mut self, file: DataFile, dead: RoaringBitmap) -> bool {
        let is_added = self.push(file, dead);
        self.rows_changed |= is_added;
        is_added
    }

    /// Swaps the fragments at `positions` for a stored file that holds exactly their live rows.
    pub fn replace(&mut self, positions: &[usize], file: DataFile, dead: RoaringBitmap) {
        for position in positions {
            self.remove(*position);
        }
        self.push(file, dead);
    }

    fn push(&mut self, file: DataFile, dead: RoaringBitmap) -> bool {
        let has_live_rows = dead.len() < u64::from(file.rows);
        self.added.extend(has_live_rows.then_some((file, dead)));
        has_live_rows
    }

    /// The new version, and the objects that it needs and the store does not have yet.
    pub fn finish(mut self, store: &TableStore, stamp: Stamp) -> Result<(Table, Vec<Object>)> {
        if self.next_fragment() == u32::MAX {
            let message = "a Lance dataset has used up its 2^32 fragment ids";
            return Err(Error::new(ErrorCode::TooLarge, message)
                .with_hint("load the rows into a new store"));
        }
        let content = match self.rows_changed {
            true => ContentId(store.random.next()),
            false => self.base.pin.content,
        };
        let (delta, base) = (self.take_delta(), &self.base);
        let table = base.then(store, delta, base.layout.clone(), content, stamp)?;
        Ok((table, self.objects))
    }

    fn take_delta(&mut self) -> Delta {
        let id_at = |position: usize| self.base.fragments[position].id;
        let dead = std::mem::take(&mut self.dead).into_iter();
        let mut delta = Delta {
            dead: dead
                .map(|(position, rows)| (id_at(position), rows))
                .collect(),
            removed: self.removed.iter().copied().map(id_at).collect(),
            segments: self
                .changes_segments()
                .then(|| self.segments.drain(..).collect()),
            properties: std::mem::take(&mut self.properties),
            ..Delta::default()
        };
        for (id, (file, dead)) in (self.base.next_fragment..).zip(self.added.drain(..)) {
            delta.added.push((id, file));
            delta.dead.extend((!dead.is_empty()).then_some((id, dead)));
        }
        delta
    }
}
