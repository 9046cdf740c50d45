//! The values that a condition requires columns to have, by which its rows can be looked up.

use arrow::array::{ArrayRef, new_empty_array};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Operator};
use datafusion::prelude::Expr;

use super::scalar::floats::uncanonical;

pub struct Equalities {
    /// The positions of columns, each once, with values of that column's own type.
    pub columns: Vec<(usize, ArrayRef)>,
    /// Whether the condition asks for nothing else.
    pub are_all: bool,
}

impl Equalities {
    pub(super) fn of(condition: &Expr, schema: &DFSchema) -> Self {
        let (terms, mut columns) = (
            split_conjunction(condition),
            Vec::<(usize, ArrayRef)>::new(),
        );
        for (column, values) in terms.iter().filter_map(|term| one_of(term, schema)) {
            if columns.iter().all(|(known, _)| *known != column) {
                columns.push((column, values));
            }
        }
        Self {
            are_all: columns.len() == terms.len(),
            columns,
        }
    }

    /// The values that one column may have, if the condition says.
    pub fn values(&self, column: usize) -> Option<&ArrayRef> {
        self.columns
            .iter()
            .find(|(known, _)| *known == column)
            .map(|(_, values)| values)
    }
}

/// `=` or `IN`, or several of them on one column with `OR` between.
fn one_of(term: &Expr, schema: &DFSchema) -> Option<(usize, ArrayRef)> {
    let (mut compared, mut values) = (None, Vec::new());
    for choice in split_binary(term, Operator::Or) {
        let (operand, literals) = match choice {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::Eq,
                right,
            }) => (left, std::slice::from_ref(&**right)),
            Expr::InList(list) if !list.negated => (&list.expr, &list.list[..]),
            _ => return None,
        };
        let column =
            schema.maybe_index_of_column(uncanonical(operand).unwrap_or(operand).try_as_col()?)?;
        (*compared.get_or_insert(column) == column).then_some(())?;
        for literal in literals {
            values.extend(
                Some(literal.as_literal()?)
                    .filter(|value| !value.is_null())
                    .cloned(),
            );
        }
    }
    let data_type = schema.field(compared?).data_type();
    let values = match values.is_empty() {
        true => new_empty_array(data_type),
        false => ScalarValue::iter_to_array(values).ok()?,
    };
    (values.data_type() == data_type && !data_type.is_nested()).then_some((compared?, values))
}
