//! Ferryline's storage engine: the catalog, snapshots, key lookups, and the stages of a write
//! from [`Plan`] to [`publish`].
//!
//! It holds no queue and runs no loop: `ferryline-actors` decides when each stage runs.
//! Applications use the `ferryline` crate instead: nothing here is a stable API.

mod ambient;
mod byte_cache;
mod cache;
mod catalog;
mod commit;
mod compaction;
mod engine;
mod file_format;
mod folders;
mod format;
mod formulas;
mod guard;
mod history;
mod idempotency;
mod lanes;
mod load;
mod maintenance;
mod memory;
mod merge;
mod migration;
mod open;
mod pacing;
mod read;
mod refs;
mod registry;
mod search;
mod snapshot;
mod sql;
mod storage;
mod table;
pub mod telemetry;
mod transaction;
mod turns;
mod upkeep;
mod values;
mod write;

pub use ambient::{Ambient, Clock, wait_for_encoding_on_this_thread};
pub use commit::{Batch, Published, not_there_yet, publish};
pub use compaction::{Compacted, Compaction, Effort};
pub use engine::{Engine, Runtimes};
pub use file_format::Format;
pub use guard::MAX_CLEANUPS;
pub use history::{Feed, FeedStart};
pub use idempotency::{Digest, Memo, Record};
pub use lance::dataset::scanner::Scanner;
pub use load::{Decimal, Load, LoadPlan, Loaded, Reject};
pub use maintenance::{
    BackedUp, Cleaned, CleanupRun, CleanupScope, Damage, Holder, HolderKind, Meter, Progress,
    Usage, Verified,
};
pub use memory::{Held, Memory, Pool};
pub use merge::{MergeOptions, MergePlan, MergeSummary};
pub use migration::SchemaPlan;
pub use read::{Answer, Export, ExportOptions, Found, TableInfo};
pub use search::{Index, IndexInfo, Indexed, Search};
pub use snapshot::Snapshot;
pub use sql::MAX_QUERY_THREADS;
pub use storage::{Location, StoreWrapper, is_cloud_uri};
pub use transaction::Transaction;
pub use turns::Turns;
pub use upkeep::Upkeep;
pub use values::key_from_text;
pub use write::{Entry, Plan, Prepared};
