//! Builds one Arrow array from checked values.

use arrow::array::{ArrayData, ArrayRef, BooleanBufferBuilder, NullBufferBuilder, make_array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::DataType;
use ferryline_protocol::{ColumnType, Error, Result};
use half::f16;

use super::arrow_type;
use super::datum::Datum;

const _: () = assert!(
    cfg!(target_endian = "little"),
    "values are laid out by their low bytes"
);

pub(super) struct ColumnBuilder {
    data_type: DataType,
    values: Values,
    nulls: NullBufferBuilder,
}

enum Values {
    Bits(BooleanBufferBuilder),
    /// Each takes this many bytes.
    Fixed(usize, MutableBuffer),
    /// Offsets, and what they point into.
    Bytes(Vec<i32>, Vec<u8>),
    Items(Vec<i32>, Box<ColumnBuilder>),
    Vectors(usize, Box<ColumnBuilder>),
    Fields(Vec<ColumnBuilder>),
}

impl ColumnBuilder {
    pub fn new(kind: &ColumnType, rows: usize) -> Self {
        Self::of(arrow_type(kind), rows)
    }

    fn of(data_type: DataType, rows: usize) -> Self {
        let part = |field: &arrow::datatypes::FieldRef| Self::of(field.data_type().clone(), rows);
        let offsets = || {
            let mut offsets = Vec::with_capacity(rows + 1);
            offsets.push(0);
            offsets
        };
        let fixed = |width| Values::Fixed(width, MutableBuffer::new(rows * width));
        let values = match &data_type {
            DataType::Boolean => Values::Bits(BooleanBufferBuilder::new(rows)),
            DataType::List(item) | DataType::Map(item, _) => {
                Values::Items(offsets(), part(item).into())
            }
            DataType::FixedSizeList(item, length) => {
                Values::Vectors(*length as usize, part(item).into())
            }
            DataType::Struct(fields) => Values::Fields(fields.iter().map(part).collect()),
            DataType::FixedSizeBinary(width) => fixed(*width as usize),
            other => other
                .primitive_width()
                .map_or_else(|| Values::Bytes(offsets(), Vec::new()), fixed),
        };
        let nulls = NullBufferBuilder::new(rows);
        Self {
            data_type,
            values,
            nulls,
        }
    }

    /// The datum has been checked against the column's type, so the casts lose nothing.
    pub fn push(&mut self, datum: &Datum<'_>) -> Result<()> {
        let append = |offsets: &mut Vec<i32>, all: &mut Vec<u8>, bytes: &[u8]| {
            all.extend_from_slice(bytes);
            offsets.push(all.len() as i32);
        };
        match (&mut self.values, datum) {
            (_, Datum::Null) => {
                self.push_null();
                return Ok(());
            }
            (Values::Bits(bits), Datum::Bool(flag)) => bits.append(*flag),
            (Values::Fixed(width @ ..=8, all), Datum::Int(value)) => {
                all.extend_from_slice(&value.to_le_bytes()[..*width])
            }
            (Values::Fixed(2, all), Datum::Float(value)) => all.push(f16::from_f64(*value)),
            (Values::Fixed(4, all), Datum::Float(value)) => all.push(*value as f32),
            (Values::Fixed(8, all), Datum::Float(value)) => all.push(*value),
            (Values::Fixed(16, all), Datum::Wide(bytes)) => all.extend_from_slice(bytes),
            (Values::Bytes(offsets, all), Datum::Text(text)) => {
                append(offsets, all, text.as_bytes())
            }
            (Values::Bytes(offsets, all), Datum::Bytes(bytes)) => append(offsets, all, bytes),
            (Values::Items(offsets, items), Datum::Parts(parts)) => {
                parts.iter().try_for_each(|part| items.push(part))?;
                offsets.push(items.nulls.len() as i32);
            }
            (Values::Vectors(_, items), Datum::Vector(floats)) => {
                items.push_floats(floats.iter().copied())
            }
            (Values::Fields(fields), Datum::Parts(parts)) => {
                fields
                    .iter_mut()
                    .zip(parts)
                    .try_for_each(|(field, part)| field.push(part))?;
            }
            _ => return Err(Error::internal("a value met a column of another type")),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    fn push_floats(&mut self, floats: impl ExactSizeIterator<Item = f32>) {
        self.nulls.append_n_non_nulls(floats.len());
        match &mut self.values {
            Values::Fixed(2, all) => all.extend(floats.map(f16::from_f32)),
            Values::Fixed(_, all) => all.extend(floats),
            _ => {}
        }
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Bits(bits) => bits.append(false),
            Values::Fixed(width, all) => all.extend_zeros(*width),
            Values::Bytes(offsets, _) | Values::Items(offsets, _) => {
                offsets.extend(offsets.last().copied())
            }
            Values::Vectors(length, items) => items.push_floats(std::iter::repeat_n(0.0, *length)),
            Values::Fields(fields) => fields.iter_mut().for_each(Self::push_null),
        }
    }

    /// Takes the values pushed so far.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        self.take().map(make_array)
    }

    fn take(&mut self) -> Result<ArrayData> {
        let ends = |offsets: &mut Vec<i32>| Buffer::from_vec(std::mem::replace(offsets, vec![0]));
        let data = ArrayData::builder(self.data_type.clone())
            .len(self.nulls.len())
            .nulls(self.nulls.finish());
        let data = match &mut self.values {
            Values::Bits(bits) => data.add_buffer(bits.finish().into_inner()),
            Values::Fixed(_, all) => data.add_buffer(std::mem::take(all).into()),
            Values::Bytes(offsets, all) => data
                .add_buffer(ends(offsets))
                .add_buffer(Buffer::from_vec(std::mem::take(all))),
            Values::Items(offsets, items) => {
                data.add_buffer(ends(offsets)).add_child_data(items.take()?)
            }
            Values::Vectors(_, items) => data.add_child_data(items.take()?),
            Values::Fields(fields) => {
                data.child_data(fields.iter_mut().map(Self::take).collect::<Result<_>>()?)
            }
        };
        data.build().map_err(Error::internal)
    }
}
