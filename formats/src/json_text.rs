//! Rows as JSON text, through arrow-json.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use ferryline_protocol::{Error, Result};

use crate::values::{field_to_json, holds_json};

/// Appends each row as an object with its nulls written out, between what `before` appends and `after`.
pub fn write_rows(
    batch: &RecordBatch,
    bytes: &mut Vec<u8>,
    mut before: impl FnMut(&mut Vec<u8>),
    after: &[u8],
) -> Result<()> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let failure = Failure::default();
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(OwnSpellings(failure.clone())));
    let unwritable = |fault| Error::invalid(format!("a value has no JSON form: {fault}"));
    let mut encoder = make_encoder(&field, &rows, &options).map_err(unwritable)?;
    for row in 0..rows.len() {
        before(bytes);
        encoder.encode(row, bytes);
        bytes.extend(after);
    }
    failure.get().cloned().map_or(Ok(()), Err)
}

/// arrow-json would write NaN as null, binary as hex and a decimal as a number, none of which a
/// write takes back. So it gets the structure and the plain types, and [`field_to_json`] the rest.
#[derive(Debug)]
struct OwnSpellings(Failure);

/// An encoder cannot return an error, so it leaves its first one here.
type Failure = Arc<OnceLock<Error>>;

impl EncoderFactory for OwnSpellings {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        use DataType::*;
        let kind = array.data_type();
        let is_plain = kind.is_integer()
            || matches!(
                kind,
                Boolean | Utf8 | List(_) | LargeList(_) | FixedSizeList(..) | Struct(_)
            );
        if is_plain && !holds_json(field) {
            return Ok(None);
        }
        Ok(Some(NullableEncoder::new(
            Box::new(Cells(field, array, self.0.clone())),
            None,
        )))
    }
}

struct Cells<'a>(&'a Field, &'a dyn Array, Failure);

impl Encoder for Cells<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let write = |value| serde_json::to_writer(out, &value).map_err(Error::internal);
        if let Err(error) = field_to_json(self.0, self.1, row).and_then(write) {
            self.2.get_or_init(|| error);
        }
    }
}
