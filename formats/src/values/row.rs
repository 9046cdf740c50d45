//! Checks one row of input against its type.

use ferryline_protocol::text::{excerpt, shortened};
use ferryline_protocol::{ColumnType, Error, ErrorCode, Random, Result, TypeDef};
use serde_json::Value;
use smallvec::{SmallVec, smallvec};

use super::datum::Datum;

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
    Json(&'a Value),
    /// A cell of a text file.
    Text(&'a str),
}

impl<'a> Cell<'a> {
    /// The cell for a value that a JSON row has.
    pub fn of_json(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            value => Self::Json(value),
        }
    }

    /// Whether the column at `position` would take it.
    pub fn fits(self, def: &TypeDef, position: usize) -> bool {
        (matches!(self, Self::Absent) && def.generates(position))
            || self.datum(def, position).is_ok()
    }

    /// Checks the cell against the column at `position`.
    pub(super) fn datum(self, def: &TypeDef, position: usize) -> Result<Datum<'a>> {
        let column = &def.columns()[position];
        let subject = || format!("column {} of {}", column.name, def.name());
        let mistyped = |found: Value, wanted| {
            let message = format!(
                "{} is {}, and {} is not",
                subject(),
                column.kind,
                excerpt(&found)
            );
            Error::invalid(message)
                .with_hint(wanted)
                .with("value", shortened(found))
        };
        let checked = match self {
            Self::Json(value) => Datum::from_json(value, &column.kind)
                .map_err(|wanted| mistyped(value.clone(), wanted)),
            Self::Text(text) => {
                Datum::from_text(text, &column.kind).map_err(|wanted| mistyped(text.into(), wanted))
            }
            Self::Absent | Self::Null if column.nullable => Ok(Datum::Null),
            Self::Absent | Self::Null => {
                let state = if let Self::Null = self {
                    "null"
                } else {
                    "missing"
                };
                Err(match def.key().any(|key| key == column) {
                    true => Error::invalid(format!("key {} is {state}", subject()))
                        .with_hint("every row needs its whole key"),
                    false => Error::invalid(format!("{} is {state}", subject()))
                        .with_hint("give a value; only a column whose type ends in ? may be null"),
                })
            }
        };
        checked.map_err(|error| (error.with("type", def.name())).with("column", &*column.name))
    }
}

/// A JSON object's cells, in the order of the type's columns.
pub(super) fn json_cells<'a>(
    def: &TypeDef,
    row: &'a Value,
) -> Result<SmallVec<[Cell<'a>; INLINE_CELLS]>> {
    let Value::Object(fields) = row else {
        let message = format!("a row of {} is {}", def.name(), excerpt(row));
        return Err(Error::invalid(message).with_hint("give an object of column values"));
    };
    let mut cells = smallvec![Cell::Absent; def.columns().len()];
    for (place, (name, value)) in fields.iter().enumerate() {
        let in_order = def.columns().get(place).is_some_and(|c| c.name == *name);
        let position = if in_order { place } else { def.position(name)? };
        cells[position] = Cell::of_json(value);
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
    for (position, cell) in cells.iter().enumerate() {
        let datum = match cell {
            Cell::Absent if def.generates(position) => generated_id(random),
            cell => cell.datum(def, position)?,
        };
        bytes += match def.columns()[position].kind {
            // Even a null vector takes its full length.
            ColumnType::Vector(length) => 4 * length as usize,
            _ => datum.bytes(),
        };
        values.push(datum);
    }
    match bytes <= MAX_ROW_BYTES {
        true => Ok(bytes),
        false => Err(row_too_large()),
    }
}

pub(super) fn generated_id(random: &Random) -> Datum<'static> {
    Datum::Text(format!("{:016x}{:016x}", random.next(), random.next()).into())
}

pub(super) fn row_too_large() -> Error {
    let message = format!("a row is larger than {} MiB", MAX_ROW_BYTES >> 20);
    Error::new(ErrorCode::TooLarge, message).with_hint("store large values outside the table")
}
