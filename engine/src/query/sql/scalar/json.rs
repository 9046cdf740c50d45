//! Lance's functions that reach into JSON, for columns that hold it as text.

use std::sync::Arc;

use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use ferryline_formats::values::arrow_field;
use ferryline_protocol::ColumnType;
use lance_datafusion::udf::json::*;

use crate::tables::format::with_json_as;

pub fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let all = [
        (json_extract_udf(), ColumnType::Json, 2),
        (json_exists_udf(), ColumnType::Bool, 2),
        (json_get_udf(), ColumnType::Json, 2),
        (json_get_string_udf(), ColumnType::String, 2),
        (json_get_int_udf(), ColumnType::Int64, 2),
        (json_get_float_udf(), ColumnType::Float64, 2),
        (json_get_bool_udf(), ColumnType::Bool, 2),
        (json_array_contains_udf(), ColumnType::Bool, 3),
        (json_array_length_udf(), ColumnType::Int64, 2),
    ];
    all.into_iter().map(|(lance, returns, arguments)| {
        let returns = Arc::new(arrow_field(lance.name(), &returns, true));
        Arc::new(
            OnText {
                lance,
                returns,
                signature: Signature::any(arguments, Volatility::Immutable),
            }
            .into(),
        )
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnText {
    lance: ScalarUDF,
    returns: FieldRef,
    signature: Signature,
}

impl ScalarUDFImpl for OnText {
    fn name(&self) -> &str {
        self.lance.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.data_type().clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        match call.arg_fields.first().map(|field| field.data_type()) {
            Some(kind) if kind.is_string() || kind.is_null() => Ok(self.returns.clone()),
            _ => plan_err!("{} takes JSON first", self.name()),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut args = Vec::new();
        for (position, values) in ColumnarValue::values_to_arrays(&call.args)?
            .iter()
            .enumerate()
        {
            let form = if position == 0 {
                DataType::LargeBinary
            } else {
                DataType::Utf8
            };
            args.push(with_json_as(&cast(values, &DataType::Utf8)?, &form)?);
        }
        let types = Vec::from_iter(args.iter().map(|values| values.data_type().clone()));
        let (field, rows) = (
            |kind: &DataType| Arc::new(Field::new("", kind.clone(), true)),
            args[0].len(),
        );
        let found = self.lance.invoke_with_args(ScalarFunctionArgs {
            args: args.into_iter().map(ColumnarValue::Array).collect(),
            arg_fields: types.iter().map(field).collect(),
            return_field: field(&self.lance.return_type(&types)?),
            number_rows: rows,
            ..call
        })?;
        Ok(ColumnarValue::Array(with_json_as(
            &found.into_array(rows)?,
            self.returns.data_type(),
        )?))
    }
}
