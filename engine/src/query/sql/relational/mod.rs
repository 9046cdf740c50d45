//! From a query's plan as it was parsed to one that DataFusion runs rightly.
//!
//! Each node's expressions go through [`scalar::Planner`]. Subqueries become joins here, since
//! DataFusion's own rules for them mishandle nulls and refuse most correlations.

mod aggregates;
mod correlation;
mod decorrelate;
mod joins;
mod shared;
mod sliding;
mod subqueries;

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Aggregate, Distinct, ExprSchemable, Filter, GroupingSet, LogicalPlan, LogicalPlanBuilder,
    Projection, Union, Values,
};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::{AnalyzerRule, OptimizerContext, OptimizerRule};
use datafusion::prelude::{Expr, cast};

use super::dependencies::PruneColumns;
use super::scalar::typing::{Use, unify};
use super::scalar::{self, floats, growth};

pub fn plan(parsed: LogicalPlan, state: &SessionState, now: DateTime<Utc>) -> Result<LogicalPlan> {
    let plan = ResolveGroupingFunction::new().analyze(parsed, state.config_options())?;
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Distinct(Distinct::All(input)) => {
            distinct(Arc::unwrap_or_clone(input)).map(Transformed::yes)
        }
        on @ LogicalPlan::Distinct(_) => ReplaceDistinctWithAggregate::new().rewrite(on, state),
        LogicalPlan::Join(join) => correlation::mark_lateral(join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    });
    let names = Cell::new(0);
    Planner { now, names }.tree(plan.data()?)
}

struct Planner {
    now: DateTime<Utc>,
    /// How many columns and tables it has made up.
    names: Cell<usize>,
}

impl Planner {
    /// A name that no type or column can have.
    fn fresh_name(&self) -> String {
        format!("#{}", self.names.replace(self.names.get() + 1))
    }

    fn tree(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        match plan {
            LogicalPlan::Join(join) if correlation::lateral(&join.right).is_some() => {
                self.lateral_join(join)
            }
            LogicalPlan::RecursiveQuery(_) => self.recursive(plan),
            other => self.join_subqueries(map_inputs(other, |input| self.tree(input))?),
        }
    }

    fn recursive(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        // The recursive term reads a table whose types are fixed by now.
        let schema = plan.schema().clone();
        map_inputs(plan, |term| {
            let term = coerce_plan_expr_for_schema(self.tree(term)?, &schema)?;
            let term = PruneColumns.rewrite(term, &OptimizerContext::new())?;
            // Of the columns that the outer query leaves out, DataFusion would drop even those
            // that the recursion needs. It keeps out of a term that has an alias in it.
            let names = columns(&term.data).into_iter().map(|c| c.qualified_name());
            let aliased = LogicalPlanBuilder::from(term.data.clone()).alias(self.fresh_name())?;
            let aliased = aliased.build()?;
            let exprs = columns(&aliased).into_iter().zip(names);
            let exprs = exprs.map(|(column, (table, name))| column.alias_qualified(table, name));
            project(aliased.clone(), exprs.collect())
        })
    }

    /// Plans one node that has no subquery, and whose inputs are planned.
    fn node(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let planner = self.over(merge_schema(&plan.inputs()));
        let key = |expr| floats::canonical(planner.plan(expr)?, planner.schema());
        match plan {
            LogicalPlan::Projection(Projection { expr, input, .. }) => {
                let plan = |expr| keeping_name(expr, |e| output(planner.plan(e)?));
                project(input, expr.into_iter().map(plan).collect::<Result<_>>()?)
            }
            LogicalPlan::Filter(filter) => {
                let predicate = planner.condition(filter.predicate)?;
                let predicate = predicate.cast_to(&DataType::Boolean, planner.schema())?;
                Filter::try_new(predicate, filter.input).map(LogicalPlan::Filter)
            }
            LogicalPlan::Aggregate(mut aggregate) => {
                let has_sets = matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]);
                aggregate.group_expr = map_groups(aggregate.group_expr, |group| {
                    keeping_name(group, |expr| match growth::bound_literals(key(expr)?)? {
                        key if has_sets => aggregates::unpredictable(key, planner.schema()),
                        key => Ok(key),
                    })
                })?;
                aggregates::group(aggregate, &planner)
            }
            LogicalPlan::Window(window) => aggregates::window(window, &planner),
            LogicalPlan::Sort(_) => map_exprs(plan, |expr| growth::bound_literals(key(expr)?)),
            LogicalPlan::Join(join) => self.join(join, &planner),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Values(values) => plan_values(values, &planner),
            LogicalPlan::Limit(_) => {
                let limit = TypeCoercionRewriter::new(planner.schema()).coerce_plan(plan)?;
                map_exprs(limit, |count| planner.plan(count))
            }
            other => other.recompute_schema(),
        }
    }

    fn over(&self, schema: DFSchema) -> scalar::Planner {
        scalar::Planner::new(Arc::new(schema), self.now)
    }

    /// Casts each column to a type that holds those of all the inputs.
    fn union(&self, union: Union) -> Result<LogicalPlan> {
        let stand_in = |input: &Arc<LogicalPlan>| -> Vec<Expr> {
            let fields = input.schema().fields().iter();
            (fields.map(|field| cast(Expr::default(), field.data_type().clone()))).collect()
        };
        let mut rows: Vec<_> = union.inputs.iter().map(stand_in).collect();
        let no_columns = DFSchema::empty();
        unify_columns(&mut rows, &no_columns)?;
        let recast = |(input, row): (Arc<LogicalPlan>, Vec<Expr>)| {
            let recast = |(column, stand_in): (Expr, Expr)| {
                let kind = stand_in.get_type(&no_columns)?;
                keeping_name(column, |column| scalar::cast(column, kind, input.schema()))
            };
            let exprs = columns(&input).into_iter().zip(row).map(recast);
            project(input.clone(), exprs.collect::<Result<_>>()?).map(Arc::new)
        };
        let inputs = union.inputs.into_iter().zip(rows).map(recast);
        let union = Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?;
        TypeCoercionRewriter::coerce_union(union)
    }
}

