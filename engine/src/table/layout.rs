//! A type's columns as Arrow and Lance know them.

use std::sync::Arc;

use ferryline_protocol::{Checksum, GroupId, Result, TableDef};

use crate::cache::CacheKey;
use crate::format::{FileId, Shape};
use crate::values::arrow_schema;

pub struct Layout {
    pub def: Arc<TableDef>,
    pub shape: Shape,
    /// Fingerprints of field ids, which keep their meaning when names and positions change.
    all_fields: Checksum,
    group_fields: Vec<Checksum>,
}

impl Layout {
    /// The layout of a new table.
    pub fn new(def: Arc<TableDef>) -> Result<Self> {
        let shape = Shape::new(super::folder(def.id), arrow_schema(&def.def))?;
        Ok(Self::with_shape(def, shape))
    }

    /// The layout of a stored table, or `None` if its columns are not the type's.
    pub fn stored(def: Arc<TableDef>, lance: &lance_core::datatypes::Schema) -> Option<Self> {
        let stored = lance.fields.iter().map(|field| &field.name);
        if !stored.eq(def.def.columns().iter().map(|column| &column.name)) {
            return None;
        }
        let shape = Shape {
            folder: super::folder(def.id),
            arrow: arrow_schema(&def.def),
            lance: lance.clone(),
        };
        Some(Self::with_shape(def, shape))
    }

    fn with_shape(def: Arc<TableDef>, shape: Shape) -> Self {
        let fingerprint = |columns: &[usize]| {
            let ids = columns.iter().map(|at| shape.lance.fields[*at].id);
            Checksum::of(&ids.flat_map(i32::to_le_bytes).collect::<Vec<u8>>())
        };
        Self {
            all_fields: fingerprint(&shape.all_columns()),
            group_fields: def.groups.iter().map(|g| fingerprint(&g.columns)).collect(),
            def,
            shape,
        }
    }

    pub(super) fn rows_key(&self, file: FileId) -> CacheKey {
        (file, self.all_fields)
    }

    pub(super) fn index_key(&self, file: FileId, group: GroupId) -> CacheKey {
        (file, self.group_fields[group.index()])
    }
}
