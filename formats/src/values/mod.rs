//! Users' values on their way in and out. JSON, text and Arrow all pass the checks in `datum.rs`.

mod builder;
mod column_builder;
mod conform;
mod datum;
mod json;
mod keys;
mod loose;
mod numbers;
mod recast;
mod row;
mod times;
mod types;

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use ferryline_protocol::{TableDef, TypeDef};

pub use builder::{BATCH_BYTES, RowBuilder, batch_of, parse_texts, repeated, single_cell};
pub(crate) use conform::holds_all;
pub use conform::{conform, conform_stored};
pub use datum::{Dialect, fits_json, fits_text};
pub use json::{cell_to_json, field_to_json, row_to_json, rows_to_json};
pub use keys::{KeyEncoder, KeyList, bare_if_single, key_from_text, value_to_json};
pub use loose::{LooseRow, LooseRows};
pub(crate) use numbers::decimal_parts;
pub(crate) use recast::strict_cast;
pub use row::{Cell, MAX_ROW_BYTES, is_given};
pub(crate) use types::EXTENSION;
pub use types::{UUID, arrow_field, arrow_schema, arrow_type, field_of, holds_json};

/// The most rows that are converted, decoded or indexed in one go.
pub const BATCH_ROWS: usize = 8192;

/// What the rows of one table must fit.
pub struct RowSchema {
    /// The type.
    pub def: Arc<TableDef>,
    /// Its columns as they are stored, where more of them may allow null than the type says.
    pub arrow: SchemaRef,
}

/// A batch of a type's stored columns, without the hidden ones.
pub fn declared_columns(def: &TypeDef, mut rows: RecordBatch) -> RecordBatch {
    while rows.num_columns() > def.columns().len() {
        rows.remove_column(rows.num_columns() - 1);
    }
    rows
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
        DataType::Map(..) => {
            let maps = array.as_map();
            let entries = span(maps.value_offsets());
            offsets + array_bytes(&maps.entries().slice(entries.start, entries.len()))
        }
        DataType::LargeList(_) => {
            let (lists, ends) = (
                array.as_list::<i64>(),
                array.as_list::<i64>().value_offsets(),
            );
            let (start, end) = (ends[0] as usize, ends[array.len()] as usize);
            offsets + array_bytes(&lists.values().slice(start, end - start))
        }
        DataType::Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .map(|field| array_bytes(field))
            .sum(),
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
