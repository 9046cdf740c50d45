//! Reading at one commit.

mod answer;
mod export;
mod get;
mod json;
mod tables;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use answer::Answer;
pub use export::{Export, export_batches, export_holding, export_table};
pub use get::{Found, distinct, find_rows, get_rows};
pub use json::{export_answer, export_found};
pub use tables::{TableInfo, describe_tables, open_scanner};

use crate::error::{PublicError, Result};

fn deserialize_row<T: DeserializeOwned>(row: Value) -> Result<T, PublicError> {
    serde_json::from_value(row).map_err(|fault| {
        PublicError::invalid(format!("a row does not fit the requested type: {fault}"))
            .with_hint("match the type's fields to the columns, with Option for a nullable one")
    })
}
