//! The objects that find a large data file's rows by key and by unique value.
//!
//! The file's name lists the groups of columns that it was indexed by, the key first. `<id>.keys` is the
//! key's filter. `<id>.index` has the other groups' filters, and then every group's index. A file of
//! format 1 lists no group, and has only the first object.

use bytes::Bytes;
use ferryline_formats::values::KeyList;
use object_store::path::Path;

use super::key_filter::{encode_filter, filter_pages};
use super::pages::{Pages, pages_path};
use super::stored_index::{encode_index, index_pages};
use super::{DataFile, Shape};
use crate::store::storage::Object;

/// The keys of a file with fewer rows are as cheap to read as a filter of them.
const FILTER_FROM_ROWS: u32 = 1024;
/// A file system allows a name 255 bytes.
const MAX_NAME_BYTES: usize = 200;

/// The position of a group among those that a file was indexed by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct IndexedGroup(usize);

impl IndexedGroup {
    pub const KEY: Self = Self(0);
}

/// What a file's name calls some columns: their field ids, which stay through a rename.
pub fn group_name(shape: &Shape, columns: &[usize]) -> String {
    Vec::from_iter(
        columns
            .iter()
            .map(|at| shape.lance.fields[*at].id.to_string()),
    )
    .join("_")
}

impl DataFile {
    /// Whether it is large enough to have such objects.
    pub fn is_filtered(&self) -> bool {
        !self.is_inline() && !self.is_small() && self.rows >= FILTER_FROM_ROWS
    }

    pub(super) fn group_names(&self) -> impl Iterator<Item = &str> {
        let stem = self
            .lance
            .path
            .strip_suffix(".lance")
            .filter(|_| self.is_filtered());
        stem.unwrap_or_default().split('-').skip(1)
    }

    /// Names a new file after as many of these groups as fit.
    pub fn indexed_by<'a>(mut self, groups: impl Iterator<Item = &'a str>) -> Self {
        let mut stem = self.id.to_string().replace(".lance", "");
        for group in groups {
            if stem.len() + group.len() > MAX_NAME_BYTES || !self.is_filtered() {
                break;
            }
            stem = format!("{stem}-{group}");
        }
        self.lance.path = stem + ".lance";
        self
    }

    /// `None` if it has no stored index of the group with this name.
    pub fn indexed(&self, group: &str) -> Option<IndexedGroup> {
        self.group_names()
            .position(|name| name == group)
            .filter(|_| !self.is_converted())
            .map(IndexedGroup)
    }

    /// Whether writing it anew would give it an index of more of these groups.
    pub fn lacks_an_index<'a>(&self, groups: impl Iterator<Item = &'a str>) -> bool {
        self.clone()
            .indexed_by(groups)
            .group_names()
            .any(|group| self.indexed(group).is_none())
    }

    pub fn filter(&self, IndexedGroup(group): IndexedGroup) -> Pages {
        let count = filter_pages(self.rows);
        match group.checked_sub(1) {
            None => Pages::whole(self.id, count),
            Some(before) => Pages {
                first: before * count,
                count,
                ..self.index_object()
            },
        }
    }

    pub fn index(&self, IndexedGroup(group): IndexedGroup) -> Pages {
        let (all, count) = (self.index_object(), index_pages(self.rows));
        Pages {
            first: all.total - (self.group_names().count() - group) * count,
            count,
            ..all
        }
    }

    fn index_object(&self) -> Pages {
        let groups = self.group_names().count();
        Pages::whole(
            self.id,
            groups.saturating_sub(1) * filter_pages(self.rows) + groups * index_pages(self.rows),
        )
    }

    pub fn filter_path(&self, shape: &Shape, group: IndexedGroup) -> Path {
        pages_path(
            &shape.folder,
            self.id,
            if group == IndexedGroup::KEY {
                "keys"
            } else {
                "index"
            },
        )
    }

    pub fn index_path(&self, shape: &Shape) -> Path {
        pages_path(&shape.folder, self.id, "index")
    }

    pub(super) fn lookup_paths(&self, shape: &Shape) -> [Option<Path>; 2] {
        [
            self.is_filtered()
                .then(|| self.filter_path(shape, IndexedGroup::KEY)),
            self.group_names().next().map(|_| self.index_path(shape)),
        ]
    }

    /// The two objects, from the values of the groups that it is indexed by.
    pub async fn lookups(&self, shape: &Shape, values: &[&KeyList]) -> Option<LookupObjects> {
        let [keys, index] = self.lookup_paths(shape);
        let mut bytes = [self.filter(IndexedGroup::KEY), self.index_object()]
            .map(|pages| vec![0; keys.as_ref().map_or(0, |_| pages.bytes())]);
        let keys = keys?;
        encode_filter(
            self.filter(IndexedGroup::KEY),
            values[0].all_encoded(),
            &mut bytes[0],
        )
        .await;
        for (group, list) in values.iter().enumerate().take(self.group_names().count()) {
            let (filter, index) = (
                self.filter(IndexedGroup(group)),
                self.index(IndexedGroup(group)),
            );
            if group > 0 {
                encode_filter(
                    filter,
                    list.present().map(|(_, value)| value),
                    &mut bytes[1][filter.place()],
                )
                .await;
            }
            encode_index(index, list.present(), &mut bytes[1][index.place()]).await;
        }
        let [filter, rest] = bytes.map(Bytes::from);
        Some(LookupObjects {
            keys: Object {
                path: keys,
                bytes: filter,
            },
            index: index.map(|path| Object { path, bytes: rest }),
        })
    }
}

pub struct LookupObjects {
    pub keys: Object,
    pub index: Option<Object>,
}

impl LookupObjects {
    pub fn into_objects(self) -> impl Iterator<Item = Object> {
        [self.keys].into_iter().chain(self.index)
    }
}
