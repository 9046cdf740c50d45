//! The running parts of Ferryline: a supervisor, one actor for each branch in use, and the
//! handles that callers hold.
//!
//! Applications use the `ferryline` crate, which re-exports the handles. Nothing else here is
//! a stable API.

// The layers, lowest first. None imports from a later one.
mod scheduler;

mod peers;

mod runtime;

mod submit;

mod host;

mod api;

pub use api::{
    Applied, ApplySchema, Branch, Changes, Cleanup, DeleteBranch, DeleteTag, Diff, History,
    ListBranches, Log, Merge, Merged, Optimized, Pass, Restore, Revert, Reverted, Snapshot, Status,
    Store, StoreBuilder, Transacted, TransactionBuilder, engine_of, export_answer, export_found,
    host_frame, on_network, simulated,
};
pub use ferryline_engine::{
    Answer, BackedUp, BranchPage, Cleaned, Damage, Decimal, Export, ExportOptions, Format, Found,
    Holder, HolderKind, Index, IndexInfo, Load, Loaded, Progress, Reject, Scanner, Search,
    TableInfo, Transaction, Usage, Verified,
};
pub use peers::{Identity, Listener, Network, Socket};
#[cfg(feature = "simulation")]
pub use runtime::simulate;
pub use runtime::{BranchStatus, LastError};
