//! A text file's column has no type unless it is loaded. Beside a number it is read as one, but two
//! texts would be compared letter by letter, and put 10 before 9, or 12/31/2024 before 2023-01-01.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{ExprSchemable, Operator};
use datafusion::prelude::Expr;

use super::scalar::floats::compares;

/// The first of the `untyped` columns that is compared with text, unless it is cast, or the other
/// side is a literal that is plainly meant as text.
pub fn compared_as_text(condition: &Expr, untyped: &[&str], schema: &DFSchema) -> Option<String> {
    let mut found = None;
    _ = condition.apply(|node| {
        let (operands, orders) = operands(node);
        let is_text = |side: &&Expr| side.get_type(schema).is_ok_and(|kind| kind.is_string());
        let is_doubtful = |side: &&&Expr| match side.as_literal() {
            Some(value) => {
                let text = value.try_as_str().flatten().unwrap_or_default();
                let unsigned = text.trim_start_matches(['-', '+', '.']);
                orders && unsigned.starts_with(|c: char| c.is_ascii_digit())
            }
            None => !matches!(side, Expr::Cast(_)),
        };
        if operands.iter().all(is_text) && operands.iter().filter(is_doubtful).count() > 1 {
            found = operands.iter().find_map(|side| source(side, untyped));
        }
        Ok(match found {
            Some(_) => TreeNodeRecursion::Stop,
            None => TreeNodeRecursion::Continue,
        })
    });
    found
}

/// What a node compares, and whether by order.
fn operands(node: &Expr) -> (Vec<&Expr>, bool) {
    use Operator::{Gt, GtEq, Lt, LtEq};
    match node {
        Expr::BinaryExpr(binary) if compares(binary.op) => (
            vec![&binary.left, &binary.right],
            matches!(binary.op, Lt | LtEq | Gt | GtEq),
        ),
        Expr::Between(range) => (vec![&range.expr, &range.low, &range.high], true),
        Expr::InList(list) => (list.list.iter().chain([&*list.expr]).collect(), false),
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least") => {
            (call.args.iter().collect(), true)
        }
        _ => (Vec::new(), false),
    }
}

/// The untyped column whose value an expression passes on.
fn source(expr: &Expr, untyped: &[&str]) -> Option<String> {
    const PASS_ON: [&str; 6] = ["coalesce", "nvl", "nullif", "btrim", "ltrim", "rtrim"];
    match expr {
        Expr::Column(column) if untyped.contains(&column.name()) => {
            Some(datafusion::common::utils::quote_identifier(column.name()).into_owned())
        }
        Expr::Alias(alias) => source(&alias.expr, untyped),
        Expr::ScalarFunction(call) if PASS_ON.contains(&call.name()) => {
            call.args.iter().find_map(|arg| source(arg, untyped))
        }
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, then)| then);
            (results.chain(&case.else_expr)).find_map(|result| source(result, untyped))
        }
        _ => None,
    }
}
