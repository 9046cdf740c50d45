//! Checks one row of input against its type.

use arrow::buffer::BooleanBuffer;
use ferryline_protocol::digits::long_number;
use ferryline_protocol::text::{excerpt, shortened};
use ferryline_protocol::{ColumnType, Error, ErrorCode, Generated, Random, Result, TypeDef};
use serde_json::Value;
use smallvec::{SmallVec, smallvec};

use super::datum::{Datum, Dialect};
use super::types::wanted;

/// The largest row. It keeps every batch within Arrow's 32-bit offsets.
pub const MAX_ROW_BYTES: usize = 64 << 20;
/// The cells of a wider row are on the heap.
const INLINE_CELLS: usize = 16;

/// What the input holds for one column of one row.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    /// The input does not mention the column.
    Absent,
    /// An explicit null.
    Null,
    /// A value of a JSON row.
    Json(&'a Value, Dialect),
    /// A cell of a text file.
    Text(&'a str),
}

impl<'a> Cell<'a> {
    /// The cell for a value that a JSON row has.
    pub fn of_json(value: &'a Value, dialect: Dialect) -> Self {
        match value {
            Value::Null => Self::Null,
            value => Self::Json(value, dialect),
        }
    }

    /// Whether the column at `position` would take it.
    pub fn fits(self, def: &TypeDef, position: usize) -> bool {
        (matches!(self, Self::Absent) && def.may_omit(position))
            || self.datum(def, position).is_ok()
    }

    /// Checks the cell against the column at `position`.
    pub(super) fn datum(self, def: &TypeDef, position: usize) -> Result<Datum<'a>> {
        let column = &def.stored_columns()[position];
        let datum = match self {
            Self::Json(value, dialect) => Datum::from_json(value, &column.kind, dialect),
            Self::Text(text) => Datum::from_text(text, &column.kind),
            Self::Absent if let Some(default) = def.default_of(&column.name) => {
                return Cell::Json(default, Dialect::Json)
                    .datum(def, position)
                    .map(Datum::into_owned);
            }
            Self::Absent if def.is_partial() => Some(Datum::Null),
            Self::Absent | Self::Null if column.nullable => Some(Datum::Null),
            Self::Null if column.kind == ColumnType::Json => Some(Datum::Text("null".into())),
            Self::Absent | Self::Null => None,
        };
        datum.ok_or_else(|| self.misfit(def, position))
    }

    /// Why the column at `position` does not take it.
    pub fn misfit(self, def: &TypeDef, position: usize) -> Error {
        let column = &def.stored_columns()[position];
        let subject = format!("column {} of {}", column.name, def.name());
        let mistyped = |found: Value| {
            let found = long_number(&found).map_or(found.clone(), Value::from);
            Error::invalid(format!(
                "{subject} is {}, and {} is not",
                column.kind,
                excerpt(&found)
            ))
            .with_hint(wanted(&column.kind))
            .with("value", shortened(found))
        };
        let state = if let Self::Null = self {
            "null"
        } else {
            "missing"
        };
        let error = match self {
            Self::Json(value, _) => mistyped(value.clone()),
            Self::Text(text) => mistyped(text.into()),
            _ if def.key().any(|key| key == column) => {
                Error::invalid(format!("key {subject} is {state}"))
                    .with_hint("every row needs its whole key")
            }
            _ => Error::invalid(format!("{subject} is {state}"))
                .with_hint("give a value; only a column whose type ends in ? may be null"),
        };
        error.with("type", def.name()).with("column", &*column.name)
    }
}

/// A JSON object's cells, in the order of the type's columns.
pub(super) fn json_cells<'a>(
    def: &TypeDef,
    row: &'a Value,
    dialect: Dialect,
) -> Result<SmallVec<[Cell<'a>; INLINE_CELLS]>> {
    let Value::Object(fields) = row else {
        let message = format!("a row of {} is {}", def.name(), excerpt(row));
        return Err(Error::invalid(message).with_hint("give an object of column values"));
    };
    let mut cells = smallvec![Cell::Absent; def.columns().len()];
    for (place, (name, value)) in fields.iter().enumerate() {
        let in_order = def.columns().get(place).is_some_and(|c| c.name == *name);
        let position = if in_order { place } else { def.position(name)? };
        cells[position] = Cell::of_json(value, dialect);
    }
    Ok(cells)
}

/// Appends the value of each cell to `values`, and returns about what they take in Arrow.
pub(super) fn check_row<'a>(
    def: &TypeDef,
    random: &Random,
    cells: &[Cell<'a>],
    values: &mut Vec<Datum<'a>>,
) -> Result<usize> {
    let mut bytes = 0;
    for (position, column) in def.stored_columns().iter().enumerate() {
        let datum = match (
            cells.get(position).unwrap_or(&Cell::Absent),
            def.generated(position),
        ) {
            (Cell::Absent, Some(what)) => generate(
                what,
                random,
                cells.iter().map(|cell| !matches!(cell, Cell::Absent)),
            ),
            (cell, _) => cell.datum(def, position)?,
        };
        bytes += datum.bytes(&column.kind);
        values.push(datum);
    }
    match bytes <= MAX_ROW_BYTES {
        true => Ok(bytes),
        false => Err(row_too_large()),
    }
}

/// `given` says of each column whether the row gave it.
pub(super) fn generate(
    what: Generated,
    random: &Random,
    given: impl Iterator<Item = bool>,
) -> Datum<'static> {
    let bits = || u128::from(random.next()) << u64::BITS | u128::from(random.next());
    match what {
        Generated::Id => Datum::Text(format!("{:032x}", bits()).into()),
        // In the order of these keys, rows come as they were inserted.
        Generated::HiddenKey => Datum::Wide(random.ascending().to_be_bytes()),
        Generated::GivenColumns => Datum::Bytes(BooleanBuffer::from_iter(given).values().to_vec()),
    }
}

/// Whether a row of a patch gave a column. `given` is the row's last value.
pub fn is_given(given: &[u8], position: usize) -> bool {
    given
        .get(position / 8)
        .is_some_and(|byte| byte >> (position % 8) & 1 == 1)
}

pub(super) fn row_too_large() -> Error {
    let message = format!("a row is larger than {} MiB", MAX_ROW_BYTES >> 20);
    Error::new(ErrorCode::TooLarge, message).with_hint("store large values outside the table")
}