fn plan_values(values: Values, planner: &scalar::Planner) -> Result<LogicalPlan> {
    let plan_row = |row: Vec<Expr>| row.into_iter().map(|expr| planner.plan(expr)).collect();
    let plan_rows = |rows: Vec<_>| rows.into_iter().map(plan_row).collect::<Result<Vec<_>>>();
    let mut rows = plan_rows(values.values)?;
    unify_columns(&mut rows, planner.schema())?;
    LogicalPlanBuilder::values(plan_rows(rows)?)?.build()
}

fn unify_columns(rows: &mut [Vec<Expr>], schema: &DFSchema) -> Result<()> {
    let width = rows.first().map_or(0, Vec::len);
    (0..width).try_for_each(|at| {
        let column = rows.iter_mut().filter_map(|row| row.get_mut(at));
        unify(column, Use::Choose, schema)
    })
}

/// A bare literal would be copied into the filters above it, in shapes that DataFusion merges
/// wrongly. Inside a cast it is left alone.
fn output(expr: Expr) -> Result<Expr> {
    Ok(match growth::bound_literals(expr)? {
        Expr::Literal(value, _) => cast(Expr::Literal(value.clone(), None), value.data_type()),
        other => other,
    })
}

/// The nodes above refer to an expression by its name, so that outlives a rewrite.
fn keeping_name(expr: Expr, rewrite: impl FnOnce(Expr) -> Result<Expr>) -> Result<Expr> {
    let (table, name) = expr.qualified_name();
    Ok(match rewrite(expr.unalias())? {
        Expr::Column(column) if column.relation == table && column.name == name => column.into(),
        other => other.alias_qualified(table, name),
    })
}

/// Rewrites each key of a `GROUP BY`, those of grouping sets included.
fn map_groups(
    groups: Vec<Expr>,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<Vec<Expr>> {
    let mut each = |keys: Vec<Expr>| {
        keys.into_iter()
            .map(&mut rewrite)
            .collect::<Result<Vec<_>>>()
    };
    let mut rewritten = Vec::new();
    for group in groups {
        rewritten.extend(match group {
            Expr::GroupingSet(set) => vec![Expr::GroupingSet(match set {
                GroupingSet::Rollup(keys) => GroupingSet::Rollup(each(keys)?),
                GroupingSet::Cube(keys) => GroupingSet::Cube(each(keys)?),
                GroupingSet::GroupingSets(sets) => {
                    let sets = sets.into_iter().map(&mut each);
                    GroupingSet::GroupingSets(sets.collect::<Result<_>>()?)
                }
            })],
            key => each(vec![key])?,
        });
    }
    Ok(rewritten)
}

/// Rewrites each of a node's expressions. Its output columns keep their names.
fn map_exprs(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let mut named = |expr| keeping_name(expr, &mut rewrite);
    match plan {
        LogicalPlan::Aggregate(mut aggregate) => {
            aggregate.group_expr = map_groups(aggregate.group_expr, &mut named)?;
            let calls = aggregate.aggr_expr.into_iter().map(named);
            aggregate.aggr_expr = calls.collect::<Result<_>>()?;
            Ok(LogicalPlan::Aggregate(aggregate))
        }
        LogicalPlan::Projection(_) | LogicalPlan::Window(_) => {
            (plan.map_expressions(|expr| named(expr).map(Transformed::yes))).data()
        }
        _ => (plan.map_expressions(|expr| rewrite(expr).map(Transformed::yes))).data(),
    }
}

fn map_inputs(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    (plan.map_children(|input| rewrite(input).map(Transformed::yes))).data()
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    Vec::from_iter(plan.schema().columns().into_iter().map(Expr::Column))
}

/// A column that this module named.
fn named(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

fn project(input: impl Into<Arc<LogicalPlan>>, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, input.into()).map(LogicalPlan::Projection)
}

fn aggregate(input: LogicalPlan, groups: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(input), groups, calls).map(LogicalPlan::Aggregate)
}

fn distinct(input: LogicalPlan) -> Result<LogicalPlan> {
    let groups = columns(&input);
    aggregate(input, groups, Vec::new())
}
