//! Ferryline's storage engine: the catalog, snapshots, key lookups, and the stages of a write from
//! a [`Change`] to [`publish`].
//!
//! It holds no queue and runs no loop: `ferryline-actors` decides when each stage runs.
//! Applications use the `ferryline` crate instead: nothing here is a stable API.

// The layers, lowest first. None imports from a later one.
mod error;

pub mod telemetry;

mod resources;

mod store;

mod tables;

mod state;

mod query;

mod upkeep;

mod write;

mod ops;

pub use error::{Error, Result};
pub use ferryline_formats::read::{Decimal, Reject, column_of, ipc_batches, ipc_schema};
pub use ferryline_formats::values::{field_of, key_from_text};
pub use ferryline_formats::{ExportOptions, Format};
pub use lance::dataset::scanner::Scanner;
pub use ops::consumers::{
    add_consumer, consumer_cursor, delete_consumer, list_consumers, set_consumer,
};
pub use ops::load::{Load, LoadPlan, Loaded, SourceIndex, SourceTable, describe_database};
pub use ops::maintenance::{
    BackedUp, Cleaned, CleanupRun, CleanupScope, Damage, Holder, HolderKind, Meter, Progress,
    Usage, Verified, back_up, keeps_only_the_head, last_cleanup, last_known_cleanup, lend_reserve,
    measure_usage, verify_store,
};
pub use ops::merge::{MergeOptions, MergePlan, MergeSummary, RevertPlan, Undo};
pub use ops::migration::{SchemaEdit, SchemaPlan};
pub use ops::open::{create_store, open_store};
pub use ops::refs::{
    BranchPage, check_store, commits_of, create_branch, create_tag, delete_tag, find_tag,
    finish_delete, list_branches, list_tags, open_branch, was_a_tag,
};
pub use ops::restore::prepare_restore;
pub use ops::settle::{Receipts, find_commit, find_forwarded, settle_commit, settle_forwarded};
pub use ops::transaction::{Transaction, prepare_transaction};
pub use ops::warm_up::warm_up;
pub use ops::write::WritePlan;
pub use query::history::{
    BranchFilter, Feed, FeedStart, LogFilter, at_time, at_version, diff_rows, diff_types,
    merge_bases, read_log, row_history, version_of,
};
pub use query::read::{
    Answer, Export, Found, TableInfo, describe_tables, export_answer, export_found, export_holding,
    export_table, get_rows, open_scanner,
};
pub use query::search::{Index, IndexInfo, Search, describe_indexes, run_search, unindexed_rows};
pub use query::sql::{GivenTables, export_sql, run_sql};
pub use resources::clock::{Clock, Moment};
pub use resources::memory::{Held, Memory, Pool};
pub use resources::runtimes::{MAX_QUERY_THREADS, Runtimes};
pub use resources::virtual_time::use_virtual_time_on_this_thread;
pub use state::commits::{branch_of, not_there_yet, open_commit, open_if_present, open_retained};
pub use state::engine::{Engine, Environment};
pub use state::snapshot::Snapshot;
pub use store::peers::{PEER_ENTRY_LIFETIME, PeerEntries};
pub use store::registry::{CleanupRetries, MAX_CLEANUPS};
pub use store::storage::{Backoff, Location, StoreWrapper, is_cloud_uri};
pub use store::turns::Turns;
pub use upkeep::checkpoint::{Checkpoint, cut_checkpoint};
pub use upkeep::compaction::{
    Compacted, Compaction, Effort, Rewrites, plan_compactions, plan_optimize,
};
pub use upkeep::indexing::{Indexed, build_index, drop_index, landed_index, update_an_index};
pub use upkeep::job::Upkeep;
pub use write::change::Change;
pub use write::commit::{Batch, Published, publish};
pub use write::idempotency::{Digest, KeyUse, Record, find_record};
pub use write::prepare::{Draft, Entry, Intent, MAX_PAYLOAD_BYTES, Payload, Prepared};
