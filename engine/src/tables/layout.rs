//! A type's columns as Arrow and Lance know them.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use ferryline_formats::values::{Cell, Dialect, RowSchema, arrow_schema, single_cell};
use ferryline_protocol::{Checksum, ColumnId, ColumnIds, ColumnSet, GroupId, Role, TableDef};
use lance_core::datatypes::Field;

use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::FileId;
use crate::tables::format::{ColumnSource, Conversion, Shape, group_name};

/// A data file, and the fingerprint of the columns that were taken from it.
pub type CacheKey = (FileId, Checksum);

pub struct Layout {
    pub def: Arc<TableDef>,
    pub shape: Shape,
    pub rows: RowSchema,
    /// Fingerprints of fields. A name may have passed to another column, and on another branch
    /// so may an id.
    fields: Vec<Checksum>,
    all_fields: Checksum,
    /// The groups in which no two rows share a value, the key first, and what files' names call them.
    pub distinct: Vec<(GroupId, String)>,
    /// The columns that writes have looked rows up by. Those who put rows list their values there.
    watched: AtomicU64,
    patches: [OnceLock<Arc<Self>>; 2],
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
        if !stored.eq(def.def.stored_columns().iter().map(|column| &column.name)) {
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
        let renamed = |(at, field): (usize, Field)| {
            let name = def.def.stored_columns()[self.successor(at, &def)?]
                .name
                .clone();
            Some(Field { name, ..field })
        };
        before.fields = before
            .fields
            .into_iter()
            .enumerate()
            .filter_map(renamed)
            .collect();
        let mut shape = Shape::new(self.shape.folder.clone(), columns_over(&def, &before))?;
        for field in &mut shape.lance.fields {
            match before.fields.iter().find(|kept| kept.name == field.name) {
                // It may be wider, and no file of the narrower type will stay.
                Some(kept) if kept.logical_type != field.logical_type => field.id = kept.id,
                Some(kept) => {
                    *field = Field {
                        nullable: field.nullable,
                        ..kept.clone()
                    }
                }
                None => unassign_ids(field),
            }
        }
        let assigned = shape.lance.try_set_field_id(Some(last_field));
        assigned.map_err(Error::internal)?;
        Ok(Self::with_shape(def, shape))
    }

    /// Where another definition of the table has the column at `position`, under any name and
    /// perhaps wider.
    pub fn successor(&self, position: usize, def: &TableDef) -> Option<usize> {
        let (was, ids) = (
            &self.def.def.stored_columns()[position],
            self.column_ids(position),
        );
        def.def.stored_columns().iter().position(|is| {
            was.kind.fits_in(&is.kind)
                && def
                    .column_ids
                    .get(&is.name)
                    .map_or(is.name == was.name, |theirs| !theirs.is_disjoint(&ids))
        })
    }

    /// For each of another definition's stored columns, its position here.
    pub fn predecessors(&self, def: &TableDef) -> Vec<Option<usize>> {
        let mut before = vec![None; def.def.stored_columns().len()];
        for position in self.shape.all_columns() {
            self.successor(position, def)
                .into_iter()
                .for_each(|at| before[at] = Some(position));
        }
        before
    }

    /// How to read its files under a `new` layout, unless they can be read as they are.
    pub fn conversion_to(&self, new: &Self) -> Result<Option<Conversion>> {
        let (mut sources, mut differs) = (Vec::new(), false);
        for (at, before) in self.predecessors(&new.def).into_iter().enumerate() {
            let data_type = new.shape.arrow.field(at).data_type();
            let (source, is_changed) = match (before, new.fill(at)?) {
                (Some(before), _) => (
                    ColumnSource::Kept(before),
                    self.shape.arrow.field(before).data_type() != data_type,
                ),
                (None, Some(fill)) => (ColumnSource::Filled(fill), true),
                (None, None) => (ColumnSource::Filled(new_null_array(data_type, 1)), false),
            };
            sources.push(source);
            differs |= is_changed;
        }
        Ok(differs.then(|| Conversion {
            from: self.shape.clone(),
            sources,
        }))
    }

    /// The default that a column was added with, as an array of one.
    pub fn fill(&self, position: usize) -> Result<Option<ArrayRef>> {
        let fill = self.def.fills.get(self.shape.arrow.field(position).name());
        Ok(fill
            .map(|fill| single_cell(&self.def.def, position, Cell::Json(fill, Dialect::Json)))
            .transpose()?)
    }

    /// The layout of the rows that a partial or conditional upsert is given.
    pub fn patch(&self, is_partial: bool) -> Result<Arc<Self>> {
        let known = &self.patches[usize::from(is_partial)];
        if let Some(patch) = known.get() {
            return Ok(patch.clone());
        }
        let def = TableDef {
            def: self.def.def.as_patch(is_partial),
            ..(*self.def).clone()
        };
        let patch = Arc::new(Self::new(def.into())?);
        Ok(known.get_or_init(|| patch).clone())
    }

    /// The columns that users see.
    pub fn declared_schema(&self) -> SchemaRef {
        match self.def.def.is_keyless() {
            true => Schema::new(&self.shape.arrow.fields()[..self.def.def.columns().len()]).into(),
            false => self.shape.arrow.clone(),
        }
    }

    /// Only a matter of speed: a write says itself which of its values it has listed.
    pub fn watch(&self, columns: ColumnSet) {
        self.watched.fetch_or(columns, Ordering::Relaxed);
    }

    pub fn watched(&self) -> ColumnSet {
        self.watched.load(Ordering::Relaxed)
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
        let identity = |(field, column): (&Field, &ferryline_protocol::Column)| {
            let fill = def.fills.get(&field.name);
            Checksum::of(
                format!(
                    "{} {} {} {} {fill:?}",
                    field.id, field.name, column.kind, field.nullable
                )
                .as_bytes(),
            )
        };
        let fields = Vec::from_iter(
            shape
                .lance
                .fields
                .iter()
                .zip(def.def.stored_columns())
                .map(identity),
        );
        let distinct = def
            .groups
            .iter()
            .filter(|group| matches!(group.role, Role::Key | Role::Unique));
        Self {
            distinct: distinct
                .map(|group| (group.id, group_name(&shape, &group.columns)))
                .collect(),
            all_fields: fingerprint(fields.iter()),
            fields,
            watched: AtomicU64::new(0),
            patches: Default::default(),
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

    pub fn index_key(&self, file: FileId, columns: &[usize]) -> CacheKey {
        (
            file,
            fingerprint(columns.iter().map(|at| &self.fields[*at])),
        )
    }

    pub fn distinct_names(&self) -> impl Iterator<Item = &str> {
        self.distinct.iter().map(|(_, name)| &**name)
    }

    pub fn columns_of(&self, group: GroupId) -> &[usize] {
        &self.def.group(group).columns
    }
}

fn fingerprint<'a>(fields: impl Iterator<Item = &'a Checksum>) -> Checksum {
    let add = |all: u64, field: &Checksum| {
        xxhash_rust::xxh3::xxh3_64_with_seed(&field.0.to_le_bytes(), all)
    };
    Checksum(fields.fold(0, add))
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
