//! A table version's index segments. Each covers some fragments, by their Lance ids.

use std::sync::Arc;

use ferryline_protocol::IndexDef;
use lance_table::format::IndexMetadata;
use object_store::path::Path;
use uuid::Uuid;

use super::{Fragment, Table};
use crate::store::storage::{INDEX_FOLDER, sums_path};
use crate::tables::format::Shape;

pub type Segment = IndexMetadata;

pub fn covers(segment: &Segment, fragment: u32) -> bool {
    segment
        .fragment_bitmap
        .as_ref()
        .is_some_and(|ids| ids.contains(fragment))
}

pub fn segment_folder(shape: &Shape, segment: Uuid) -> Path {
    shape
        .folder
        .clone()
        .join(INDEX_FOLDER)
        .join(segment.to_string())
}

impl Table {
    pub fn segments_of(
        &self,
        index: &IndexDef,
    ) -> impl Iterator<Item = &Segment> + Clone + use<'_> {
        let name = index.name();
        self.segments
            .iter()
            .filter(move |segment| segment.name == name)
    }

    pub fn unindexed_fragments(
        &self,
        index: &IndexDef,
    ) -> impl Iterator<Item = &Arc<Fragment>> + Clone + use<'_> {
        let segments = self.segments_of(index);
        (self.fragments.iter())
            .filter(move |f| !segments.clone().any(|segment| covers(segment, f.id)))
    }

    /// The positions of the fragments that none of `segments` covers.
    pub fn uncovered_by(&self, segments: &[&Segment]) -> Vec<usize> {
        let is_covered = |id| segments.iter().any(|segment| covers(segment, id));
        (0..self.fragments.len())
            .filter(|at| !is_covered(self.fragments[*at].id))
            .collect()
    }

    pub fn unindexed_rows(&self, index: &IndexDef) -> u64 {
        let unindexed = self.unindexed_fragments(index);
        unindexed
            .map(|fragment| u64::from(fragment.live_rows))
            .sum()
    }

    /// The files of every segment, and their sums.
    pub(super) fn segment_objects(&self) -> impl Iterator<Item = Path> {
        let folder = &self.layout.shape.folder;
        let files = self.segments.iter().flat_map(move |segment| {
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
}
