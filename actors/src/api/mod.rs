//! What callers hold. Every handle is cheap to clone and works on any tokio runtime.
//!
//! The engine's futures are boxed here. Their types reach deep into Lance, and a caller who spawned
//! one would otherwise overflow the compiler's recursion limit.

mod branch;
mod builder;
mod changes;
mod cleanup;
mod consumers;
mod delete;
mod diff;
mod example;
mod fronts;
mod history;
mod indexes;
mod log;
mod merge;
mod optimize;
mod options;
mod passes;
mod refs;
mod resolve;
mod restore;
mod retention;
mod revert;
mod schema;
mod snapshot;
mod status;
mod store;
mod transact;

pub use branch::Branch;
pub use builder::StoreBuilder;
pub use changes::Changes;
pub use cleanup::Cleanup;
pub use delete::DeleteBranch;
pub use diff::Diff;
pub use fronts::{engine_of, export_answer, export_found, host_frame, on_network, simulated};
pub use history::History;
pub use log::Log;
pub use merge::{Merge, Merged};
pub use optimize::Optimized;
pub use passes::Pass;
pub use refs::{DeleteTag, ListBranches};
pub use restore::Restore;
pub use revert::{Revert, Reverted};
pub use schema::{Applied, ApplySchema};
pub use snapshot::Snapshot;
pub use status::Status;
pub use store::Store;
pub use transact::{Transacted, TransactionBuilder};

/// For builders that hold closures, or credentials.
macro_rules! debug_by_name {
    ($($name:ident $(<$parameter:ident>)?),*) => {$(
        impl$(<$parameter>)? std::fmt::Debug for $name$(<$parameter>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

debug_by_name! {
    ApplySchema, Cleanup, DeleteBranch, DeleteTag, History, ListBranches, Log, Merge, Pass<T>, Restore, Revert,
    StoreBuilder,
    TransactionBuilder<T>
}
