//! What each column type is in Arrow, and how its values are spelled.
//!
//! A new scalar type needs its name in `ColumnType`, and one arm of [`scalar`]. Everything else goes
//! by its Arrow type.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit::Microsecond};
use ferryline_protocol::{Column, ColumnType, TypeDef};

use super::datum::Datum;
use super::{numbers, times};

pub const EXTENSION: &str = "ARROW:extension:name";
const JSON_EXTENSION: &str = "arrow.json";
/// A UUID in Arrow.
pub const UUID: DataType = DataType::FixedSizeBinary(16);

type Parse = for<'a> fn(&'a str, &ColumnType) -> Option<Datum<'a>>;

/// A type whose values have no parts.
pub(super) struct Scalar {
    pub arrow: DataType,
    /// Reads a value's text, which has no space around it unless it is a string.
    pub parse: Parse,
    /// What to give, for a hint.
    pub wanted: &'static str,
}

#[deny(clippy::wildcard_enum_match_arm)]
pub(super) fn scalar(kind: &ColumnType) -> Option<Scalar> {
    use ColumnType::*;
    let of = |arrow, parse: Parse, wanted| {
        Some(Scalar {
            arrow,
            parse,
            wanted,
        })
    };
    let integer = |arrow| of(arrow, numbers::integer, "a whole number");
    let float = |arrow| {
        of(
            arrow,
            numbers::float,
            "a number in the type's range; an integer must fit without rounding",
        )
    };
    match kind {
        String => of(
            DataType::Utf8,
            |text, _| Some(Datum::Text(text.into())),
            "a string",
        ),
        Bool => of(DataType::Boolean, boolean, "true or false"),
        Int8 => integer(DataType::Int8),
        Int16 => integer(DataType::Int16),
        Int32 => integer(DataType::Int32),
        Int64 => integer(DataType::Int64),
        UInt8 => integer(DataType::UInt8),
        UInt16 => integer(DataType::UInt16),
        UInt32 => integer(DataType::UInt32),
        UInt64 => integer(DataType::UInt64),
        Float16 => float(DataType::Float16),
        Float32 => float(DataType::Float32),
        Float64 => float(DataType::Float64),
        Decimal(precision, scale) => of(
            DataType::Decimal128(*precision, *scale as i8),
            numbers::decimal,
            "a number",
        ),
        Date => of(DataType::Date32, times::date, "a date such as 2024-12-31"),
        Time => of(
            DataType::Time64(Microsecond),
            times::time,
            "a time of day such as 23:59:59.5, no finer than a microsecond",
        ),
        DateTime => of(
            DataType::Timestamp(Microsecond, None),
            times::datetime,
            "a time with no offset, such as 2024-12-31T23:59:59.5, no finer than a microsecond",
        ),
        Timestamp => of(
            DataType::Timestamp(Microsecond, Some("UTC".into())),
            times::timestamp,
            "a time such as 2024-12-31T23:59:59.5Z, no finer than a microsecond",
        ),
        Duration => of(
            DataType::Duration(Microsecond),
            times::duration,
            "a duration such as P1DT2H30M or 26:30:00, with no months, no finer than a microsecond",
        ),
        Uuid => of(
            UUID,
            uuid,
            "a UUID such as 123e4567-e89b-12d3-a456-426614174000",
        ),
        Binary => of(DataType::Binary, base64, "base64 text"),
        Json | List(_) | Vector(_) | HalfVector(_) | Struct(_) | Map(_) | Optional(_) => None,
        _ => unlisted(kind),
    }
}

fn boolean<'a>(text: &'a str, _: &ColumnType) -> Option<Datum<'a>> {
    text.to_ascii_lowercase().parse().ok().map(Datum::Bool)
}

fn uuid<'a>(text: &'a str, _: &ColumnType) -> Option<Datum<'a>> {
    Some(Datum::Wide(uuid::Uuid::try_parse(text).ok()?.into_bytes()))
}

