//! The running parts of Ferryline: a supervisor, one actor for each branch in use, and the
//! handles that callers hold.
//!
//! Applications use the `ferryline` crate, which re-exports the handles.

mod actor;
mod eviction;
mod handles;
mod inbox;
mod link;
mod runtime;
mod supervisor;
mod ticket;

pub use ferryline_engine::{
    Answer, Export, Format, Found, Load, Loaded, Reject, TableInfo, Transaction,
};
pub use handles::{
    Applied, ApplySchema, Branch, Changes, DeleteBranch, DeleteTag, Diff, Log, Merge, Merged,
    Restore, Snapshot, Store, StoreBuilder, Transacted, TransactionBuilder,
};
