//! Keeps DataFusion from using its beliefs about which columns determine others.
//!
//! It takes a group's keys to determine its aggregates even across `LATERAL`, and beside the nulls
//! of an outer join. It then adds keys to a `GROUP BY` as it parses, and drops some as it optimizes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{FunctionalDependencies, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, Projection, SubqueryAlias};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::TableFactor;

/// Plans each subquery in a `FROM`, and each name of a `WITH`, without dependencies.
#[derive(Debug, Default)]
pub struct PlainRelations {
    /// Set while a relation is handed back, since DataFusion then offers it here once more.
    is_handed_back: AtomicBool,
}

impl RelationPlanner for PlainRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let is_leaf = matches!(
            relation,
            TableFactor::Table { .. } | TableFactor::Derived { .. }
        );
        if !is_leaf || self.is_handed_back.fetch_not(Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let plan = match context.plan(relation)? {
            // `LATERAL` looks for the alias at the top.
            LogicalPlan::SubqueryAlias(node) => {
                LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(plain(node.input)?, node.alias)?)
            }
            other => Arc::unwrap_or_clone(plain(Arc::new(other))?),
        };
        let planned = PlannedRelation::new(plan, None);
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}

/// Drops the columns that nothing uses, but no key of a group.
#[derive(Debug)]
pub struct PruneColumns;

impl OptimizerRule for PruneColumns {
    fn name(&self) -> &str {
        "prune_columns"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let plan = plan.transform_up(|node| match node {
            LogicalPlan::Aggregate(mut node) => {
                node.input = plain(node.input)?;
                Ok(Transformed::yes(LogicalPlan::Aggregate(node)))
            }
            other => Ok(Transformed::no(other)),
        })?;
        plan.transform_data(|plan| OptimizeProjections::new().rewrite(plan, config))
    }
}

/// The same rows, under a schema with no dependencies.
fn plain(plan: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    if plan.schema().functional_dependencies().is_empty() {
        return Ok(plan);
    }
    let schema = (**plan.schema()).clone();
    let schema = schema.with_functional_dependencies(FunctionalDependencies::empty())?;
    let projection = Projection::new_from_schema(plan, Arc::new(schema));
    Ok(Arc::new(LogicalPlan::Projection(projection)))
}