fn base64<'a>(text: &'a str, _: &ColumnType) -> Option<Datum<'a>> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    BASE64_STANDARD.decode(text).ok().map(Datum::Bytes)
}

/// What a column of this type takes, in words that serve as a hint.
pub(super) fn wanted(kind: &ColumnType) -> String {
    use ColumnType::*;
    let nulls = |item: &ColumnType| {
        if let Optional(_) = item {
            ""
        } else {
            ", none null"
        }
    };
    let wanted = match kind {
        _ if let Some((least, most)) = kind.integer_range() => {
            format!("a whole number from {least} to {most}")
        }
        Decimal(precision, scale) => format!(
            "a number with at most {} digits before the point and {scale} after it",
            precision - scale
        ),
        Json => "JSON whose whole numbers fit in 64 bits, with no NaN".to_owned(),
        List(item) => format!("an array of {item} values{}", nulls(item)),
        Vector(length) | HalfVector(length) => format!("an array of {length} finite numbers"),
        Struct(_) => {
            "an object with those fields and no other; only one that ends in ? may be left out"
                .to_owned()
        }
        Map(value) => format!("an object of {value} values{}", nulls(value)),
        _ => scalar(kind).map_or("", |scalar| scalar.wanted).to_owned(),
    };
    format!("give {wanted}")
}

/// A column's type in Arrow. Its parts all allow null there, as Lance and pyarrow expect.
pub fn arrow_type(kind: &ColumnType) -> DataType {
    use ColumnType::*;
    let part = |name: &str, kind| Arc::new(arrow_field(name, kind, true));
    match kind {
        Json => DataType::Utf8,
        List(item) => DataType::List(part("item", item)),
        Vector(length) => DataType::FixedSizeList(part("item", &Float32), *length as i32),
        HalfVector(length) => DataType::FixedSizeList(part("item", &Float16), *length as i32),
        Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| part(&field.name, &field.kind))
                .collect(),
        ),
        Map(value) => {
            let entry: Vec<FieldRef> = vec![
                arrow_field("key", &String, false).into(),
                part("value", value),
            ];
            DataType::Map(Field::new_struct("entries", entry, false).into(), false)
        }
        Optional(kind) => arrow_type(kind),
        _ => scalar(kind).unwrap_or_else(|| unlisted(kind)).arrow,
    }
}

/// A column in Arrow. JSON is text that is marked as such.
pub fn arrow_field(name: &str, kind: &ColumnType, nullable: bool) -> Field {
    let field = Field::new(name, arrow_type(kind), nullable);
    match without_null(kind).0 {
        ColumnType::Json => {
            field.with_metadata(HashMap::from([(EXTENSION.into(), JSON_EXTENSION.into())]))
        }
        _ => field,
    }
}

/// The Arrow field in which a column's values come out.
pub fn field_of(column: &Column) -> Field {
    arrow_field(&column.name, &column.kind, column.nullable)
}

/// Whether a field's strings are JSON.
pub fn holds_json(field: &Field) -> bool {
    field.data_type().is_string() && field.extension_type_name() == Some(JSON_EXTENSION)
}

/// The type of an item's values, and whether it may be null.
pub(super) fn without_null(item: &ColumnType) -> (&ColumnType, bool) {
    match item {
        ColumnType::Optional(kind) => (kind, true),
        kind => (kind, false),
    }
}

/// A type's stored columns in Arrow.
pub fn arrow_schema(def: &TypeDef) -> SchemaRef {
    let columns = def.stored_columns().iter();
    let fields = columns.map(|column| {
        arrow_field(
            &column.name,
            &column.kind,
            column.nullable || def.is_partial(),
        )
    });
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

/// `ColumnType` is open to users, but this crate is released with it and knows every variant. The
/// lint on [`scalar`] fails when one is missing.
fn unlisted(kind: &ColumnType) -> ! {
    unreachable!("the engine does not know {kind}")
}
