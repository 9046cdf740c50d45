//! Turns a correlated subquery into a plain one that answers for all the outer rows at once.
//!
//! The *domain* is the distinct values of the outer columns that the subquery names. It is joined
//! in at the subquery's leaves, and each node above keeps its values apart. The method is Neumann
//! and Kemper's, from "Unnesting Arbitrary Queries" (2015).

use std::sync::Arc;

use datafusion::common::{Column, JoinType, Result, not_impl_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, ExprSchemable, FetchType, Filter, Join, Limit, LogicalPlan, SkipType, Union,
};
use datafusion::prelude::{Expr, lit};

use super::correlation::{lateral, outer_columns, rename_in_node, rename_within};
use super::joins::{is_set_operator, join_on, not_distinct};
use super::{Planner, aggregate, columns, keeping_name, map_exprs, map_inputs, named, project};
use crate::query::sql::scalar::rewrite_up;

pub struct Domain<'a> {
    planner: &'a Planner,
    /// The outer columns.
    pub columns: Vec<Column>,
    values: LogicalPlan,
}

/// A plan's rows for each of the domain's values, which are in the columns named by `keys`.
pub struct Keyed {
    pub plan: LogicalPlan,
    pub keys: Vec<String>,
}

impl Keyed {
    pub fn key_exprs(&self) -> Vec<Expr> {
        self.keys.iter().map(|key| named(key)).collect()
    }
}

impl<'a> Domain<'a> {
    /// `outer` is planned, and has the columns.
    pub fn new(planner: &'a Planner, outer: &LogicalPlan, columns: Vec<Column>) -> Result<Self> {
        let groups = columns.iter().cloned().map(Expr::Column).collect();
        let values = planner.node(aggregate(outer.clone(), groups, Vec::new())?)?;
        Ok(Self {
            planner,
            columns,
            values: planner.share(values)?,
        })
    }

    /// Its values, under names of their own.
    fn scan(&self) -> Result<Keyed> {
        let keys = Vec::from_iter(self.columns.iter().map(|_| self.planner.fresh_name()));
        let exprs = columns(&self.values).into_iter().zip(&keys);
        let exprs = exprs.map(|(column, key)| column.alias(key)).collect();
        let plan = project(self.values.clone(), exprs)?;
        Ok(Keyed { plan, keys })
    }

    /// The result has the plan's own columns, and then the keys.
    pub fn push_into(&self, plan: LogicalPlan) -> Result<Keyed> {
        let own = columns(&plan);
        let Keyed { plan, keys } = match plan {
            plain if outer_columns(&plain)?.is_empty() => {
                let Keyed { plan: values, keys } = self.scan()?;
                let plan = join_on(values, JoinType::Inner, plain, Vec::new())?;
                Keyed { plan, keys }
            }
            LogicalPlan::Aggregate(node) => self.push_into_aggregate(node)?,
            LogicalPlan::Join(node) => self.push_into_join(node)?,
            LogicalPlan::Union(node) => self.push_into_union(node)?,
            LogicalPlan::Limit(node) => self.push_into_limit(node)?,
            LogicalPlan::Sort(node) => self.push_into(Arc::unwrap_or_clone(node.input))?,
            LogicalPlan::Subquery(node) => self.push_into(Arc::unwrap_or_clone(node.subquery))?,
            other => self.push_into_unary(other)?,
        };
        // An alias on the way may have qualified them.
        let found = |key: &String| {
            let field = plan.schema().qualified_field_with_unqualified_name(key)?;
            Ok(Expr::Column(field.into()).alias(key))
        };
        let exprs = own.into_iter().map(Ok).chain(keys.iter().map(found));
        let exprs = exprs.collect::<Result<_>>()?;
        let plan = project(plan, exprs)?;
        Ok(Keyed { plan, keys })
    }

