//! Aggregates over a moving window frame.
//!
//! DataFusion subtracts each value that leaves the frame. After a NaN, an infinity or a huge
//! number, that never gives the right sum again, and its `min` and `max` outlast their values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

/// The same function, computed anew for each frame.
pub fn recomputed(function: Arc<AggregateUDF>) -> AggregateUDF {
    Recomputed(function).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Recomputed(Arc<AggregateUDF>);

impl AggregateUDFImpl for Recomputed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let call = AggregateExprBuilder::new(self.0.clone(), args.exprs.to_vec())
            .schema(Arc::new(Schema::clone(args.schema)))
            .alias(args.name)
            .with_distinct(args.is_distinct)
            .with_ignore_nulls(args.ignore_nulls)
            .build()?;
        let fields = args.expr_fields.iter();
        let columns = fields.map(|f| new_empty_array(f.data_type())).collect();
        Ok(Box::new(Frame { call, columns }))
    }
}

#[derive(Debug)]
struct Frame {
    call: AggregateFunctionExpr,
    /// The arguments of the rows in the frame.
    columns: Vec<ArrayRef>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, entering: &[ArrayRef]) -> Result<()> {
        for (column, entering) in self.columns.iter_mut().zip(entering) {
            *column = concat(&[column, entering])?;
        }
        Ok(())
    }

    fn retract_batch(&mut self, leaving: &[ArrayRef]) -> Result<()> {
        for (column, leaving) in self.columns.iter_mut().zip(leaving) {
            *column = column.slice(leaving.len(), column.len() - leaving.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut fresh = self.call.create_accumulator()?;
        fresh.update_batch(&self.columns)?;
        fresh.evaluate()
    }

    fn size(&self) -> usize {
        self.columns.iter().map(Array::get_array_memory_size).sum()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame is never split")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame is never split")
    }
}
