//! Preparing a write, on the caller's task. Its operations become [`Step`]s, which are applied to a
//! [`Draft`] of a snapshot. The constraints are then checked, and the result is an [`Entry`].

mod constraints;
mod delete;
mod draft;
mod entry;
mod overlay;
mod payload;
mod precondition;
mod put;
mod redo;
mod rows;
mod run;
mod spool;
mod staging;
mod step;
mod update;
mod violations;

pub use draft::Draft;
pub use entry::{Entry, FirstTouch, Intent, Prepared, RowRef, TableChange};
pub use overlay::Overlay;
pub use payload::{MAX_PAYLOAD_BYTES, Payload};
pub use redo::Redo;
pub use run::{Held, Origin, Run};
pub use staging::RunBuilder;
pub use step::Step;
pub use violations::{Broken, Violation, column_names, in_group, over_limit};
