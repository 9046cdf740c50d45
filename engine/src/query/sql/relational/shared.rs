//! Rows that a plan reads in several places, and that must be the same in each.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, TableReference, not_impl_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{MemTable, TableType, provider_as_source, source_as_provider};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::Expr;
use ferryline_formats::values::batch_bytes;
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::{Planner, columns, project};

impl Planner {
    /// A plan with the same columns and rows, which computes them once however often it is copied.
    pub(super) fn share(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if reads_recursive_table(&plan) {
            return not_impl_err!("a subquery that depends on the rows of a recursive query");
        }
        let originals = plan.schema().columns();
        let field =
            |field: &Arc<Field>| Field::new(self.fresh_name(), field.data_type().clone(), true);
        let schema = Schema::new(Vec::from_iter(plan.schema().fields().iter().map(field)));
        let source = provider_as_source(Arc::new(Shared {
            plan,
            schema: Arc::new(schema),
            rows: OnceCell::new(),
        }));
        let name = TableReference::bare(self.fresh_name());
        let scan = LogicalPlanBuilder::scan(name, source, None)?.build()?;
        let renamed = columns(&scan).into_iter().zip(originals);
        let renamed = renamed.map(|(column, was)| column.alias_qualified(was.relation, was.name));
        let renamed = renamed.collect();
        project(scan, renamed)
    }

    /// Shares a plan only if two runs of it could differ, as with a `LIMIT` or `random()`.
    pub(super) fn repeatable(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let may_differ = plan.exists(|node| {
            Ok(match node {
                LogicalPlan::Limit(_) | LogicalPlan::Window(_) => true,
                LogicalPlan::Aggregate(groups) if !groups.aggr_expr.is_empty() => true,
                other => other.expressions().iter().any(Expr::is_volatile),
            })
        });
        match may_differ? {
            true => self.share(plan),
            false => Ok(plan),
        }
    }
}

/// Whether it reads the rows of a recursive query that is not part of it.
fn reads_recursive_table(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::RecursiveQuery(_) => false,
        LogicalPlan::TableScan(scan) => {
            source_as_provider(&scan.source).is_ok_and(|table| table.is::<CteWorkTable>())
        }
        other => other.inputs().into_iter().any(reads_recursive_table),
    }
}

#[derive(Debug)]
struct Shared {
    plan: LogicalPlan,
    schema: SchemaRef,
    rows: OnceCell<(MemTable, MemoryReservation)>,
}

impl Shared {
    async fn compute(&self, state: &dyn Session) -> Result<(MemTable, MemoryReservation)> {
        let memory = MemoryConsumer::new("a subquery").register(&state.runtime_env().memory_pool);
        let plan = state.create_physical_plan(&self.plan).await?;
        let (mut stream, mut batches) = (execute_stream(plan, state.task_ctx())?, Vec::new());
        while let Some(batch) = stream.try_next().await? {
            memory.try_grow(batch_bytes(&batch))?;
            batches.push(crate::query::sql::relabelled(&batch, &self.schema)?);
        }
        Ok((MemTable::try_new(self.schema(), vec![batches])?, memory))
    }
}

#[async_trait]
impl TableProvider for Shared {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (rows, _) = self.rows.get_or_try_init(|| self.compute(state)).await?;
        rows.scan(state, projection, filters, limit).await
    }
}
