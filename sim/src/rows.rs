//! The types that every workload writes, and their rows.

use ferryline_protocol::{Result, Schema};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use serde::{Deserialize, Serialize};

pub const MAX_OUT: usize = 3;
pub const ACCOUNTS: i64 = 16;
pub const OPENING_BALANCE: i64 = 100;
/// A payload starts with the id of the operation that wrote it, in hex.
pub const STAMP_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Event,
    Item,
    Node,
    Edge,
    Account,
}

impl Table {
    pub const ALL: [Self; 5] = [
        Self::Event,
        Self::Item,
        Self::Node,
        Self::Edge,
        Self::Account,
    ];

    pub fn name(self) -> &'static str {
        ["Event", "Item", "Node", "Edge", "Account"][self as usize]
    }
}

/// `extra` adds a column that no row fills.
pub fn schema(extra: bool) -> Result<Schema> {
    let columns = r#"id = "int64", value = "int64", payload = "string""#;
    let extra = if extra { r#", extra = "int64?""# } else { "" };
    Schema::from_toml(&format!(
        r#"
        node.Event = {{ key = ["id"], columns = {{ id = "int64", payload = "string" }} }}
        node.Item = {{ key = ["id"], columns = {{ {columns}{extra} }} }}
        node.Node = {{ key = ["id"], unique = [["value"]], columns = {{ {columns} }} }}
        node.Account = {{ key = ["id"], columns = {{ {columns} }} }}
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

/// The key of an operation's `nth` event.
pub fn event_id(stamp: u64, nth: u8) -> i64 {
    (stamp << u8::BITS | u64::from(nth)) as i64
}
