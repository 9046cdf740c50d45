//! The byte form of a group's value. Key filters hash it, which makes it part of the format.
//!
//! A decimal or a UUID takes 16 bytes and any other number 8, so a value keeps its form when its
//! column is widened. Text is preceded by its length, except in the last column.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::*;
use bytes::Buf;
use ferryline_protocol::digits::long_number;
use ferryline_protocol::text::{excerpt, quoted};
use ferryline_protocol::{ColumnType, Error, ErrorCode, GroupId, Key, Result, TableDef, TypeDef};
use roaring::RoaringBitmap;
use serde_json::Value;

use super::column_builder::ColumnBuilder;
use super::datum::{Datum, Dialect};
use super::{Cell, cell_to_json, single_cell};

/// Encoded values in row order.
#[derive(Default, Clone)]
pub struct KeyList {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    /// Rows that have a null in the group, and so no value.
    nulls: RoaringBitmap,
}

impl KeyList {
    /// Encodes the keys that a user gave: a value for one column, an array or an object for several.
    pub fn from_json(table: &TableDef, keys: &[Value]) -> Result<Self> {
        require_a_key(&table.def)?;
        Self::from_stored(table, keys)
    }

    /// The same, where a keyless type's rows go by their hidden keys.
    pub fn from_stored(table: &TableDef, keys: &[Value]) -> Result<Self> {
        let columns = &table.group(GroupId::KEY).columns;
        let mut list = Self::default();
        for key in keys {
            let parts = key_parts(&table.def, key)?.into_iter().zip(columns);
            let parts = parts.map(|(part, column)| {
                Cell::of_json(part, Dialect::Rust).datum(&table.def, *column)
            });
            list.push_parts(parts.collect::<Result<Vec<_>>>()?.iter())?;
        }
        Ok(list)
    }

    /// Adds a row's key, from the cell that it has for each of the type's columns.
    pub fn push_cells<'a>(
        &mut self,
        table: &TableDef,
        cell: impl Fn(usize) -> Cell<'a>,
    ) -> Result<()> {
        let columns = table.group(GroupId::KEY).columns.iter();
        let parts = columns.map(|column| match cell(*column) {
            absent @ Cell::Absent => Err(absent.misfit(&table.def, *column)),
            cell => cell.datum(&table.def, *column),
        });
        self.push_parts(parts.collect::<Result<Vec<_>>>()?.iter())
    }

    /// Adds one row, from its value in each of the group's columns.
    pub(super) fn push_parts<'a>(
        &mut self,
        parts: impl ExactSizeIterator<Item = &'a Datum<'a>>,
    ) -> Result<()> {
        let (start, count) = (self.bytes.len(), parts.len());
        for (place, part) in parts.enumerate() {
            let (bytes, is_last) = (&mut self.bytes, place + 1 == count);
            match part {
                Datum::Null => {
                    bytes.truncate(start);
                    return self.push(None);
                }
                Datum::Text(text) => push_text(bytes, text.as_bytes(), is_last),
                Datum::Bytes(raw) => push_text(bytes, raw, is_last),
                Datum::Int(value) => bytes.extend(value.to_le_bytes()),
                Datum::Bool(flag) => bytes.extend(i64::from(*flag).to_le_bytes()),
                Datum::Float(value) => bytes.extend(float_bits(*value).to_le_bytes()),
                Datum::Wide(wide) => bytes.extend(wide),
                Datum::Parts(_) | Datum::Vector(_) => {
                    return Err(Error::internal("a list cannot be indexed"));
                }
            }
        }
        self.push(Some(&[]))
    }

    /// Adds a row for each row of these columns.
    pub fn extend<'a>(&mut self, columns: impl Iterator<Item = &'a ArrayRef>) -> Result<()> {
        let encoder = KeyEncoder::new(columns);
        let mut value = Vec::new();
        (0..encoder.rows()).try_for_each(|row| self.push(encoder.encode(row, &mut value)?))
    }

    /// Adds a row's encoded value, or none for a row with a null.
    pub fn push(&mut self, value: Option<&[u8]>) -> Result<()> {
        let end = self.bytes.len() + value.map_or(0, <[u8]>::len);
        let end = u32::try_from(end)
            .ok()
            .filter(|_| self.len() < u32::MAX - 1);
        let end = end
            .ok_or_else(|| Error::new(ErrorCode::TooLarge, "one write holds over 4 GiB of keys"))?;
        match value {
            Some(value) => self.bytes.extend_from_slice(value),
            None => drop(self.nulls.insert(self.len())),
        }
        self.ends.push(end);
        Ok(())
    }

    /// The number of rows.
    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A row's encoded value.
    pub fn bytes(&self, row: u32) -> &[u8] {
        let start = row.checked_sub(1).map_or(0, |at| self.ends[at as usize]);
        &self.bytes[start as usize..self.ends[row as usize] as usize]
    }

    /// A row's value, unless it has a null in the group.
    pub fn value(&self, row: u32) -> Option<Key<'_>> {
        (!self.nulls.contains(row)).then(|| self.key(row))
    }

    /// A row's value, in a group that has no nulls.
    pub fn key(&self, row: u32) -> Key<'_> {
        Key::new(self.bytes(row))
    }

    /// Every row's value, in a group that has no nulls.
    pub fn keys(&self) -> impl Iterator<Item = Key<'_>> {
        (0..self.len()).map(|row| self.key(row))
    }

    /// The values of these rows, unhashed.
    pub fn encoded(&self, rows: std::ops::Range<u32>) -> impl Iterator<Item = &[u8]> + Clone {
        rows.map(|row| self.bytes(row))
    }

    /// Each row that has a value, with that value unhashed.
    pub fn present(&self) -> impl Iterator<Item = (u32, &[u8])> + Clone {
        (0..self.len())
            .filter(|row| !self.nulls.contains(*row))
            .map(|row| (row, self.bytes(row)))
    }

    /// Adds a row's value in another list.
    pub fn push_from(&mut self, other: &Self, row: u32) -> Result<()> {
        self.push((!other.nulls.contains(row)).then(|| other.bytes(row)))
    }

    /// Every row's encoded value.
    pub fn all_encoded(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.encoded(0..self.len())
    }

    /// Gives back spare capacity.
    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    /// The memory that it holds.
    pub fn memory(&self) -> usize {
        let ends = self.ends.capacity() * size_of::<u32>();
        self.bytes.capacity() + ends + self.nulls.serialized_size()
    }
}

