//! Puts a [`check_cancelled`] call after every operator of a plan, and into every join's filter, which can
//! turn down pairs of rows for hours without the join asking for input or giving output.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::task::Poll;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use ferryline_formats::values::batch_bytes;
use futures::{StreamExt, stream};

use super::relabelled;
use super::running::{Operator, Running, check_cancelled, receive, take_scratch};

/// The batches that a scan decodes ahead, with the one that it has handed over.
const SCANNED_BATCHES: usize = 3;

type Plan = Arc<dyn ExecutionPlan>;

pub fn insert(plan: Plan, running: &Arc<Running>) -> Result<Plan> {
    let wrap = |node: Plan| {
        let (input, running) = (with_checked_filter(node)?, running.clone());
        Ok(Transformed::yes(
            Arc::new(Checked { input, running }) as Plan
        ))
    };
    plan.transform_up(wrap).data()
}

fn with_checked_filter(node: Plan) -> Result<Plan> {
    let checked = |filter: &JoinFilter| {
        let condition = Arc::new(CheckedFilter(filter.expression().clone()));
        JoinFilter::new(
            condition,
            filter.column_indices().to_vec(),
            filter.schema().clone(),
        )
    };
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        let builder = NestedLoopJoinExecBuilder::from(join).with_filter(join.filter().map(checked));
        return Ok(Arc::new(builder.build()?));
    }
    match node.downcast_ref::<HashJoinExec>() {
        Some(join) => join
            .builder()
            .with_filter(join.filter().map(checked))
            .build_exec(),
        None => Ok(node),
    }
}

#[derive(Debug)]
struct Checked {
    input: Plan,
    running: Arc<Running>,
}

impl ExecutionPlan for Checked {
    fn name(&self) -> &str {
        "Checked"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (input, running) = (children.swap_remove(0), self.running.clone());
        Ok(Arc::new(Self { input, running }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let is_window = self.input.is::<WindowAggExec>() || self.input.is::<BoundedWindowAggExec>();
        let operator = Operator::new(&self.running, is_window);
        let mut input = self.input.execute(partition, task)?;
        let (schema, is_scan) = (self.input.schema(), self.input.children().is_empty());
        // A union passes its inputs' batches on as they are, though they may differ in what can be null.
        let relabel = (self.input.children().len() > 1).then(|| schema.clone());
        let batches = stream::poll_fn(move |context| {
            let next = operator.poll(|| {
                check_cancelled()?;
                let next = input.poll_next_unpin(context);
                if let (Poll::Ready(Some(Ok(batch))), true) = (&next, is_scan) {
                    take_scratch(SCANNED_BATCHES * batch_bytes(batch))?;
                }
                next
            });
            if let Poll::Ready(Some(Ok(batch))) = &next {
                receive(batch_bytes(batch))?;
            }
            next
        });
        let batches = batches.map(move |batch| match &relabel {
            Some(schema) => Ok(relabelled(&batch?, schema)?),
            None => batch,
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

impl DisplayAs for Checked {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, Eq)]
struct CheckedFilter(Arc<dyn PhysicalExpr>);

impl PhysicalExpr for CheckedFilter {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.0.data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.0.nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        check_cancelled()?;
        self.0.evaluate(batch)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}

// Deriving these fails on an `Arc<dyn _>`.
impl PartialEq for CheckedFilter {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl Hash for CheckedFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for CheckedFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}
