//! A repair of DataFusion's plan for a window function.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::WindowFrameUnits;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};

/// The optimizer can leave out a sort that the operator then insists on. Such an operator is told to
/// find its partitions by hashing, which for frames of rows gives the same answer in any order.
pub fn hash_unsorted_partitions(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let repair = |node: Arc<dyn ExecutionPlan>| {
        let Some(window) = node
            .downcast_ref::<BoundedWindowAggExec>()
            .filter(|window| needs_it(window))
        else {
            return Ok(Transformed::no(node));
        };
        let (calls, input) = (window.window_expr().to_vec(), window.input().clone());
        let hashing = BoundedWindowAggExec::try_new(calls, input, InputOrderMode::Linear, true)?;
        Ok(Transformed::yes(Arc::new(hashing) as _))
    };
    plan.transform_up(repair).data()
}

fn needs_it(window: &BoundedWindowAggExec) -> bool {
    let mut frames = window
        .window_expr()
        .iter()
        .map(|call| call.get_window_frame());
    window.partition_by_sort_keys().is_err()
        && frames.all(|frame| frame.units == WindowFrameUnits::Rows)
}