fn key_parts<'a>(def: &TypeDef, key: &'a Value) -> Result<Vec<&'a Value>> {
    let parts = match key {
        _ if def.is_keyless() => return Ok(vec![key]),
        Value::Array(parts) => Some(parts.iter().collect()),
        // A `SystemTime` is an object too.
        Value::Object(fields)
            if fields.contains_key("secs_since_epoch") && def.key().len() == 1 =>
        {
            Some(vec![key])
        }
        Value::Object(fields) if fields.len() == def.key().len() && long_number(key).is_none() => {
            def.key().map(|column| fields.get(&column.name)).collect()
        }
        Value::Object(_) => None,
        single => Some(vec![single]),
    };
    let parts = parts.filter(|parts| parts.len() == def.key().len());
    parts.ok_or_else(|| not_a_key(def, excerpt(key)))
}

fn require_a_key(def: &TypeDef) -> Result<()> {
    match def.is_keyless() {
        true => Err(Error::invalid(format!("{} has no key", def.name()))
            .with_hint("pick its rows with a condition")
            .with("type", def.name())),
        false => Ok(()),
    }
}

fn not_a_key(def: &TypeDef, found: String) -> Error {
    let names: Vec<&str> = def.key().map(|column| column.name.as_str()).collect();
    let hint = match names[..] {
        [only] => format!("give a value of {only}"),
        _ => format!("give an array of the form [{}]", names.join(", ")),
    };
    Error::invalid(format!("{found} is not a key of {}", def.name()))
        .with_hint(hint)
        .with("type", def.name())
}

/// A key as JSON, from the text of each of its columns.
pub fn key_from_text(def: &TypeDef, parts: &[impl AsRef<str>]) -> Result<Value> {
    require_a_key(def)?;
    if parts.len() != def.key().len() {
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        return Err(not_a_key(def, quoted(&parts.join(" "))));
    }
    let parse = |(text, column): (&str, &ferryline_protocol::Column)| {
        single_cell(def, def.position(&column.name)?, Cell::Text(text))
            .and_then(|part| cell_to_json(&part, 0))
    };
    let texts = parts.iter().map(AsRef::as_ref);
    texts
        .zip(def.key())
        .map(parse)
        .collect::<Result<_>>()
        .map(bare_if_single)
}

fn push_text(bytes: &mut Vec<u8>, text: &[u8], is_last: bool) {
    if !is_last {
        bytes.extend((text.len() as u32).to_le_bytes());
    }
    bytes.extend_from_slice(text);
}

/// Zero has two spellings and NaN many; each is one value.
fn float_bits(value: f64) -> i64 {
    let canonical = if value.is_nan() {
        f64::NAN
    } else {
        value + 0.0
    };
    canonical.to_bits() as i64
}

/// Encodes the rows of some columns.
pub struct KeyEncoder<'a> {
    columns: Vec<&'a ArrayRef>,
}

