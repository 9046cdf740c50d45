//! Expressions that the parser or DataFusion would misread, in a form that they read rightly.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, UnaryOperator, Value,
};
use ferryline_formats::values::UUID;
use ferryline_protocol::digits::significant;

use super::take;
use crate::query::sql::scalar::typing::decimal;

/// Repairs one node, whose children are repaired.
pub fn repair(expr: &mut Expr) {
    *expr = match take(expr) {
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => long_number(digits).unwrap_or(Expr::Value(value)),
            _ => Expr::Value(value),
        },
        // As `array_has` it would be false where a null in the list makes it unknown.
        Expr::AnyOp {
            left,
            compare_op: BinaryOperator::Eq,
            right,
            is_some,
        } => match *right {
            Expr::Array(list) if !list.elem.is_empty() => Expr::InList {
                expr: left,
                list: list.elem,
                negated: false,
            },
            other => Expr::AnyOp {
                left,
                compare_op: BinaryOperator::Eq,
                right: Box::new(other),
                is_some,
            },
        },
        // DataFusion has no name for that type.
        Expr::Cast {
            kind,
            expr,
            data_type: DataType::Uuid,
            ..
        } => {
            let name = if kind == CastKind::TryCast {
                "arrow_try_cast"
            } else {
                "arrow_cast"
            };
            call(
                ast::Ident::new(name),
                [
                    *expr,
                    Expr::value(Value::SingleQuotedString(UUID.to_string())),
                ],
            )
        }
        other => reassociate(other),
    };
}

pub fn call<const N: usize>(name: ast::Ident, args: [Expr; N]) -> Expr {
    let args = args
        .map(|arg| ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(arg)))
        .into();
    Expr::Function(ast::Function {
        name: vec![name].into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// A number with more digits than a float keeps is a decimal.
fn long_number(digits: &str) -> Option<Expr> {
    let as_float = digits.parse::<f64>().ok()?.to_string();
    let is_integer = digits.parse::<i64>().is_ok() || digits.parse::<u64>().is_ok();
    if is_integer || significant(&as_float) == significant(digits) {
        return None;
    }
    let ScalarValue::Decimal128(_, precision, scale) = decimal(digits)? else {
        return None;
    };
    let size = ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into());
    Some(Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(Expr::value(Value::SingleQuotedString(digits.to_owned()))),
        data_type: DataType::Decimal(size),
        array: false,
        format: None,
    })
}

/// The parser reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`. Real
/// parentheses are nodes, so an operand that binds more loosely than its operator is this mistake.
fn reassociate(mut expr: Expr) -> Expr {
    use BinaryOperator::{And, Or};
    let (last, captures_and) = match &mut expr {
        Expr::IsDistinctFrom(_, last) | Expr::IsNotDistinctFrom(_, last) => (last, true),
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => (expr, true),
        Expr::BinaryOp { op: And, right, .. } => (right, false),
        _ => return expr,
    };
    match take(last) {
        Expr::BinaryOp { left, op, right } if op == Or || (op == And && captures_and) => {
            *last = left;
            let left = Box::new(reassociate(expr));
            Expr::BinaryOp { left, op, right }
        }
        other => {
            **last = other;
            expr
        }
    }
}
