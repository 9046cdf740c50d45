//! Joins with `USING` or `NATURAL`.
//!
//! Their shared column is that of whichever side has the row. DataFusion always takes the left
//! one, or for `*` that of the table whose name sorts first, and so shows null for a row's key.
//! Outside the select list it does not know the bare name at all.

use std::collections::HashSet;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType, Result, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{Expr, lit};
use datafusion::sql::sqlparser::ast::{
    Join, JoinConstraint, JoinOperator, TableFactor, TableWithJoins,
};

/// Plans such joins for one statement.
#[derive(Debug, Default)]
pub struct UsingJoins {
    /// Each `table.column` that the statement spells out. `table.*` has the column `*`.
    pub qualified: HashSet<(String, String)>,
}

pub fn kind_of(join: &Join) -> Option<(JoinType, &JoinConstraint)> {
    let (kind, constraint) = match &join.join_operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) => (JoinType::Inner, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
        JoinOperator::FullOuter(on) => (JoinType::Full, on),
        _ => return None,
    };
    let shares = matches!(
        constraint,
        JoinConstraint::Using(_) | JoinConstraint::Natural
    );
    shares.then_some((kind, constraint))
}

/// Puts parentheses round each such join, since only then does DataFusion offer it to a planner.
pub fn isolate(from: &mut TableWithJoins) {
    for join in std::mem::take(&mut from.joins) {
        let is_ours = kind_of(&join).is_some();
        from.joins.push(join);
        if is_ours {
            from.relation = nested(from.clone());
            from.joins.clear();
        }
    }
}

fn nested(tables: TableWithJoins) -> TableFactor {
    TableFactor::NestedJoin {
        table_with_joins: Box::new(tables),
        alias: None,
    }
}

impl RelationPlanner for UsingJoins {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::NestedJoin {
            table_with_joins: tables,
            alias,
        } = &relation
            && let Some((last, earlier)) = tables.joins.split_last()
            && let Some((kind, constraint)) = kind_of(last)
        {
            let left = context.plan(nested(TableWithJoins {
                relation: tables.relation.clone(),
                joins: earlier.to_vec(),
            }))?;
            let right = context.plan(last.relation.clone())?;
            let names = shared_names(constraint, &left, &right);
            let plan = self.join(left, kind, right, &names)?;
            let planned = PlannedRelation::new(plan, alias.clone());
            return Ok(RelationPlanning::Planned(Box::new(planned)));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

fn shared_names(
    constraint: &JoinConstraint,
    left: &LogicalPlan,
    right: &LogicalPlan,
) -> Vec<String> {
    if let JoinConstraint::Using(names) = constraint {
        let names = names.iter().filter_map(|name| name.0.last()?.as_ident());
        return names.map(|name| name.value.clone()).collect();
    }
    let names = left.schema().fields().iter().map(|f| f.name().clone());
    let is_shared = |name: &String| right.schema().has_column_with_unqualified_name(name);
    names.filter(is_shared).collect()
}

impl UsingJoins {
    pub fn spells_out(&self, table: &str, column: &str) -> bool {
        let has = |name: &str| {
            self.qualified
                .contains(&(table.to_owned(), name.to_owned()))
        };
        has(column) || has("*")
    }

    fn join(
        &self,
        left: LogicalPlan,
        kind: JoinType,
        right: LogicalPlan,
        names: &[String],
    ) -> Result<LogicalPlan> {
        let find = |side: &LogicalPlan, name: &str| {
            let found = side.schema().qualified_fields_with_unqualified_name(name);
            let adds_rows = |node: &LogicalPlan| {
                Ok(
                    matches!(node, LogicalPlan::Join(join) if matches!(join.join_type, JoinType::Right | JoinType::Full)),
                )
            };
            match found[..] {
                [_, _, ..] if side.exists(adds_rows)? => {
                    plan_err!("{name} is ambiguous in USING; join with ON")
                }
                [first, ..] => Ok(Column::from(first)),
                [] => plan_err!("a side of the join has no column {name}"),
            }
        };
        let pairs = names
            .iter()
            .map(|name| Ok((find(&left, name)?, find(&right, name)?)));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        let equal =
            |(left, right): &(Column, Column)| Expr::from(left.clone()).eq(right.clone().into());
        let on = pairs.iter().map(equal).chain([lit(true)]);
        let joined = LogicalPlanBuilder::from(left).join_on(right, kind, on)?;
        let mut output = Vec::from_iter(joined.schema().columns().into_iter().map(Expr::Column));
        for (left, right) in pairs {
            self.merge(&mut output, kind, left, right);
        }
        joined.project(output)?.build()
    }

    /// Leaves both columns if the statement asks for one that would go.
    fn merge(&self, output: &mut Vec<Expr>, kind: JoinType, left: Column, right: Column) {
        let name = left.name.clone();
        let needed = [&left, &right].map(|column| {
            self.spells_out(
                column.relation.as_ref().map_or("", |table| table.table()),
                &column.name,
            )
        });
        let [left, right] = [left, right].map(Expr::Column);
        let merged = match (kind, needed) {
            (JoinType::Inner | JoinType::Left, [_, false]) => left.clone(),
            (JoinType::Inner | JoinType::Right, [false, _]) => right.clone(),
            (JoinType::Full, [false, false]) => {
                coalesce(vec![left.clone(), right.clone()]).alias(name)
            }
            _ => return,
        };
        output.retain(|column| *column != right);
        if let Some(column) = output.iter_mut().find(|column| **column == left) {
            *column = merged;
        }
    }
}
