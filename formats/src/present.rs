//! Gives rows the Arrow types that their reader wants, which may be others than they are stored in.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use ferryline_protocol::{Error, Result};

use crate::values::strict_cast;

/// `own`, with the metadata of `wanted`, and with its fields where they have the same names.
pub fn presented_schema(own: &Schema, wanted: &Schema) -> SchemaRef {
    let field = |own: &FieldRef| {
        wanted
            .fields()
            .find(own.name())
            .map_or(own, |(_, field)| field)
            .clone()
    };
    let fields = Vec::from_iter(own.fields().iter().map(field));
    Arc::new(Schema::new_with_metadata(fields, wanted.metadata().clone()))
}

pub fn presented(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |(values, field): (_, &FieldRef)| {
        converted(values, field.data_type()).map_err(|fault| {
            Error::invalid(format!(
                "column {} cannot be given as {}: {fault}",
                field.name(),
                field.data_type()
            ))
            .with_hint("read it in its own type")
        })
    };
    let columns = rows.columns().iter().zip(schema.fields()).map(column);
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?).map_err(Error::internal)
}

/// It fails rather than change a value.
fn converted(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    match (values.data_type(), to) {
        (from, _) if from == to => Ok(values.clone()),
        (_, Null) if values.logical_null_count() == values.len() => {
            Ok(new_null_array(to, values.len()))
        }
        (Struct(_), Struct(fields)) => {
            let parts = values.as_struct().columns().iter().zip(fields);
            let parts = parts.map(|(part, field)| converted(part, field.data_type()));
            let parts = parts.collect::<Result<_, _>>()?;
            Ok(Arc::new(StructArray::try_new(
                fields.clone(),
                parts,
                values.nulls().cloned(),
            )?))
        }
        (List(_), List(item) | LargeList(item) | FixedSizeList(item, _)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = converted(&items, item.data_type())?;
            strict_cast(
                &ListArray::try_new(item.clone(), offsets, items, nulls)?,
                to,
            )
        }
        (from, _) => match strict_cast(values, to)? {
            cut if from.is_temporal() && &strict_cast(&cut, from)? != values => {
                Err(ArrowError::CastError("a time is finer than that".into()))
            }
            same => Ok(same),
        },
    }
}
