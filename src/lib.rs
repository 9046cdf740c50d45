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

#[cfg(feature = "server")]
pub mod http;

pub use ferryline_actors::{
    Answer, Applied, ApplySchema, BackedUp, Branch, Changes, Cleaned, Cleanup, Damage, Decimal,
    DeleteBranch, DeleteTag, Diff, Export, ExportOptions, Format, Found, Holder, HolderKind, Index,
    IndexInfo, Load, Loaded, Log, Merge, Merged, Optimized, Pass, Progress, Reject, Restore,
    Search, Snapshot, Store, StoreBuilder, TableInfo, Transacted, Transaction, TransactionBuilder,
    Usage, Verified,
};
pub use ferryline_protocol::{
    Change, ChangePage, ChangedCommit, Column, ColumnType, Commit, CommitId, CommitKind, Conflict,
    ConflictReason, DiffCursor, Edge, Error, ErrorCode, FeedCursor, HttpSettings, IndexKind,
    IntoRows, IntoTarget, MAIN, MergeOutcome, Metric, Mode, OnConflict, ReadSet, Receipt, Ref,
    Result, Retention, RowChange, RowDiff, RowOp, Schema, SchemaChange, SchemaStep, Set, Settings,
    Sql, TableId, TypeChange, TypeDef, TypeDiff, TypeKind, View, Write,
};
pub use ferryline_sim as sim;
/// The versions of these crates that Ferryline's signatures use.
pub use {arrow, object_store};
