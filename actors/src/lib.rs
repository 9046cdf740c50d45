//! The running parts of Ferryline: a supervisor, one actor for each branch in use, and the
//! handles that callers hold.
//!
//! Applications use the `ferryline` crate, which re-exports the handles. Nothing else here is
//! a stable API.

mod actor;
mod eviction;
mod handles;
mod inbox;
mod link;
mod runtime;
#[cfg(feature = "simulation")]
mod simulation;
mod supervisor;
mod ticket;

pub use ferryline_engine::{
    Answer, BackedUp, Cleaned, Damage, Decimal, Export, ExportOptions, Format, Found, Holder,
    HolderKind, Index, IndexInfo, Load, Loaded, Progress, Reject, Scanner, Search, TableInfo,
    Transaction, Usage, Verified,
};
pub use handles::{
    Applied, ApplySchema, Branch, Changes, Cleanup, DeleteBranch, DeleteTag, Diff, Log, Merge,
    Merged, Optimized, Pass, Restore, Snapshot, Store, StoreBuilder, Transacted,
    TransactionBuilder,
};
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use simulation::simulate;
