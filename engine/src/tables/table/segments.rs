//! A table version's index segments. Each covers some fragments, by their Lance ids.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::IndexDef;
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance_table::format::{IndexMetadata, Manifest};
use lance_table::io::commit::ConditionalPutCommitHandler;
use object_store::ObjectStore;
use object_store::path::Path;

use super::{Fragment, Table, TableStore};
use crate::error::{Error, Result};
use crate::store::storage::{INDEX_FOLDER, Object, for_lance, sums_path};
use crate::tables::format::WHOLE_FILE_BYTES;

pub type Segment = IndexMetadata;

/// The segments, and the manifest's file if there are any, since Lance reads their list from it.
#[derive(Clone, Default)]
pub struct Segments {
    pub all: Arc<[Segment]>,
    manifest: Option<Bytes>,
}

impl Segments {
    pub fn new(all: Vec<Segment>, manifest: &Bytes) -> Self {
        Self {
            manifest: (!all.is_empty()).then(|| manifest.clone()),
            all: all.into(),
        }
    }

    pub fn bytes(&self) -> usize {
        2 * self.manifest.as_ref().map_or(0, Bytes::len)
    }
}

pub fn covers(segment: &Segment, fragment: u64) -> bool {
    segment
        .fragment_bitmap
        .as_ref()
        .is_some_and(|ids| ids.contains(fragment as u32))
}

impl Table {
    pub fn segments_of(
        &self,
        index: &IndexDef,
    ) -> impl Iterator<Item = &Segment> + Clone + use<'_> {
        let name = index.name();
        self.segments
            .all
            .iter()
            .filter(move |segment| segment.name == name)
    }

    /// Each fragment with its Lance id.
    pub fn numbered_fragments(&self) -> impl Iterator<Item = (u64, &Arc<Fragment>)> + Clone {
        self.manifest
            .fragments
            .iter()
            .map(|listed| listed.id)
            .zip(&self.fragments)
    }

    pub fn unindexed_fragments(
        &self,
        index: &IndexDef,
    ) -> impl Iterator<Item = (u64, &Arc<Fragment>)> + use<'_> {
        let segments = self.segments_of(index);
        self.numbered_fragments()
            .filter(move |(id, _)| !segments.clone().any(|segment| covers(segment, *id)))
    }

    pub fn unindexed_rows(&self, index: &IndexDef) -> u64 {
        self.unindexed_fragments(index)
            .map(|(_, fragment)| u64::from(fragment.live_rows))
            .sum()
    }

    /// The files of every segment, and their sums.
    pub(super) fn segment_objects(&self) -> impl Iterator<Item = Path> {
        let folder = &self.layout.shape.folder;
        let files = self.segments.all.iter().flat_map(move |segment| {
            let path = move |name: &str| {
                Path::from(format!("{folder}/{INDEX_FOLDER}/{}/{name}", segment.uuid))
            };
            segment
                .files
                .iter()
                .flatten()
                .map(move |file| path(&file.path))
        });
        files.flat_map(|file| sums_path(&file).into_iter().chain([file]))
    }

    /// What saves Lance a request when it opens this version.
    pub fn preloaded(&self) -> Option<Object> {
        Some(Object {
            path: Self::manifest_path(&self.pin),
            bytes: self.segments.manifest.clone()?,
        })
    }

    /// A manifest of this table as Lance's own dataset, whose files are read through `view`.
    pub async fn dataset(
        &self,
        store: &TableStore,
        manifest: Manifest,
        view: Arc<dyn ObjectStore>,
    ) -> Result<Dataset> {
        let folder = &self.layout.shape.folder;
        let opening = DatasetBuilder::load_by_uri(
            store.caches.lance.clone(),
            Some(manifest),
            None,
            format!("memory:///{folder}"),
            None,
            for_lance(view, WHOLE_FILE_BYTES)?,
            folder.clone(),
            Arc::new(ConditionalPutCommitHandler),
            None,
            None,
        );
        Box::pin(opening)
            .await
            .map_err(|fault| Error::corrupt(folder, fault))
    }
}