    /// Pushes into a node's only input, and has the node read the keys in place of outer columns.
    fn push_below(&self, node: LogicalPlan) -> Result<Keyed> {
        if node.inputs().len() != 1 {
            return not_impl_err!("an outer column in VALUES or in a recursive query");
        }
        let mut keys = Vec::new();
        let node = map_inputs(node, |input| {
            let pushed = self.push_into(input)?;
            keys = pushed.keys;
            Ok(pushed.plan)
        })?;
        let plan = self.bind(node, &keys)?;
        Ok(Keyed { plan, keys })
    }

    fn key_for(&self, column: &Column, keys: &[String]) -> Option<Column> {
        let at = self.columns.iter().position(|outer| outer == column)?;
        Some(Column::new_unqualified(&keys[at]))
    }

    fn bind(&self, node: LogicalPlan, keys: &[String]) -> Result<LogicalPlan> {
        let node = rename_in_node(node, &mut |column| self.key_for(column, keys))?;
        map_exprs(node, |expr| {
            rewrite_up(expr, |expr| match expr {
                Expr::OuterReferenceColumn(_, key) => Ok(Expr::Column(key)),
                other => Ok(other),
            })
        })
    }

    fn push_into_unary(&self, node: LogicalPlan) -> Result<Keyed> {
        let mut pushed = self.push_below(node)?;
        let keys = pushed.key_exprs();
        match &mut pushed.plan {
            LogicalPlan::Projection(projection) => projection.expr.extend(keys),
            LogicalPlan::Window(window) => {
                for call in &mut window.window_expr {
                    *call = rewrite_up(std::mem::take(call), |mut expr| {
                        if let Expr::WindowFunction(call) = &mut expr {
                            call.params.partition_by.extend(keys.clone());
                        }
                        Ok(expr)
                    })?;
                }
            }
            _ => {}
        }
        pushed.plan = pushed.plan.recompute_schema()?;
        Ok(pushed)
    }

    fn push_into_aggregate(&self, node: Aggregate) -> Result<Keyed> {
        if let [Expr::GroupingSet(_)] = node.group_expr[..] {
            return not_impl_err!("ROLLUP, CUBE or GROUPING SETS in a correlated subquery");
        }
        let has_groups = !node.group_expr.is_empty();
        let mut pushed = self.push_below(LogicalPlan::Aggregate(node))?;
        let (keys, mut calls) = (pushed.key_exprs(), Vec::new());
        if let LogicalPlan::Aggregate(node) = &mut pushed.plan {
            node.group_expr.extend(keys);
            calls.clone_from(&node.aggr_expr);
        }
        pushed.plan = pushed.plan.recompute_schema()?;
        match has_groups {
            true => Ok(pushed),
            false => self.add_empty_groups(pushed, calls),
        }
    }

    /// With no `GROUP BY` there is a row even if nothing was aggregated, and its count is 0.
    fn add_empty_groups(&self, groups: Keyed, calls: Vec<Expr>) -> Result<Keyed> {
        let all = self.scan()?;
        let mut exprs = all.key_exprs();
        let results = columns(&groups.plan).split_off(groups.keys.len());
        for (result, call) in results.into_iter().zip(calls) {
            let Expr::AggregateFunction(call) = call.unalias_nested().data else {
                return not_impl_err!("this aggregate in a correlated subquery");
            };
            let empty = (call.func).default_value(&result.get_type(groups.plan.schema())?)?;
            exprs.push(keeping_name(result, |result| match empty.is_null() {
                true => Ok(result),
                false => Ok(coalesce(vec![result, lit(empty)])),
            })?);
        }
        let on = all
            .key_exprs()
            .into_iter()
            .zip(groups.key_exprs())
            .collect();
        let plan = project(join_on(all.plan, JoinType::Left, groups.plan, on)?, exprs)?;
        Ok(Keyed {
            plan,
            keys: all.keys,
        })
    }

