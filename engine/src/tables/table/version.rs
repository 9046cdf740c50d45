//! Making a table version: its detached number, its manifest and its pin.

use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use ferryline_protocol::{Checksum, CommitId, ContentId, Pin, TableDef};
use lance_table::format::{DETACHED_VERSION_MASK, Manifest};

use super::TableStore;
use super::{Fragment, Segment, Segments, Table};
use crate::error::Result;
use crate::store::storage::Object;
use crate::tables::format::{encode_manifest, first_manifest, reshaped_manifest};
use crate::tables::layout::Layout;

const LAST_FIELD: &str = "ferryline.last_field_id";

/// The commit that a table version is made for.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub commit: CommitId,
    pub time: DateTime<Utc>,
}

/// The first version of a new table.
pub async fn empty_table(
    store: &TableStore,
    def: Arc<TableDef>,
    stamp: Stamp,
) -> Result<(Table, Object)> {
    let layout = Arc::new(Layout::new(def)?);
    let mut manifest = first_manifest(&layout.shape, Vec::new(), stamp.time)?;
    manifest.version = detached_version(store);
    let content = ContentId(store.random.next());
    seal(layout, manifest, Vec::new(), Vec::new(), content, stamp).await
}

impl Table {
    /// The same fragments under another definition, with a manifest if the columns differ.
    pub async fn altered(
        &self,
        store: &TableStore,
        def: Arc<TableDef>,
        stamp: Stamp,
    ) -> Result<(Self, Option<Object>)> {
        let last_field = self.last_field_id();
        let layout = Arc::new(self.layout.altered(def, last_field)?);
        let (old, new) = (&self.layout.shape, &layout.shape);
        let fragments = self.fragments.clone();
        if old.arrow == new.arrow && old.field_ids() == new.field_ids() {
            let schema = layout.def.def.fingerprint();
            let (pin, manifest) = (Pin { schema, ..self.pin }, self.manifest.clone());
            return Ok((
                Self {
                    pin,
                    layout,
                    manifest,
                    fragments,
                    segments: self.segments.clone(),
                    lookups: Default::default(),
                },
                None,
            ));
        }
        let mut manifest = reshaped_manifest(&self.manifest, new, stamp.time)?;
        manifest.version = detached_version(store);
        (manifest.table_metadata).insert(LAST_FIELD.to_owned(), last_field.to_string());
        let content = match old.field_ids() == new.field_ids() {
            true => self.pin.content,
            false => ContentId(store.random.next()),
        };
        let has_its_column = |segment: &&Segment| {
            segment
                .fields
                .iter()
                .all(|id| new.lance.field_by_id(*id).is_some())
        };
        let segments = self
            .segments
            .all
            .iter()
            .filter(has_its_column)
            .cloned()
            .collect();
        let (table, object) = seal(layout, manifest, fragments, segments, content, stamp).await?;
        Ok((table, Some(object)))
    }

    /// A dropped column's id is never used again, even once no listed file holds it: a file that
    /// is staged or being compacted still may.
    fn last_field_id(&self) -> i32 {
        let noted = self.manifest.table_metadata.get(LAST_FIELD);
        let noted = noted.and_then(|id| id.parse().ok()).unwrap_or(-1);
        self.manifest.max_field_id().max(noted)
    }
}

/// Random, because racing processes build on the same version. One bit stays clear so that
/// Lance can add 1 to it.
pub fn detached_version(store: &TableStore) -> u64 {
    DETACHED_VERSION_MASK | (store.random.next() >> 2)
}

pub(super) async fn seal(
    layout: Arc<Layout>,
    mut manifest: Manifest,
    fragments: Vec<Arc<Fragment>>,
    segments: Vec<Segment>,
    content: ContentId,
    stamp: Stamp,
) -> Result<(Table, Object)> {
    let commit = stamp.commit.to_string();
    (manifest.table_metadata).insert("ferryline.commit".to_owned(), commit);
    let bytes = Bytes::from(encode_manifest(&mut manifest, &segments, Vec::new()).await?);
    let pin = Pin {
        table: layout.def.id,
        version: manifest.version,
        manifest_size: bytes.len() as u64,
        manifest_checksum: Checksum::of(&bytes),
        rows: fragments.iter().map(|f| u64::from(f.live_rows)).sum(),
        fragments: fragments.len() as u64,
        schema: layout.def.def.fingerprint(),
        content,
    };
    let path = Table::manifest_path(&pin);
    let table = Table {
        pin,
        layout,
        manifest,
        fragments,
        segments: Segments::new(segments, &bytes),
        lookups: Default::default(),
    };
    Ok((table, Object { path, bytes }))
}
