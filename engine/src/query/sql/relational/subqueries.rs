//! Each subquery becomes a few columns that are joined to the rows of the query around it, and an
//! expression over those columns.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::max;
use arrow::datatypes::Int64Type;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, Result, ScalarValue, exec_err, not_impl_err, plan_err};
use datafusion::functions_aggregate::expr_fn as aggregates;
use datafusion::logical_expr::expr::{SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    ExprSchemable, Filter, Join, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr,
    when,
};
use datafusion::prelude::{Expr, lit};

use super::correlation::{outer_columns, subquery_of};
use super::decorrelate::{Domain, Keyed};
use super::joins::{join_on, not_distinct, plan_keys};
use super::{Planner, aggregate, columns, distinct, map_exprs, map_inputs, named, project};
use crate::query::sql::scalar::{kernel, rewrite_up};

impl Planner {
    /// Plans a node whose inputs are planned.
    pub(super) fn join_subqueries(&self, node: LogicalPlan) -> Result<LogicalPlan> {
        if !node.expressions().iter().any(has_subquery) {
            return self.node(node);
        }
        match node {
            LogicalPlan::Join(join) => self.join_with_subqueries(join),
            // The plain conditions come first, so that they reach the scan and shrink the domain.
            LogicalPlan::Filter(mut filter) => {
                let conditions = split_conjunction_owned(filter.predicate).into_iter();
                let (nested, plain): (Vec<_>, Vec<_>) = conditions.partition(has_subquery);
                if let Some(plain) = conjunction(plain) {
                    filter.input = Arc::new(self.node(filtered(filter.input, plain)?)?);
                }
                filter.predicate = conjunction(nested).unwrap_or(lit(true));
                self.unary_with_subqueries(LogicalPlan::Filter(filter))
            }
            other => self.unary_with_subqueries(other),
        }
    }

    fn unary_with_subqueries(&self, node: LogicalPlan) -> Result<LogicalPlan> {
        let [input] = node.inputs()[..] else {
            return not_impl_err!("a subquery in VALUES");
        };
        let (mut outer, output) = (Outer::new(self, input.clone()), columns(&node));
        let node = map_exprs(node, |expr| rewrite_up(expr, |e| outer.replace(e)))?;
        let node = self.node(map_inputs(node, |_| Ok(outer.joined.clone()))?)?;
        project(node, output)
    }

    fn join_with_subqueries(&self, mut join: Join) -> Result<LogicalPlan> {
        let condition = join.filter.take().unwrap_or(lit(true));
        let output = columns(&LogicalPlan::Join(join.clone()));
        if join.join_type == JoinType::Inner {
            let pairs = self.node(LogicalPlan::Join(join))?;
            return self.join_subqueries(filtered(Arc::new(pairs), condition)?);
        }
        let mut sides = [&join.left, &join.right].map(|side| Outer::new(self, (**side).clone()));
        join.filter = Some(rewrite_up(condition, |mut expr| {
            let Some(subquery) = subquery_of(&mut expr) else {
                return Ok(expr);
            };
            let mut needed = outer_columns(&subquery.subquery)?;
            needed.extend(expr.column_refs().into_iter().cloned());
            let has_all =
                |side: &&mut Outer| needed.iter().all(|c| side.joined.schema().has_column(c));
            match sides.iter_mut().find(has_all) {
                Some(side) => side.replace(expr),
                None => not_impl_err!("a subquery over both sides in the ON of an outer join"),
            }
        })?);
        [join.left, join.right] = sides.map(|side| Arc::new(side.joined));
        project(self.node(LogicalPlan::Join(join))?, output)
    }

    pub(super) fn lateral_join(&self, mut join: Join) -> Result<LogicalPlan> {
        if !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
            return not_impl_err!("LATERAL in a {} join", join.join_type);
        }
        let output = columns(&LogicalPlan::Join(join.clone()));
        let mut outer = Outer::new(self, self.tree(Arc::unwrap_or_clone(join.left))?);
        let rows = outer.rows_of(Arc::unwrap_or_clone(join.right))?;
        let same = rows
            .on
            .into_iter()
            .map(|(key, column)| not_distinct(column, key));
        join.filter = conjunction(same.chain(join.filter));
        (join.left, join.right) = (Arc::new(outer.joined), Arc::new(rows.plan));
        let join = LogicalPlan::Join(join).recompute_schema()?;
        project(self.join_subqueries(join)?, output)
    }
}

