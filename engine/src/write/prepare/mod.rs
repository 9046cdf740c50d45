//! Preparing a write, on the caller's task. Its operations become [`Step`]s, which are applied to a
//! [`Draft`] of a snapshot. The constraints are then checked, and the result is an [`Entry`].

mod checks;
mod constraints;
mod delete;
mod draft;
mod entry;
mod overlay;
mod patch;
mod payload;
mod precondition;
mod predicates;
mod put;
mod read_ahead;
mod redo;
mod repeats;
mod rows;
mod run;
mod screen;
mod spool;
mod staging;
mod step;
mod table_draft;
mod update;
mod upsert;
mod violations;

pub use checks::{Checks, check_definition, failed_check};
pub use draft::Draft;
pub use entry::{Entry, FirstTouch, Intent, Prepared, RowRef, TableChange};
pub use overlay::{Overlay, indexes_under};
pub use patch::{Patch, match_columns};
pub use payload::{MAX_PAYLOAD_BYTES, Payload};
pub use redo::{Redo, Redone};
pub use run::{HeldRows, Lines, Origin, Run};
pub use screen::{Unlisted, addresses_of};
pub use staging::RunBuilder;
pub use step::Step;
pub use violations::{Broken, Violation, about_row, in_group, over_limit};
