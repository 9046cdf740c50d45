//! The functions on text for which DataFusion's own gives a wrong value.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::prelude::{Expr, cast};

use super::kernel;

/// DataFusion finds an empty text between every two characters.
pub fn replace(expr: Expr) -> Expr {
    let call = match expr {
        Expr::ScalarFunction(call) if call.name() == "replace" && call.args.len() == 3 => call,
        other => return other,
    };
    let args = call.args.into_iter().map(|arg| cast(arg, DataType::Utf8));
    kernel("replace", args.collect(), DataType::Utf8, |args| {
        let [texts, olds, news] = [0, 1, 2].map(|at| args[at].as_string::<i32>().iter());
        let replaced = texts.zip(olds).zip(news).map(|((text, old), new)| {
            Some(match (text?, old?, new?) {
                (text, "", _) => text.to_owned(),
                (text, old, new) => text.replace(old, new),
            })
        });
        Ok(Arc::new(replaced.collect::<StringArray>()))
    })
}
