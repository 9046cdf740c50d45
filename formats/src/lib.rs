//! Rows on their way in and out of Ferryline: the checks on each [value](values), and the files
//! that are [read] and [written](mod@write).
//!
//! It knows nothing of Lance or of a store. Applications use the `ferryline` crate instead: nothing
//! here is a stable API.

mod format;
mod formulas;
mod json_text;
mod present;
pub mod read;
pub mod values;
pub mod write;

pub use format::Format;
pub use json_text::write_rows as write_json_rows;
pub use write::ExportOptions;
