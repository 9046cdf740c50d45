//! Where a statement names a `USING` column both bare and by its table, the join keeps both sides'
//! columns. Each bare name is then spelled out here.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Continue};

use datafusion::common::JoinType;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    CaseWhen, Expr, Ident, JoinConstraint, Query, Select, SelectItem, SetExpr, TableFactor,
    TableWithJoins, VisitMut, VisitorMut,
};

use super::using::{UsingJoins, isolate, kind_of};

/// What each bare name stands for.
type Meanings = HashMap<String, Expr>;

impl VisitorMut for UsingJoins {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let SetExpr::Select(select) = &*query.body {
            let mut meanings = self.meanings(select);
            // An output column of the same name comes first.
            for item in &select.projection {
                if let SelectItem::ExprWithAlias { alias: name, .. }
                | SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
                {
                    meanings.remove(&name.value);
                }
            }
            query.order_by.visit(&mut Replacer { meanings, depth: 0 })?;
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let meanings = self.meanings(select);
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr @ Expr::Identifier(_)) = item
                && let Expr::Identifier(name) = expr.clone()
                && meanings.contains_key(&name.value)
            {
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: name,
                };
            }
        }
        select.visit(&mut Replacer { meanings, depth: 0 })
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        select.from.iter_mut().for_each(isolate);
        Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::NestedJoin {
            table_with_joins, ..
        } = table
        {
            isolate(table_with_joins);
        }
        Continue(())
    }
}

impl UsingJoins {
    fn meanings(&mut self, select: &Select) -> Meanings {
        select
            .from
            .iter()
            .flat_map(|from| self.meanings_in(from))
            .collect()
    }

    fn meanings_in(&mut self, from: &TableWithJoins) -> Meanings {
        let relations = [&from.relation]
            .into_iter()
            .chain(from.joins.iter().map(|join| &join.relation));
        let tables = Vec::from_iter(relations.map(name_of));
        let mut meanings = Meanings::new();
        for (at, join) in from.joins.iter().enumerate() {
            let Some((kind, JoinConstraint::Using(names))) = kind_of(join) else {
                continue;
            };
            for name in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
                if !tables
                    .iter()
                    .flatten()
                    .any(|table| self.spells_out(&table.value, &name.value))
                {
                    continue;
                }
                let mut column = |table: Option<&Ident>| {
                    self.qualified
                        .insert((table?.value.clone(), name.value.clone()));
                    Some(Expr::CompoundIdentifier(vec![table?.clone(), name.clone()]))
                };
                let left = meanings
                    .remove(&name.value)
                    .or_else(|| column(tables[0].filter(|_| at == 0)));
                let meaning = match (kind, left, column(tables[at + 1])) {
                    (JoinType::Full, left, right) => left.zip(right).map(first_of),
                    (JoinType::Right, _, right) | (JoinType::Inner, None, right) => right,
                    (_, left, _) => left,
                };
                meanings.extend(meaning.map(|meaning| (name.value.clone(), meaning)));
            }
        }
        meanings
    }
}

fn name_of(table: &TableFactor) -> Option<&Ident> {
    match table {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

fn first_of((left, right): (Expr, Expr)) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: vec![CaseWhen {
            condition: Expr::IsNull(Box::new(left.clone())),
            result: right,
        }],
        else_result: Some(Box::new(left)),
    }
}

/// Leaves subqueries alone, whose own tables may have the name.
struct Replacer {
    meanings: Meanings,
    depth: usize,
}

impl VisitorMut for Replacer {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.depth)
            && let Some(meaning) = self.meanings.get(&name.value)
        {
            *expr = meaning.clone();
        }
        Continue(())
    }
}
