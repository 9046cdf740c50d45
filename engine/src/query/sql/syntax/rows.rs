//! Comparisons of rows, such as `(a, b) < (1, 2)`, spelled out column by column. DataFusion would
//! compare them as structs, in which a null is just a small value.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, Query, SetExpr, Value};

use super::templates;

/// How many copies of the node's text [`spell_out`] makes at most, if the node compares rows.
pub fn copied_bytes(expr: &Expr) -> Option<usize> {
    let bytes = |expr: &Expr| expr.to_string().len();
    match expr {
        Expr::BinaryOp { left, op, right } if is_comparison(op) => {
            (width(left)? == width(right)?).then(|| bytes(expr))
        }
        Expr::Between {
            expr: row,
            low,
            high,
            ..
        } => (width(row)? == width(low)? && width(row) == width(high)).then(|| bytes(row)),
        Expr::InList {
            expr: row, list, ..
        } => {
            let columns = Some(width(row)?);
            (list.iter().all(|item| width(item) == columns)).then(|| bytes(row) * list.len())
        }
        Expr::InSubquery { expr: row, .. } => width(row).map(|_| bytes(expr)),
        _ => None,
    }
}

fn width(expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Tuple(items) if !items.is_empty() => Some(items.len()),
        _ => None,
    }
}

fn is_comparison(op: &BinaryOperator) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

/// For a node that has [`copied_bytes`].
pub fn spell_out(expr: Expr) -> Expr {
    use BinaryOperator::{And, Eq, GtEq, LtEq, Or};
    let (holds, negated) = match expr {
        Expr::BinaryOp { left, op, right } => (compare(items(*left), op, items(*right)), false),
        Expr::Between {
            expr,
            negated,
            low,
            high,
        } => {
            let above = binary((*expr).clone(), GtEq, *low);
            (binary(above, And, binary(*expr, LtEq, *high)), negated)
        }
        Expr::InList {
            expr,
            list,
            negated,
        } => {
            let equal = |item| compare(items((*expr).clone()), Eq, items(item));
            (joined(list.into_iter().map(equal).collect(), &Or), negated)
        }
        Expr::InSubquery {
            expr,
            subquery,
            negated,
        } => (within(items(*expr), *subquery), negated),
        other => return other,
    };
    match negated {
        true => binary(holds, Eq, Expr::value(Value::Boolean(false))),
        false => holds,
    }
}

fn items(row: Expr) -> Vec<Expr> {
    match row {
        Expr::Tuple(items) => items,
        single => vec![single],
    }
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    let (left, right) = (Box::new(left), Box::new(right));
    Expr::Nested(Box::new(Expr::BinaryOp { left, op, right }))
}

/// A balanced tree, so that a long list is not a deep one.
fn joined(mut operands: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if operands.len() <= 1 {
        return operands.pop().unwrap_or(Expr::value(Value::Boolean(false)));
    }
    let later = operands.split_off(operands.len() / 2);
    binary(joined(operands, op), op.clone(), joined(later, op))
}

fn compare(left: Vec<Expr>, op: BinaryOperator, right: Vec<Expr>) -> Expr {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, NotEq, Or};
    let pairs = left.into_iter().zip(right);
    if matches!(op, Eq | NotEq) {
        let each = pairs.map(|(left, right)| binary(left, op.clone(), right));
        return joined(each.collect(), if op == Eq { &And } else { &Or });
    }
    let strict = if matches!(op, Gt | GtEq) { Gt } else { Lt };
    let decide = |later: Option<Expr>, (left, right): (Expr, Expr)| {
        Some(match later {
            None => binary(left, op.clone(), right),
            Some(later) => {
                let tie = binary(binary(left.clone(), Eq, right.clone()), And, later);
                binary(binary(left, strict.clone(), right), Or, tie)
            }
        })
    };
    joined(Vec::from_iter(pairs.rev().fold(None, decide)), &And)
}

/// Whether any row of the query is equal to `row`, with the standard's rule for nulls.
fn within(row: Vec<Expr>, query: Query) -> Expr {
    let names = Vec::from_iter((0..row.len()).map(|at| Ident::new(format!("#column{at}"))));
    let theirs = names.iter().cloned().map(Expr::Identifier).collect();
    let equal = compare(row, BinaryOperator::Eq, theirs);
    let rows = SetExpr::Query(Box::new(query));
    Expr::InSubquery {
        expr: Box::new(Expr::value(Value::Boolean(true))),
        subquery: Box::new(templates::select(Some(equal), rows, names)),
        negated: false,
    }
}
