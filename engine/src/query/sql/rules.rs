//! Optimizer rules that stand in for DataFusion's own, or mend their output.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::prelude::{Expr, cast};

/// DataFusion moves a condition that names no column below any aggregate. A total has its row even
/// for no input, so that row would pass a condition that is false.
#[derive(Debug, Default)]
pub struct PushDownToTotals(PushDownFilter);

impl OptimizerRule for PushDownToTotals {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match filters_a_total(&plan) {
            true => Ok(Transformed::no(plan)),
            false => self.0.rewrite(plan, config),
        }
    }
}

fn filters_a_total(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => filters_a_total(&filter.input),
        LogicalPlan::Aggregate(node) => matches!(node.group_expr[..], [] | [Expr::GroupingSet(_)]),
        _ => false,
    }
}

/// DataFusion names a join's computed keys without the casts in them, unless the key is itself a
/// cast, and then fails if two get one name.
#[derive(Debug)]
pub struct NameJoinKeys;

impl OptimizerRule for NameJoinKeys {
    fn name(&self) -> &str {
        "name_join_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = plan else {
            return Ok(Transformed::no(plan));
        };
        for (left, right) in &mut join.on {
            for (key, side) in [(left, &join.left), (right, &join.right)] {
                if !matches!(key, Expr::Column(_)) {
                    let kind = key.get_type(side.schema())?;
                    *key = cast(std::mem::take(key), kind);
                }
            }
        }
        Ok(Transformed::yes(LogicalPlan::Join(join)))
    }
}