impl<'a> KeyEncoder<'a> {
    /// An encoder of these columns, in this order.
    pub fn new(columns: impl Iterator<Item = &'a ArrayRef>) -> Self {
        let columns = columns.collect();
        Self { columns }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, |column| column.len())
    }

    /// The row's value, built in `bytes`, or `None` if it has a null.
    pub fn encode<'b>(&self, row: usize, bytes: &'b mut Vec<u8>) -> Result<Option<&'b [u8]>> {
        bytes.clear();
        for (place, array) in self.columns.iter().enumerate() {
            if array.is_null(row) {
                return Ok(None);
            }
            let is_last = place + 1 == self.columns.len();
            match array.data_type() {
                DataType::Utf8 => {
                    let text = array.as_string::<i32>().value(row);
                    push_text(bytes, text.as_bytes(), is_last);
                }
                DataType::Binary => push_text(bytes, array.as_binary::<i32>().value(row), is_last),
                DataType::FixedSizeBinary(_) => {
                    bytes.extend(array.as_fixed_size_binary().value(row))
                }
                DataType::Decimal128(..) => bytes.extend(
                    array
                        .as_primitive::<Decimal128Type>()
                        .value(row)
                        .to_le_bytes(),
                ),
                _ => bytes.extend(number(array, row)?.to_le_bytes()),
            }
        }
        Ok(Some(bytes))
    }
}

fn number(array: &ArrayRef, row: usize) -> Result<i64> {
    Ok(match array.data_type() {
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int16 => array.as_primitive::<Int16Type>().value(row).into(),
        DataType::Int8 => array.as_primitive::<Int8Type>().value(row).into(),
        DataType::UInt64 => array.as_primitive::<UInt64Type>().value(row) as i64,
        DataType::UInt32 => array.as_primitive::<UInt32Type>().value(row).into(),
        DataType::UInt16 => array.as_primitive::<UInt16Type>().value(row).into(),
        DataType::UInt8 => array.as_primitive::<UInt8Type>().value(row).into(),
        DataType::Float16 => float_bits(array.as_primitive::<Float16Type>().value(row).into()),
        DataType::Time64(TimeUnit::Microsecond) => {
            array.as_primitive::<Time64MicrosecondType>().value(row)
        }
        DataType::Duration(TimeUnit::Microsecond) => {
            array.as_primitive::<DurationMicrosecondType>().value(row)
        }
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Date32 => array.as_primitive::<Date32Type>().value(row).into(),
        DataType::Float32 => float_bits(array.as_primitive::<Float32Type>().value(row).into()),
        DataType::Float64 => float_bits(array.as_primitive::<Float64Type>().value(row)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            array.as_primitive::<TimestampMicrosecondType>().value(row)
        }
        other => return Err(Error::internal(format!("{other} cannot be indexed"))),
    })
}

/// A group's value as users write it: bare for one column, an array for several.
pub fn value_to_json(table: &TableDef, group: GroupId, value: Key<'_>) -> Value {
    let columns = &table.group(group).columns;
    let mut rest = value.bytes();
    let parts = columns.iter().enumerate().map(|(place, position)| {
        let kind = &table.def.stored_columns()[*position].kind;
        take_part(&mut rest, kind, place + 1 == columns.len()).unwrap_or_default()
    });
    bare_if_single(parts.collect())
}

/// A key as JSON: its one part, or an array of several.
pub fn bare_if_single(parts: Vec<Value>) -> Value {
    match <[Value; 1]>::try_from(parts) {
        Ok([only]) => only,
        Err(several) => several.into(),
    }
}

fn take_part(rest: &mut &[u8], kind: &ColumnType, is_last: bool) -> Option<Value> {
    let mut text = || {
        let length = if is_last {
            rest.len()
        } else {
            rest.try_get_u32_le().ok()? as usize
        };
        rest.split_off(..length)
    };
    let datum = match kind {
        ColumnType::String => Datum::Text(String::from_utf8_lossy(text()?)),
        ColumnType::Binary => Datum::Bytes(text()?.to_vec()),
        ColumnType::Uuid | ColumnType::Decimal(..) => {
            Datum::Wide(rest.try_get_u128_le().ok()?.to_le_bytes())
        }
        ColumnType::Bool => Datum::Bool(rest.try_get_i64_le().ok()? != 0),
        _ if kind.is_float() => Datum::Float(rest.try_get_f64_le().ok()?),
        _ => Datum::Int(rest.try_get_i64_le().ok()?),
    };
    let mut column = ColumnBuilder::new(kind, 1);
    column.push(&datum).ok()?;
    cell_to_json(&column.finish().ok()?, 0).ok()
}