fn has_subquery(expr: &Expr) -> bool {
    use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
    let is_one = |expr: &Expr| {
        Ok(matches!(
            expr,
            ScalarSubquery(_) | Exists(_) | InSubquery(_) | SetComparison(_)
        ))
    };
    expr.exists(is_one).unwrap_or(true)
}

fn filtered(input: Arc<LogicalPlan>, condition: Expr) -> Result<LogicalPlan> {
    Filter::try_new(condition, input).map(LogicalPlan::Filter)
}

/// The rows of the query around some subqueries.
struct Outer<'a> {
    planner: &'a Planner,
    /// What domains are taken from, once one is needed.
    repeatable: Option<LogicalPlan>,
    /// With the columns of the subqueries so far.
    joined: LogicalPlan,
}

/// A planned subquery. An outer row's own rows are those whose keys equal its columns.
#[derive(Clone)]
struct Rows {
    plan: LogicalPlan,
    /// Each key, and the outer column that it stands for.
    on: Vec<(Expr, Expr)>,
}

impl<'a> Outer<'a> {
    fn new(planner: &'a Planner, rows: LogicalPlan) -> Self {
        Self {
            planner,
            repeatable: None,
            joined: rows,
        }
    }

    /// What stands for an expression. Only a subquery changes.
    fn replace(&mut self, expr: Expr) -> Result<Expr> {
        let negate = |expr: Expr, negated| if negated { !expr } else { expr };
        Ok(match expr {
            Expr::ScalarSubquery(subquery) => self.scalar(subquery)?,
            Expr::Exists(exists) => negate(self.exists(exists.subquery)?, exists.negated),
            Expr::InSubquery(within) => {
                let any = self.any(*within.expr, Operator::Eq, within.subquery)?;
                negate(any, within.negated)
            }
            Expr::SetComparison(SetComparison {
                expr,
                subquery,
                op,
                quantifier,
            }) => match (quantifier, op.negate()) {
                (SetQuantifier::All, Some(opposite)) => !self.any(*expr, opposite, subquery)?,
                (SetQuantifier::Any, _) => self.any(*expr, op, subquery)?,
                _ => return not_impl_err!("{op} ALL"),
            },
            other => other,
        })
    }

    fn rows_of(&mut self, subquery: LogicalPlan) -> Result<Rows> {
        let needed = outer_columns(&subquery)?;
        if needed.is_empty() {
            let plan = self.planner.tree(subquery)?;
            return Ok(Rows {
                plan,
                on: Vec::new(),
            });
        }
        if let Some(missing) = needed.iter().find(|c| !self.joined.schema().has_column(c)) {
            return plan_err!(
                "a subquery names {missing}, which is not grouped by or not in reach"
            );
        }
        let source = match &self.repeatable {
            Some(source) => source,
            None => {
                self.joined = self.planner.repeatable(self.joined.clone())?;
                self.repeatable.insert(self.joined.clone())
            }
        };
        let domain = Domain::new(self.planner, source, needed)?;
        let pushed: Keyed = domain.push_into(subquery)?;
        let outer = domain.columns.into_iter().map(Expr::Column);
        let on = pushed.key_exprs().into_iter().zip(outer).collect();
        let plan = self.planner.tree(pushed.plan)?;
        Ok(Rows { plan, on })
    }

    /// The rows of a subquery that must have one column, and that column.
    fn values_of(&mut self, subquery: Subquery) -> Result<(Rows, Expr)> {
        if subquery.subquery.schema().fields().len() != 1 {
            return not_impl_err!("a subquery of several columns as a value");
        }
        let mut rows = self.rows_of(Arc::unwrap_or_clone(subquery.subquery))?;
        let name = self.planner.fresh_name();
        let mut exprs = columns(&rows.plan);
        exprs[0] = exprs[0].clone().alias(&name);
        rows.plan = project(rows.plan, exprs)?;
        Ok((rows, named(&name)))
    }

