//! JSON is text in memory, and Lance's binary form in files.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, LargeBinaryArray, RecordBatch, RecordBatchOptions, StringArray, make_array,
};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use lance_arrow::json::{decode_json, encode_json};

/// The same values as type `to`, which differs at most in the form of its JSON.
pub fn with_json_as(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let parts = match (array.data_type(), to) {
        (from, to) if from == to => return Ok(array.clone()),
        (DataType::Utf8, DataType::LargeBinary) => {
            let encoded = array
                .as_string::<i32>()
                .iter()
                .map(|text| text.map(encode).transpose());
            return Ok(Arc::new(encoded.collect::<Result<LargeBinaryArray, _>>()?));
        }
        (DataType::LargeBinary, DataType::Utf8) => {
            let decoded = array
                .as_binary::<i64>()
                .iter()
                .map(|bytes| bytes.map(decode_json));
            return Ok(Arc::new(decoded.collect::<StringArray>()));
        }
        (DataType::List(_), DataType::List(part)) | (DataType::Map(..), DataType::Map(part, _)) => {
            vec![part]
        }
        (DataType::Struct(_), DataType::Struct(parts)) => parts.iter().collect(),
        (from, to) => {
            return Err(ArrowError::SchemaError(format!(
                "a column is {from}, not {to}"
            )));
        }
    };
    let data = array.to_data();
    let children = data.child_data().iter().zip(parts);
    let children = children.map(|(child, part)| {
        Ok(with_json_as(&make_array(child.clone()), part.data_type())?.to_data())
    });
    let children = children.collect::<Result<_, ArrowError>>()?;
    data.into_builder()
        .data_type(to.clone())
        .child_data(children)
        .build()
        .map(make_array)
}

/// The same for all the columns of a batch.
pub fn batch_as(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(array, field)| with_json_as(array, field.data_type()));
    let size = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &size)
}

fn encode(text: &str) -> Result<Vec<u8>, ArrowError> {
    encode_json(&with_exponents(text))
        .map_err(|fault| ArrowError::ParseError(format!("a text is no JSON: {fault}")))
}

/// Lance keeps a fraction that has no exponent as a decimal, and prints that as another double.
fn with_exponents(text: &str) -> String {
    let (mut marked, mut copied) = (String::with_capacity(text.len()), 0);
    for number in ferryline_protocol::digits::numbers_in(text) {
        if text[number.clone()].contains('.') && !text[number.clone()].contains(['e', 'E']) {
            marked.extend([&text[copied..number.end], "e0"]);
            copied = number.end;
        }
    }
    marked + &text[copied..]
}
