//! A type's columns as Arrow and Lance know them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use ferryline_formats::values::{RowSchema, arrow_schema};
use ferryline_protocol::{Checksum, ColumnId, ColumnIds, GroupId, TableDef};
use lance_core::datatypes::Field;

use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::FileId;
use crate::tables::format::Shape;

/// A data file, and the fingerprint of the columns that were taken from it.
pub type CacheKey = (FileId, Checksum);

pub struct Layout {
    pub def: Arc<TableDef>,
    pub shape: Shape,
    pub rows: RowSchema,
    /// Fingerprints of fields. A name may have passed to another column, and on another branch
    /// so may an id.
    all_fields: Checksum,
    group_fields: Vec<Checksum>,
}

impl Layout {
    /// The layout of a new table.
    pub fn new(def: Arc<TableDef>) -> Result<Self> {
        let shape = Shape::new(folders::of_table(def.id), arrow_schema(&def.def))?;
        Ok(Self::with_shape(def, shape))
    }

    /// The layout of a stored table, or `None` if its columns are not the type's.
    pub fn stored(def: Arc<TableDef>, lance: &lance_core::datatypes::Schema) -> Option<Self> {
        let stored = lance.fields.iter().map(|field| &field.name);
        if !stored.eq(def.def.columns().iter().map(|column| &column.name)) {
            return None;
        }
        let shape = Shape {
            folder: folders::of_table(def.id),
            arrow: columns_over(&def, lance),
            lance: lance.clone(),
        };
        Some(Self::with_shape(def, shape))
    }

    /// The layout for another definition of the table. New columns get ids after `last_field`.
    pub fn altered(&self, def: Arc<TableDef>, last_field: i32) -> Result<Self> {
        let mut before = self.shape.lance.clone();
        let mut stays = self.def.def.columns().iter().enumerate().map(|(at, was)| {
            let ids = def.column_ids.get(&was.name);
            def.def.columns().iter().any(|is| is.matches(was))
                && ids.is_none_or(|ids| !ids.is_disjoint(&self.column_ids(at)))
        });
        before.fields.retain(|_| stays.next() == Some(true));
        let mut shape = Shape::new(self.shape.folder.clone(), columns_over(&def, &before))?;
        for field in &mut shape.lance.fields {
            match before.fields.iter().find(|kept| kept.name == field.name) {
                Some(kept) => {
                    let nullable = field.nullable;
                    *field = Field {
                        nullable,
                        ..kept.clone()
                    };
                }
                None => unassign_ids(field),
            }
        }
        let assigned = shape.lance.try_set_field_id(Some(last_field));
        assigned.map_err(Error::internal)?;
        Ok(Self::with_shape(def, shape))
    }

    /// The ids of the column at a position. A Lance field's id is never used twice on one branch, so
    /// it tells apart the columns of one name that have no id in the schema.
    pub fn column_ids(&self, position: usize) -> ColumnIds {
        let field = &self.shape.lance.fields[position];
        let derived = || {
            [ColumnId(
                Checksum::of(format!("{} {}", field.id, field.name).as_bytes()).0,
            )]
            .into()
        };
        (self.def.column_ids.get(&field.name).cloned()).unwrap_or_else(derived)
    }

    /// Whether a file that was written for one can be read as the other's.
    pub fn has_the_columns_of(&self, other: &Self) -> bool {
        self.def.id == other.def.id && self.all_fields == other.all_fields
    }

    fn with_shape(def: Arc<TableDef>, shape: Shape) -> Self {
        let fingerprint = |columns: &[usize]| {
            let identity = |at: &usize| {
                let (field, kind) = (&shape.lance.fields[*at], &def.def.columns()[*at].kind);
                format!("{} {} {kind} {},", field.id, field.name, field.nullable)
            };
            Checksum::of(String::from_iter(columns.iter().map(identity)).as_bytes())
        };
        Self {
            all_fields: fingerprint(&shape.all_columns()),
            group_fields: def.groups.iter().map(|g| fingerprint(&g.columns)).collect(),
            rows: RowSchema {
                def: def.clone(),
                arrow: shape.arrow.clone(),
            },
            def,
            shape,
        }
    }

    pub fn rows_key(&self, file: FileId) -> CacheKey {
        (file, self.all_fields)
    }

    pub fn index_key(&self, file: FileId, group: GroupId) -> CacheKey {
        (file, self.group_fields[group.index()])
    }
}

/// A column that has ever allowed null, or that older files lack, is nullable in Lance, since dead
/// rows may have no value in it.
fn columns_over(def: &TableDef, stored: &lance_core::datatypes::Schema) -> SchemaRef {
    let required = stored.fields.iter().filter(|field| !field.nullable);
    let required: HashSet<&String> = required.map(|field| &field.name).collect();
    let wanted = arrow_schema(&def.def);
    let fields = wanted.fields().iter().map(|field| {
        let allows_null = field.is_nullable() || !required.contains(field.name());
        (**field).clone().with_nullable(allows_null)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn unassign_ids(field: &mut Field) {
    field.id = -1;
    field.children.iter_mut().for_each(unassign_ids);
}
