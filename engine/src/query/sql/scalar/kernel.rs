//! A call of a Rust function on Arrow arrays, as a node of an expression.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::prelude::Expr;
use ferryline_formats::values::KeyEncoder;
use xxhash_rust::xxh3::xxh3_64;

/// Calls with the same `name`, result type and arguments must compute the same.
pub fn kernel(
    name: &'static str,
    args: Vec<Expr>,
    returns: DataType,
    run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let kernel = Kernel {
        name,
        returns,
        run: Box::new(run),
        signature: Signature::any(args.len(), Volatility::Immutable),
    };
    ScalarUDF::from(kernel).call(args)
}

/// `row_id(key, …)`: a 63-bit hash of some values, which is the same in every release.
pub fn row_id() -> ScalarUDF {
    let run = |columns: &[ArrayRef]| {
        let (encoder, mut bytes) = (KeyEncoder::new(columns.iter()), Vec::new());
        let ids = (0..encoder.rows()).map(|row| {
            Ok(encoder
                .encode(row, &mut bytes)?
                .map(|key| xxh3_64(key) >> 1))
        });
        let ids: Result<UInt64Array, ferryline_protocol::Error> = ids.collect();
        Ok(Arc::new(
            ids.map_err(|_| exec_datafusion_err!("row_id takes values that a key may have"))?,
        ) as _)
    };
    let signature = Signature::variadic_any(Volatility::Immutable);
    Kernel {
        name: "row_id",
        returns: DataType::UInt64,
        run: Box::new(run),
        signature,
    }
    .into()
}

type Run = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

struct Kernel {
    name: &'static str,
    returns: DataType,
    run: Box<Run>,
    signature: Signature,
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // The optimizer tries a filter out on nulls that have no type.
        if !self.returns.is_null() && call.args.iter().any(|arg| arg.data_type().is_null()) {
            return ScalarValue::try_new_null(&self.returns).map(ColumnarValue::Scalar);
        }
        (self.run)(&ColumnarValue::values_to_arrays(&call.args)?).map(ColumnarValue::Array)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (self.name, &self.returns) == (other.name, &other.returns)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, &self.returns).hash(state);
    }
}
