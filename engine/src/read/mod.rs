//! Reading at one commit.

mod answer;
mod get;
mod tables;

use ferryline_protocol::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use answer::Answer;
pub use get::{Found, distinct};
pub use tables::TableInfo;

fn deserialize_row<T: DeserializeOwned>(row: Value) -> Result<T> {
    serde_json::from_value(row).map_err(|fault| {
        Error::invalid(format!("a row does not fit the requested type: {fault}"))
            .with_hint("match the type's fields to the columns, with Option for a nullable one")
    })
}