    /// Adds aggregates of each outer row's own rows. They may be null where it has none.
    fn add<const N: usize>(&mut self, rows: Rows, calls: [Expr; N]) -> Result<[Expr; N]> {
        let names = [(); N].map(|()| self.planner.fresh_name());
        let calls = calls
            .into_iter()
            .zip(&names)
            .map(|(call, name)| call.alias(name));
        let keys = Vec::from_iter(rows.on.iter().map(|(key, _)| key.clone()));
        let groups = self
            .planner
            .node(aggregate(rows.plan, keys, calls.collect())?)?;
        // The keys get new names, so that the same rows can be joined twice.
        let (mut exprs, mut on) = (Vec::from(names.each_ref().map(|n| named(n))), Vec::new());
        for (key, outer) in rows.on {
            let name = self.planner.fresh_name();
            exprs.push(key.alias(&name));
            on.push((named(&name), outer));
        }
        // The left side is the one that is held in memory.
        let kind = if on.is_empty() {
            JoinType::Inner
        } else {
            JoinType::Right
        };
        let joined = join_on(project(groups, exprs)?, kind, self.joined.clone(), on)?;
        self.joined = self.planner.node(joined)?;
        Ok(names.map(|name| named(&name)))
    }

    fn scalar(&mut self, subquery: Subquery) -> Result<Expr> {
        let (rows, value) = self.values_of(subquery)?;
        let kind = value.get_type(rows.plan.schema())?;
        let first = aggregates::first_value(value, Vec::new());
        let args = self.add(rows, [first, aggregates::count(lit(1))])?;
        Ok(kernel("only_row", args.into(), kind, |args| {
            match max(args[1].as_primitive::<Int64Type>()) {
                Some(2..) => exec_err!("a subquery that is used as a value gave more than one row"),
                _ => Ok(args[0].clone()),
            }
        }))
    }

    fn exists(&mut self, subquery: Subquery) -> Result<Expr> {
        let mut rows = self.rows_of(Arc::unwrap_or_clone(subquery.subquery))?;
        if rows.on.is_empty() {
            rows.plan = LogicalPlanBuilder::from(rows.plan)
                .limit(0, Some(1))?
                .build()?;
        }
        let [count] = self.add(rows, [aggregates::count(lit(1))])?;
        Ok(is_positive(count))
    }

    /// True if the comparison holds for a row. If not, null if it is null for one, or else false.
    fn any(&mut self, left: Expr, op: Operator, subquery: Subquery) -> Result<Expr> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let (mut rows, value) = self.values_of(subquery)?;
        rows.plan = self
            .planner
            .share(self.planner.node(distinct(rows.plan)?)?)?;
        let counts = [lit(1), value.clone()].map(aggregates::count);
        let [all, known] = self.add(rows.clone(), counts)?;
        let compare = |op, bound| binary_expr(left.clone(), op, bound);
        let holds = match op {
            Eq => self.contains(rows, value, left.clone())?,
            Lt | LtEq => compare(op, self.add(rows, [aggregates::max(value)])?[0].clone()),
            Gt | GtEq => compare(op, self.add(rows, [aggregates::min(value)])?[0].clone()),
            NotEq => {
                let bounds = [aggregates::min(value.clone()), aggregates::max(value)];
                let [least, most] = self.add(rows, bounds)?;
                compare(NotEq, least).or(compare(NotEq, most))
            }
            other => return not_impl_err!("{other} ANY"),
        };
        let is_unknown = is_positive(all.clone()).and(left.is_null().or(known.lt(all)));
        when(holds, lit(true))
            .when(is_unknown, lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))
    }

    fn contains(&mut self, mut rows: Rows, value: Expr, wanted: Expr) -> Result<Expr> {
        // Values that differ could be equal in the common type, so they are grouped in that type.
        let both = self
            .planner
            .over(rows.plan.schema().join(self.joined.schema())?);
        let (value, wanted) = plan_keys(value, wanted, &both)?;
        let names = [(); 2].map(|()| self.planner.fresh_name());
        let with = |plan: LogicalPlan, expr: Expr, name: &str| {
            let exprs = columns(&plan)
                .into_iter()
                .chain([expr.alias(name)])
                .collect();
            project(plan, exprs)
        };
        let values = with(rows.plan, value, &names[0])?;
        rows.plan = filtered(Arc::new(values), named(&names[0]).is_not_null())?;
        self.joined = with(self.joined.clone(), wanted, &names[1])?;
        rows.on.push((named(&names[0]), named(&names[1])));
        let [count] = self.add(rows, [aggregates::count(lit(1))])?;
        Ok(is_positive(count))
    }
}

fn is_positive(count: Expr) -> Expr {
    count.gt(lit(0i64)).is_true()
}
