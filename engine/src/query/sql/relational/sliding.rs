//! Aggregates over a moving window frame.
//!
//! DataFusion subtracts each value that leaves the frame. After a NaN, an infinity or a huge
//! number, that never gives the right sum again. Its `min` and `max` outlast their values, and it
//! forgets to subtract when a frame is empty.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    AggregateUDF, ExprSchemable, PartitionEvaluator, Signature, Volatility, WindowFrameBound,
    WindowFrameUnits, WindowFunctionDefinition, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::prelude::{Expr, lit};

use crate::query::sql::running::take_scratch;

/// These give each row a copy of its whole frame, which has to be counted while it is made.
const COLLECTING: [&str; 2] = ["array_agg", "string_agg"];

/// Has a call computed anew for each frame, unless subtracting is known to be right for it.
pub fn recompute(call: &mut Expr, schema: &DFSchema) -> Result<()> {
    let returns = call.get_type(schema)?;
    if let Expr::WindowFunction(call) = call
        && let WindowFunctionDefinition::AggregateUDF(function) = call.fun.clone()
        && (!call.params.window_frame.is_ever_expanding() || COLLECTING.contains(&function.name()))
        && !can_subtract(call, &returns)
    {
        let params = &mut call.params;
        let counts = params.filter.take().map_or(lit(true), |filter| *filter);
        params
            .args
            .push(counts.cast_to(&DataType::Boolean, schema)?);
        let recomputed = Recomputed {
            function,
            distinct: std::mem::take(&mut params.distinct),
            returns,
            signature: Signature::variadic_any(Volatility::Immutable),
        };
        call.fun = WindowFunctionDefinition::WindowUDF(Arc::new(recomputed.into()));
    }
    Ok(())
}

fn can_subtract(call: &WindowFunction, returns: &DataType) -> bool {
    let (name, frame) = (call.fun.name(), &call.params.window_frame);
    let may_fall_in_a_gap = frame.units == WindowFrameUnits::Range
        && (matches!(frame.start_bound, WindowFrameBound::Following(_))
            || matches!(frame.end_bound, WindowFrameBound::Preceding(_)));
    let is_exact = name == "count" || (name == "sum" && returns.is_decimal());
    is_exact && !call.params.distinct && !may_fall_in_a_gap
}

/// Takes the aggregate's arguments, and then whether each row counts.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Recomputed {
    function: Arc<AggregateUDF>,
    distinct: bool,
    returns: DataType,
    signature: Signature,
}

impl WindowUDFImpl for Recomputed {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(args.name(), self.returns.clone(), true).into())
    }

    fn partition_evaluator(
        &self,
        args: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        let count = args.input_exprs().len() - 1;
        // Some aggregates look at their literals, such as a separator.
        let argument = |(at, given): (usize, &Arc<dyn PhysicalExpr>)| match given.is::<Literal>() {
            true => given.clone(),
            false => Arc::new(Column::new(args.input_fields()[at].name(), at)) as _,
        };
        let arguments = args.input_exprs()[..count].iter().enumerate().map(argument);
        let call = AggregateExprBuilder::new(self.function.clone(), arguments.collect())
            .schema(Arc::new(Schema::new(args.input_fields())))
            .alias(self.name())
            .with_distinct(self.distinct)
            .with_ignore_nulls(args.ignore_nulls())
            .build()?;
        Ok(Box::new(Frames { call, count }))
    }
}

#[derive(Debug)]
struct Frames {
    call: AggregateFunctionExpr,
    /// How many arguments the aggregate takes.
    count: usize,
}

impl PartitionEvaluator for Frames {
    fn evaluate(&mut self, columns: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        let mut fresh = self.call.create_accumulator()?;
        if !frame.is_empty() {
            let framed = |column: &ArrayRef| column.slice(frame.start, frame.len());
            let counts = framed(&columns[self.count]);
            let arguments = columns[..self.count].iter();
            let arguments = arguments.map(|column| filter(&framed(column), counts.as_boolean()));
            fresh.update_batch(&arguments.collect::<Result<Vec<_>, _>>()?)?;
        }
        let value = fresh.evaluate()?;
        // The values of a batch's rows are kept, and then copied into one array.
        take_scratch(2 * value.size())?;
        Ok(value)
    }

    fn uses_window_frame(&self) -> bool {
        true
    }

    fn supports_bounded_execution(&self) -> bool {
        true
    }
}
