//! The types that every workload writes, and their rows.

use ferryline_protocol::{Result, Schema};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use serde::{Deserialize, Serialize};

pub const MAX_OUT: usize = 3;
pub const ACCOUNTS: i64 = 16;
pub const OPENING_BALANCE: i64 = 100;
/// The default of the column that comes and goes.
const FILLER: i64 = 7;
/// A payload starts with the id of the operation that wrote it, in hex.
pub const STAMP_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Event,
    Item,
    Node,
    Edge,
    Account,
    Pin,
    Chunk,
    Note,
}

impl Table {
    pub const ALL: [Self; 8] = [
        Self::Event,
        Self::Item,
        Self::Node,
        Self::Edge,
        Self::Account,
        Self::Pin,
        Self::Chunk,
        Self::Note,
    ];

    pub fn name(self) -> &'static str {
        [
            "Event", "Item", "Node", "Edge", "Account", "Pin", "Chunk", "Note",
        ][self as usize]
    }
}

/// The names of the column that comes and goes, before and after it is renamed.
pub const RESHAPED: [&str; 2] = ["extra", "spare"];

/// The schema that follows this one. No write names the column that comes and goes.
pub fn reshaped(current: &Schema) -> Result<Schema> {
    let column = |name| Some(current.get("Item")?.column(name)?.kind.to_string());
    let with = |name, kind| format!("columns.{name} = '{kind}'\ndefaults.{name} = {FILLER}\n");
    let [old, new] = RESHAPED;
    schema(&match (column(old).as_deref(), column(new)) {
        (None, None) => with(old, "int32"),
        (Some("int32"), _) => with(old, "int64"),
        (Some(_), _) => with(new, "int64") + &format!("renamed_columns.{new} = '{old}'"),
        (None, Some(_)) => String::new(),
    })
}

pub fn schema(more_of_item: &str) -> Result<Schema> {
    let columns = r#"id = "int64", value = "int64", payload = "string""#;
    Schema::from_toml(&format!(
        r#"
        node.Event = {{ key = ["id"], columns = {{ id = "int64", payload = "string" }} }}
        node.Chunk = {{ key = ["id"], columns = {{ {columns} }} }}
        node.Note = {{ key = [], columns = {{ {columns} }} }}
        node.Node = {{ key = ["id"], unique = [["value"]], columns = {{ {columns} }} }}
        node.Account = {{ key = ["id"], columns = {{ {columns} }}, checks.solvent = "value >= 0" }}
        [node.Item]
        key = ["id"]
        columns.id = "int64"
        columns.value = "int64"
        columns.payload = "string"
        defaults.value = 0
        {more_of_item}
        [edge.Pin]
        from = "Node"
        to = "Node"
        on_delete = "restrict"
        columns = {{ payload = "string" }}
        [edge.Edge]
        from = "Node"
        to = "Node"
        max_out = {MAX_OUT}
        columns = {{ payload = "string" }}
        "#
    ))
}

/// A row of any of the types.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dst: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<i64>,
    pub payload: String,
    #[serde(skip_serializing, alias = "spare")]
    pub extra: Option<i64>,
}

impl Row {
    /// The operation that wrote it, if any can have.
    pub fn stamp(&self, payloads: Payloads) -> Option<u64> {
        payloads
            .stamp(&self.payload)
            .filter(|_| self.extra.is_none_or(|extra| extra == FILLER))
    }
}

/// Makes payloads that do not compress away, and from which their writer can be told.
#[derive(Debug, Clone, Copy)]
pub struct Payloads {
    pub seed: u64,
    pub bytes: usize,
}

impl Payloads {
    pub fn of(self, stamp: u64) -> String {
        let mut random = SmallRng::seed_from_u64(self.seed ^ stamp);
        let mut text = format!("{stamp:016x}");
        while text.len() < self.bytes {
            text += &format!("{:016x}", random.next_u64());
        }
        text.truncate(self.bytes);
        text
    }

    /// `None` for a payload that no operation could have sent.
    pub fn stamp(self, payload: &str) -> Option<u64> {
        let stamp = u64::from_str_radix(payload.get(..STAMP_BYTES)?, 16).ok()?;
        (self.of(stamp) == payload).then_some(stamp)
    }
}

/// The name of an author.
pub fn author(number: u32) -> String {
    format!("author-{number}")
}

/// The key of an operation's `nth` event.
pub fn event_id(stamp: u64, nth: u8) -> i64 {
    (stamp << u8::BITS | u64::from(nth)) as i64
}
