//! `generate_series` and `range`, which in DataFusion start again from below after the largest integer.

use std::sync::Arc;

use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::prelude::Expr;

pub fn functions() -> Vec<Arc<TableFunction>> {
    let checked = |plain: Arc<TableFunction>| {
        let name = plain.name().to_owned();
        Arc::new(TableFunction::new(name, Arc::new(Checked(plain))))
    };
    let functions = SessionStateDefaults::default_table_functions();
    functions.into_iter().map(checked).collect()
}

#[derive(Debug)]
struct Checked(Arc<TableFunction>);

impl TableFunctionImpl for Checked {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let integer = |arg: &Expr| match arg.as_literal()? {
            ScalarValue::Int64(integer) => *integer,
            _ => None,
        };
        let integers = Option::<Vec<_>>::from_iter(args.exprs().iter().map(integer));
        let past_the_end = match integers.as_deref() {
            Some([end] | [_, end]) => end.checked_add(1),
            Some([_, end, step]) => end.checked_add(*step),
            _ => Some(0),
        };
        if past_the_end.is_none() {
            return plan_err!("{} ends within one step of BIGINT's limit", self.0.name());
        }
        self.0.function().call_with_args(args)
    }
}
