//! The references that a subquery makes to the columns of the queries around it.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Join, LogicalPlan, Subquery};
use datafusion::prelude::Expr;
use indexmap::IndexSet;

use super::{map_exprs, map_inputs};
use crate::query::sql::scalar::rewrite_up;

/// Gives the column that an outer reference is to name instead, if any.
pub type Rename<'a> = dyn FnMut(&Column) -> Option<Column> + 'a;

pub fn subquery_of(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(exists) => Some(&mut exists.subquery),
        Expr::InSubquery(within) => Some(&mut within.subquery),
        Expr::SetComparison(comparison) => Some(&mut comparison.subquery),
        _ => None,
    }
}

/// The query of a join's right side, if that is `LATERAL`.
pub fn lateral(side: &LogicalPlan) -> Option<&Subquery> {
    match side {
        LogicalPlan::Subquery(subquery) => Some(subquery),
        LogicalPlan::SubqueryAlias(alias) => lateral(&alias.input),
        _ => None,
    }
}

/// DataFusion takes `LATERAL` away if only a subquery or a join within it names the left side.
pub fn mark_lateral(mut join: Join) -> Result<LogicalPlan> {
    let is_left = |column: &Column| join.left.schema().has_column(column);
    if lateral(&join.right).is_none() && outer_columns(&join.right)?.iter().any(is_left) {
        join.right = Arc::new(LogicalPlan::Subquery(Subquery {
            subquery: join.right,
            outer_ref_columns: Vec::new(),
            spans: Default::default(),
        }));
    }
    Ok(LogicalPlan::Join(join))
}

/// The columns that a plan needs from outside.
pub fn outer_columns(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut found = IndexSet::new();
    rename_in_tree(plan.clone(), &mut |column| {
        found.insert(column.clone());
        None
    })?;
    Ok(Vec::from_iter(found))
}

fn rename_in_tree(plan: LogicalPlan, rename: &mut Rename) -> Result<LogicalPlan> {
    let plan = match plan {
        LogicalPlan::Join(mut join) if lateral(&join.right).is_some() => {
            join.right = rename_within(join.right, join.left.schema(), rename)?;
            join.left = Arc::new(rename_in_tree(Arc::unwrap_or_clone(join.left), rename)?);
            LogicalPlan::Join(join)
        }
        other => map_inputs(other, |input| rename_in_tree(input, rename))?,
    };
    rename_in_node(plan, rename)
}

/// Renames the outer references of one node and of its subqueries.
pub fn rename_in_node(node: LogicalPlan, rename: &mut Rename) -> Result<LogicalPlan> {
    let scope = merge_schema(&node.inputs());
    map_exprs(node, |expr| {
        rewrite_up(expr, |mut expr| {
            if let Expr::OuterReferenceColumn(_, column) = &mut expr {
                *column = rename(column).unwrap_or_else(|| column.clone());
            } else if let Some(Subquery { subquery, .. }) = subquery_of(&mut expr) {
                *subquery = rename_within(subquery.clone(), &scope, rename)?;
            }
            Ok(expr)
        })
    })
}

/// The columns of `scope` hide those of the same name further out.
pub fn rename_within(
    subquery: Arc<LogicalPlan>,
    scope: &DFSchema,
    rename: &mut Rename,
) -> Result<Arc<LogicalPlan>> {
    let mut beyond = |column: &Column| match scope.has_column(column) {
        true => None,
        false => rename(column),
    };
    rename_in_tree(Arc::unwrap_or_clone(subquery), &mut beyond).map(Arc::new)
}
