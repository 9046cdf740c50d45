//! LanceDB's tables as Ferryline's types. The [server](crate::http::ServerBuilder::lancedb) speaks to
//! its clients, and [`import`] brings in a database.

mod import;
pub(crate) mod indexes;
pub(crate) mod notes;

pub use import::{Imported, import};

use crate::Error;

/// The error for what LanceDB has and Ferryline does not.
pub(crate) fn unsupported(what: impl std::fmt::Display, instead: &str) -> Error {
    Error::invalid(format!("Ferryline does not support {what}")).with_hint(instead)
}
