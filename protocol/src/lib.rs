//! Ferryline's shared types and its two pure decisions: which writes may share a commit
//! ([`admit`]), and what state a catalog's rows describe ([`Projection::reduce`]).
//!
//! Nothing here does I/O. Applications use the `ferryline` crate instead, and only what that
//! re-exports is a stable API.

mod admission;
mod ancestry;
mod backup;
mod catalog;
mod commit;
mod consumers;
mod contention;
pub mod digits;
mod effect_log;
pub mod envelope;
mod error;
mod floors;
mod history;
mod ids;
mod index;
mod key;
mod key_set;
mod peer;
mod pin;
mod random;
mod receipt;
mod refs;
mod request;
mod schema;
mod serialized;
mod settings;
mod tables;
#[cfg(test)]
mod testing;
pub mod text;
mod when;

pub use admission::{Footprint, Refusal, admit};
pub use ancestry::{Ancestry, Settled};
pub use catalog::{Backlog, CatalogRow, CheckpointRow, Projection};
pub use commit::{Commit, CommitKind, Credit};
pub use consumers::{Consumer, ConsumerName, Cursors};
pub use contention::Contention;
pub use effect_log::EffectLog;
pub use error::{Error, ErrorCode, Result};
pub use floors::{CleanupPlan, Floor, Floors, StateRef, Stretch};
pub use history::*;
pub use ids::{AdoptionId, Checksum, ColumnId, CommitId, ContentId, LifeId, SchemaId, TableId};
pub use index::{IndexDef, IndexKind, Language, Match, Metric};
pub use key::Key;
pub use key_set::{ColumnSet, Facet, KeySet, Listing, column_bit};
pub use peer::{Fingerprint, Hint, Peer, Publisher, TICKET_VERSIONS, Ticket};
pub use pin::{NUMBER_SLOTS, Pin, TailRef, next_table_number};
pub use random::Random;
pub use receipt::{Counts, Receipt};
pub use refs::{BackupState, Life, MAIN, Ref, RefEdit, Refs, check_ref_name};
pub use request::{
    Action, Assignment, Clause, EarlierReads, Expect, IntoRows, IntoTarget, JsonRows, Mode,
    Operation, ReadSet, Request, RequestKey, Rows, Set, Sql, Target, Terms, Upsert, UpsertRule,
    Write, WriteRequest, parsed_bytes,
};
pub use schema::{
    Column, ColumnType, Edge, Generated, HIDDEN_KEY, Migration, OnDelete, Schema, SchemaChange,
    SchemaFile, SchemaStep, TypeDef, TypeKind, is_plain_column_name,
};
pub use serialized::{to_value, to_values};
pub use settings::{HttpSettings, PeerSettings, Retention, Settings};
pub use tables::{ColumnIds, Group, GroupId, Role, TableDef, Tables};
pub use when::{CLOCK_SKEW, When, commit_time};
