//! Joins, which `INTERSECT` and `EXCEPT` are too.

use std::sync::Arc;

use datafusion::common::{JoinConstraint, JoinType, NullEquality, Result, internal_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, ExprFunctionExt, Join, LogicalPlan, Operator, SortExpr, Window,
    binary_expr,
};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use datafusion::prelude::Expr;

use super::aggregates::partition_key;
use super::{Planner, columns, named, project};
use crate::query::sql::scalar;

impl Planner {
    pub(super) fn join(&self, mut join: Join, both: &scalar::Planner) -> Result<LogicalPlan> {
        let keys = std::mem::take(&mut join.on).into_iter();
        join.on =
            (keys.map(|(left, right)| plan_keys(left, right, both))).collect::<Result<_>>()?;
        join.filter = join.filter.map(|on| both.condition(on)).transpose()?;
        if is_set_operator(&join) && !is_distinct(&join.left) {
            return self.match_each_once(join);
        }
        let join = LogicalPlan::Join(join).recompute_schema()?;
        // Keys that are known early carry filters from one side to the other. Those for which null
        // equals null must wait: DataFusion forgets that as it reorders joins.
        let keyed = ExtractEquijoinPredicate::new().rewrite(join.clone(), &OptimizerContext::new());
        Ok(match keyed?.data {
            LogicalPlan::Join(keyed) if keyed.null_equality == NullEquality::NullEqualsNull => join,
            keyed => keyed,
        })
    }

    /// With `ALL`, the second of several equal rows matches only a second one on the other side.
    fn match_each_once(&self, mut join: Join) -> Result<LogicalPlan> {
        let output = columns(&join.left);
        let (left_keys, right_keys) = join.on.iter().cloned().unzip();
        let left_keys = partition_key(left_keys, join.left.schema())?;
        let right_keys = partition_key(right_keys, join.right.schema())?;
        let (left, left_number) = self.numbered(join.left, left_keys, Vec::new())?;
        let (right, right_number) = self.numbered(join.right, right_keys, Vec::new())?;
        (join.left, join.right) = (Arc::new(left), Arc::new(right));
        join.on.push((left_number, right_number));
        project(LogicalPlan::Join(join).recompute_schema()?, output)
    }

    /// Adds a column that counts the rows of each group from 1, and returns it too.
    pub(super) fn numbered(
        &self,
        input: Arc<LogicalPlan>,
        groups: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let name = self.fresh_name();
        let number = row_number().partition_by(groups).order_by(order).build()?;
        let window = Window::try_new(vec![number.alias(&name)], input)?;
        Ok((LogicalPlan::Window(window), named(&name)))
    }
}

pub fn is_set_operator(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
}

fn is_distinct(plan: &LogicalPlan) -> bool {
    let is_all_keys = |node: &Aggregate| node.group_expr.len() == node.schema.fields().len();
    matches!(plan, LogicalPlan::Aggregate(node) if is_all_keys(node))
}

/// Plans two keys as the sides of a comparison.
pub fn plan_keys(left: Expr, right: Expr, both: &scalar::Planner) -> Result<(Expr, Expr)> {
    match both.plan(not_distinct(left, right))? {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => Ok((*left, *right)),
        other => internal_err!("{other} compares no columns"),
    }
}

pub fn not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

/// A join on keys for which null equals null. It must not be an inner one, unless it has no keys.
pub fn join_on(
    left: LogicalPlan,
    kind: JoinType,
    right: LogicalPlan,
    keys: Vec<(Expr, Expr)>,
) -> Result<LogicalPlan> {
    let nulls = match keys.is_empty() {
        true => NullEquality::NullEqualsNothing,
        false => NullEquality::NullEqualsNull,
    };
    let (left, right) = (Arc::new(left), Arc::new(right));
    let join = Join::try_new(
        left,
        right,
        keys,
        None,
        kind,
        JoinConstraint::On,
        nulls,
        false,
    );
    join.map(LogicalPlan::Join)
}
