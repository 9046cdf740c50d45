//! An embeddable write coordinator for Lance tables on object storage.
//!
//! Each branch is an actor that gathers the writes which are waiting and publishes them as one
//! atomic commit, in one round trip. Concurrent writers share commits instead of invalidating
//! each other's.
//!
//! ```
//! use ferryline::{Schema, Store, Write};
//! use serde_json::{Value, json};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let location = folder.path().to_string_lossy();
//! let schema = Schema::from_toml(r#"node.Person.columns = { id = "string", age = "int64?" }"#)?;
//! let store = Store::builder(location).create(schema).await?;
//! let main = store.branch("main");
//!
//! let ada = json!({"id": "ada", "age": 36});
//! let receipt = main.write(Write::new().insert("Person", &ada)).await?;
//! assert_eq!(receipt.inserted, 1);
//!
//! let found = main.snapshot().await?.get("Person", ["ada", "bo"]).await?;
//! assert_eq!(found.rows::<Value>()?, [Some(ada), None]);
//! store.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Where to look
//!
//! | To | Start at |
//! |---|---|
//! | Open a store, and name, compare or clean up commits | [`Store`], [`StoreBuilder`], [`Settings`] |
//! | Write, load, merge, revert, or follow changes | [`Branch`], [`Write`], [`Transaction`], [`Load`] |
//! | Read rows, the log, or who changed a row | [`Snapshot`] |
//! | Decide whether to try again | [`ErrorCode`] |
//!
//! # Features
//!
//! All are on by default. A service that only embeds the library needs none of them.
//!
//! | Feature | Adds |
//! |---|---|
//! | `server` | The module `http`: the HTTP fronts and the Prometheus endpoint. And the module `lancedb` |
//! | `sim` | The module `sim`: the simulator, and store layers that add delay or faults |
//! | `cli` | The `ferryline` command, with both of those. `run_command` is all of it |
//! | `vendored-protoc` | Lance's own build of `protoc`, which takes CMake and a C++ compiler |
//!
//! # Stability
//!
//! What these pages show keeps working in later releases. A type that a signature names, but that has
//! no page here, is shared between Ferryline's own crates, and may change. Signatures also use types
//! of `arrow`, `object_store`, `bytes`, `chrono` and `serde_json`, traits of `serde`, `futures`,
//! `async-trait` and `utoipa`, and Lance's [`Scanner`]. Those follow their own crates.

// The command uses the library by its name, as any program does.
#[cfg(feature = "cli")]
extern crate self as ferryline;

#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "server")]
pub mod http;
#[cfg(feature = "server")]
pub mod lancedb;
#[cfg(feature = "server")]
mod maybe;

#[cfg(feature = "cli")]
pub use cli::run_command;
pub use ferryline_actors::{
    Answer, Applied, ApplySchema, BackedUp, Branch, BranchPage, BranchStatus, Changes, Cleaned,
    Cleanup, Damage, Decimal, DeleteBranch, DeleteTag, Diff, Export, ExportOptions, Format, Found,
    History, Holder, HolderKind, Index, IndexInfo, LastError, ListBranches, Load, Loaded, Log,
    Merge, Merged, Optimized, Pass, Progress, Reject, Restore, Revert, Reverted, Scanner, Search,
    Snapshot, Status, Store, StoreBuilder, TableInfo, Transacted, Transaction, TransactionBuilder,
    Usage, Verified,
};
pub use ferryline_engine::{column_of, field_of};
pub use ferryline_protocol::{
    Change, ChangePage, ChangedCommit, Column, ColumnType, Commit, CommitId, CommitKind, Conflict,
    ConflictReason, Consumer, Credit, DiffCursor, Edge, Error, ErrorCode, Expect, FeedCursor,
    HIDDEN_KEY, HttpSettings, IndexKind, IntoRows, IntoTarget, Language, MAIN, Match, MergeOutcome,
    Metric, Mode, OnConflict, OnDelete, PeerSettings, ReadSet, Receipt, Ref, Result, Retention,
    RowChange, RowDiff, RowHistory, RowOp, RowRevision, Schema, SchemaChange, SchemaStep, Set,
    Settings, Sql, TableId, TypeChange, TypeDef, TypeDiff, TypeKind, Upsert, View, When, Write,
};
#[cfg(feature = "sim")]
#[doc(inline)]
pub use ferryline_sim as sim;
/// The versions of these crates that Ferryline's signatures use.
pub use {arrow, object_store};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