    fn push_into_union(&self, node: Union) -> Result<Keyed> {
        let inputs = node.inputs.into_iter();
        let inputs = inputs.map(|input| self.push_into(Arc::unwrap_or_clone(input)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let keys = inputs[0].keys.clone();
        let inputs = inputs.into_iter().map(|input| Arc::new(input.plan));
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(inputs.collect())?);
        Ok(Keyed { plan, keys })
    }

    /// Numbers the rows of each of the domain's values, and keeps a range of them.
    fn push_into_limit(&self, mut node: Limit) -> Result<Keyed> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (node.get_skip_type()?, node.get_fetch_type()?)
        else {
            return not_impl_err!("a computed LIMIT or OFFSET in a correlated subquery");
        };
        let (rows, order) = match Arc::unwrap_or_clone(node.input) {
            LogicalPlan::Projection(mut projection) => {
                node.input = projection.input;
                projection.input = Arc::new(LogicalPlan::Limit(node));
                return self.push_into(LogicalPlan::Projection(projection));
            }
            sort @ LogicalPlan::Sort(_) => match self.push_below(sort)? {
                Keyed {
                    plan: LogicalPlan::Sort(sort),
                    keys,
                } => {
                    let plan = Arc::unwrap_or_clone(sort.input);
                    (Keyed { plan, keys }, sort.expr)
                }
                unsorted => (unsorted, Vec::new()),
            },
            other => (self.push_into(other)?, Vec::new()),
        };
        let groups = rows.key_exprs();
        let (numbered, number) = (self.planner).numbered(Arc::new(rows.plan), groups, order)?;
        let last = fetch.map_or(u64::MAX, |fetch| skip.saturating_add(fetch) as u64);
        let kept = number.between(lit((skip as u64).saturating_add(1)), lit(last));
        let plan = LogicalPlan::Filter(Filter::try_new(kept, Arc::new(numbered))?);
        Ok(Keyed {
            plan,
            keys: rows.keys,
        })
    }

    fn push_into_join(&self, mut node: Join) -> Result<Keyed> {
        use JoinType::{Full, Inner, Left, LeftAnti, LeftSemi};
        let keeps_left = matches!(node.join_type, Inner | Left | LeftSemi | LeftAnti);
        let left = self.push_into(Arc::unwrap_or_clone(node.left.clone()))?;
        let (left_keys, mut keys) = (left.key_exprs(), left.keys);
        if lateral(&node.right).is_some() {
            let mut rename = |column: &Column| self.key_for(column, &keys);
            node.right = rename_within(node.right, node.left.schema(), &mut rename)?;
        } else if !keeps_left || is_set_operator(&node) || !outer_columns(&node.right)?.is_empty() {
            let right = self.push_into(Arc::unwrap_or_clone(node.right.clone()))?;
            let pairs = left_keys.iter().cloned().zip(right.key_exprs());
            match is_set_operator(&node) {
                true => node.on.extend(pairs),
                false => {
                    let same = pairs.map(|(left, right)| not_distinct(left, right));
                    node.filter = conjunction(same.chain(node.filter));
                }
            }
            node.right = Arc::new(right.plan);
            keys = if keeps_left { keys } else { right.keys };
        }
        let is_full = node.join_type == Full;
        node.left = Arc::new(left.plan);
        let plan = self
            .bind(LogicalPlan::Join(node), &keys)?
            .recompute_schema()?;
        match is_full {
            true => self.merge_keys(Keyed { plan, keys }, left_keys),
            false => Ok(Keyed { plan, keys }),
        }
    }

    /// A row of a full join may have its keys on either side.
    fn merge_keys(&self, joined: Keyed, others: Vec<Expr>) -> Result<Keyed> {
        let keys = Vec::from_iter(others.iter().map(|_| self.planner.fresh_name()));
        let merged = joined.key_exprs().into_iter().zip(others).zip(&keys);
        let merged = merged.map(|((one, other), key)| coalesce(vec![one, other]).alias(key));
        let exprs = columns(&joined.plan).into_iter().chain(merged).collect();
        let plan = project(joined.plan, exprs)?;
        Ok(Keyed { plan, keys })
    }
}
