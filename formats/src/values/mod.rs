//! Users' values on their way in and out. JSON, text and Arrow all pass the checks in `datum.rs`.

mod builder;
mod conform;
mod datum;
mod json;
mod keys;
mod loose;
mod row;

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use ferryline_protocol::{ColumnType, TableDef, TypeDef};

pub use builder::{BATCH_BYTES, RowBuilder, batch_of, single_cell};
pub use conform::conform;
pub use datum::{fits_json, fits_text};
pub use json::{cell_to_json, row_to_json, rows_to_json};
pub use keys::{KeyEncoder, KeyList, bare_if_single, key_from_text, value_to_json};
pub use loose::{LooseRow, LooseRows};
pub use row::{Cell, MAX_ROW_BYTES};

const UTC: &str = "UTC";

/// The most rows that are converted, decoded or indexed in one go.
pub const BATCH_ROWS: usize = 8192;

/// What the rows of one table must fit.
pub struct RowSchema {
    /// The type.
    pub def: Arc<TableDef>,
    /// Its columns as they are stored, where more of them may allow null than the type says.
    pub arrow: SchemaRef,
}

/// A type's columns in Arrow.
pub fn arrow_schema(def: &TypeDef) -> SchemaRef {
    let fields = (def.columns().iter())
        .map(|column| Field::new(&column.name, arrow_type(&column.kind), column.nullable));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A column's type in Arrow.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn arrow_type(kind: &ColumnType) -> DataType {
    match kind {
        ColumnType::String => DataType::Utf8,
        ColumnType::Bool => DataType::Boolean,
        ColumnType::Int32 => DataType::Int32,
        ColumnType::Int64 => DataType::Int64,
        ColumnType::Float32 => DataType::Float32,
        ColumnType::Float64 => DataType::Float64,
        ColumnType::Date => DataType::Date32,
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        ColumnType::Binary => DataType::Binary,
        ColumnType::List(item) => DataType::List(item_field(item)),
        ColumnType::Vector(length) => {
            DataType::FixedSizeList(item_field(&ColumnType::Float32), *length as i32)
        }
        _ => unlisted(kind),
    }
}

/// `ColumnType` is open to users, but this crate is released with it and knows every variant. The
/// lint on each caller fails when one is missing.
fn unlisted(kind: &ColumnType) -> ! {
    unreachable!("the engine does not know {kind}")
}

/// Items are never null, but Lance and pyarrow expect the field to allow it.
fn item_field(kind: &ColumnType) -> FieldRef {
    Arc::new(Field::new_list_field(arrow_type(kind), true))
}

/// The size of a batch's values, leaving out the rest of any buffers that it is a slice of.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| array_bytes(array)).sum()
}

/// The same for one array.
pub fn array_bytes(array: &dyn Array) -> usize {
    use arrow::array::AsArray;
    let span = |offsets: &[i32]| offsets[0] as usize..offsets[offsets.len() - 1] as usize;
    let offsets = array.len() * size_of::<i32>();
    match array.data_type() {
        DataType::Utf8 => offsets + span(array.as_string::<i32>().value_offsets()).len(),
        DataType::Binary => offsets + span(array.as_binary::<i32>().value_offsets()).len(),
        DataType::FixedSizeList(..) => array_bytes(array.as_fixed_size_list().values()),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let items = span(lists.value_offsets());
            offsets + array_bytes(&lists.values().slice(items.start, items.len()))
        }
        DataType::Utf8View => array.as_string_view().lengths().map(|n| n as usize).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|n| n as usize).sum(),
        other => match other.primitive_width() {
            Some(width) => array.len() * width,
            None => {
                (array.to_data().get_slice_memory_size()).map_or(0, |size| size.max(array.len()))
            }
        },
    }
}
