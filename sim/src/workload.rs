//! What the writers ask for. It depends on the seed alone, never on an answer.

use std::str::FromStr;

use ferryline_protocol::{CommitId, Error, OnConflict};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use serde::Serialize;

use crate::rows::ACCOUNTS;

const HOT_KEYS: i64 = 4;
const NODES: i64 = 24;
const DOCUMENTS: i64 = 6;
/// Few enough that writers delete and recreate each other's.
const SIDE_BRANCHES: u32 = 3;

/// A kind of load.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Workload {
    /// One new row.
    #[default]
    Insert,
    /// An upsert of a uniformly chosen key.
    Upsert,
    /// Upserts, increments and deletes, nine in ten of them on four keys.
    UpsertHot,
    /// Nodes with a unique column, edges under `max_out`, and cascading deletes.
    Graph,
    /// Transfers in transactions, some of which scan, and readers that audit.
    Bank,
    /// Conditional and partial upserts, payments under a check, and edges that restrict deletes.
    Rules,
    /// Writes that choose their rows by a column's value, while others put rows with that value.
    Documents,
    /// Forks, writes, merges and deletes, on names that are used again.
    Branches,
    /// All of those, large writes, loads and searches, beside everything else that a store can do.
    Mixed,
}

/// One call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Insert {
        rows: u8,
    },
    Put {
        key: i64,
    },
    Bump {
        key: i64,
    },
    Remove {
        key: i64,
    },
    AddNode {
        key: i64,
        value: i64,
    },
    DropNode {
        key: i64,
    },
    Link {
        from: i64,
        to: i64,
    },
    /// An upsert that only raises the value.
    Raise {
        key: i64,
        value: i64,
    },
    /// An upsert that leaves the value out.
    Touch {
        key: i64,
    },
    /// Two updates, of which each expects its row.
    Pay {
        from: i64,
        to: i64,
        amount: i64,
    },
    /// An upsert that may keep a unique value, or take another.
    PutNode {
        key: i64,
        value: i64,
    },
    /// An edge that keeps its nodes from being deleted.
    Pin {
        from: i64,
        to: i64,
    },
    Unpin {
        from: i64,
    },
    /// Puts a chunk into a document.
    File {
        key: i64,
        document: i64,
    },
    /// Moves a stored chunk there.
    Refile {
        key: i64,
        document: i64,
    },
    /// Makes it the document's only chunk.
    Replace {
        key: i64,
        document: i64,
    },
    /// Moves all of a document's chunks.
    Join {
        from: i64,
        to: i64,
    },
    /// Appends a row without a key.
    Note {
        document: i64,
    },
    Erase {
        document: i64,
    },
    OpenAccounts,
    Transfer {
        from: i64,
        to: i64,
        amount: i64,
    },
    /// Finds the richest account by a scan, and moves half of it.
    Levy {
        to: i64,
    },
    Audit,
    Fork,
    Merge,
    DeleteBranch,
    Cleanup {
        keep: u64,
    },
    Optimize,
    /// Asks for the tables as plain Lance.
    HandOut,
    /// Takes a column one step on: added with a default, widened, renamed, dropped.
    Reshape,
    /// Upserts items from `key` on, out of a file.
    Load {
        key: i64,
        rows: u8,
    },
    /// Overwrites all the chunks with a file of one.
    Reload {
        key: i64,
        document: i64,
    },
    /// Reads a document's chunks, through an index if there is one.
    Find {
        document: i64,
    },
    /// Searches for the chunks whose text is one writer's.
    Match {
        writer: u32,
    },
    /// Asks who changed an item.
    Trace {
        key: i64,
    },
    CreateIndex {
        of_text: bool,
    },
    DropIndex {
        of_text: bool,
    },
    /// Undoes one author's writes in a commit, or all.
    Revert {
        commit: CommitId,
        only: Option<u32>,
        on_conflict: OnConflict,
    },
    Restore {
        commit: CommitId,
    },
    Backup,
    /// Reads a page as a named consumer, and stores its cursor.
    Consume,
}

impl Op {
    pub fn only_reads(self) -> bool {
        matches!(
            self,
            Self::Audit | Self::Find { .. } | Self::Match { .. } | Self::Trace { .. }
        )
    }
}

/// A branch of the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
pub enum Place {
    /// One that lasts the whole run. The first is `main`.
    Home(u32),
    /// One that comes and goes. It is forked from `main`, and merged into it.
    Side(u32),
}

impl Place {
    pub const MAIN: Self = Self::Home(0);
}

impl From<Place> for String {
    fn from(place: Place) -> Self {
        match place {
            Place::MAIN => ferryline_protocol::MAIN.to_owned(),
            Place::Home(number) => format!("load/{number}"),
            Place::Side(number) => format!("side/{number}"),
        }
    }
}

impl Workload {
    /// Every workload, with its name.
    pub const ALL: [(&str, Self); 9] = [
        ("insert", Self::Insert),
        ("upsert", Self::Upsert),
        ("upsert-hot", Self::UpsertHot),
        ("graph", Self::Graph),
        ("bank", Self::Bank),
        ("rules", Self::Rules),
        ("documents", Self::Documents),
        ("branches", Self::Branches),
        ("mixed", Self::Mixed),
    ];

    pub(crate) fn next(self, random: &mut SmallRng, home: Place, keys: i64) -> (Place, Op) {
        let (key, dice) = (random.random_range(0..keys), random.random_range(0..10));
        let op = match self {
            Self::Insert => Op::Insert { rows: 1 },
            Self::Upsert => Op::Put { key },
            Self::UpsertHot => item_op(
                dice,
                if random.random_bool(0.9) {
                    key % HOT_KEYS
                } else {
                    key
                },
            ),
            Self::Graph => graph_op(dice, random),
            Self::Bank => bank_op(dice, random),
            Self::Rules => rule_op(key % HOT_KEYS, random),
            Self::Documents => document_op(dice, key % NODES, random),
            Self::Branches => return branch_op(dice, key % NODES, home, random),
            Self::Mixed if dice == 0 => Op::Insert {
                rows: random.random_range(2..=64),
            },
            Self::Mixed if dice <= 2 => file_op(key % NODES, random),
            Self::Mixed => {
                let part = Self::ALL[..Self::ALL.len() - 1].choose(random);
                return part
                    .map_or(Self::Insert, |part| part.1)
                    .next(random, home, keys);
            }
        };
        (home, op)
    }
}

fn item_op(dice: u8, key: i64) -> Op {
    match dice {
        0..6 => Op::Put { key },
        6..9 => Op::Bump { key },
        _ => Op::Remove { key },
    }
}

fn graph_op(dice: u8, random: &mut SmallRng) -> Op {
    let (key, other) = (random.random_range(0..NODES), random.random_range(0..NODES));
    match dice {
        0..4 => Op::AddNode {
            key,
            value: 2 * other + random.random_range(0..2),
        },
        4..9 => Op::Link {
            from: key,
            to: other,
        },
        _ => Op::DropNode { key },
    }
}

fn bank_op(dice: u8, random: &mut SmallRng) -> Op {
    let from = random.random_range(0..ACCOUNTS);
    let to = (from + random.random_range(1..ACCOUNTS)) % ACCOUNTS;
    match dice {
        0..7 => Op::Transfer {
            from,
            to,
            amount: random.random_range(1..60),
        },
        7 => Op::Levy { to },
        _ => Op::Audit,
    }
}

fn rule_op(key: i64, random: &mut SmallRng) -> Op {
    let from = random.random_range(0..ACCOUNTS);
    let to = (from + random.random_range(1..ACCOUNTS)) % ACCOUNTS;
    // Now and then, to an account that does not exist.
    let payee = if random.random_ratio(1, 8) {
        ACCOUNTS
    } else {
        to
    };
    match random.random_range(0..13) {
        0..3 => Op::Raise {
            key,
            value: random.random_range(0..100),
        },
        3 => Op::Touch { key },
        4 => Op::Remove { key },
        5..8 => Op::Pay {
            from,
            to: payee,
            amount: random.random_range(1..120),
        },
        8 | 9 => Op::PutNode {
            key,
            value: -1 - to % HOT_KEYS,
        },
        10 => Op::Pin {
            from: key,
            to: to % HOT_KEYS,
        },
        11 => Op::Unpin { from: key },
        _ => Op::DropNode { key },
    }
}

fn document_op(dice: u8, key: i64, random: &mut SmallRng) -> Op {
    let [document, to] = [(); 2].map(|()| random.random_range(0..DOCUMENTS));
    match dice {
        0..3 => Op::File { key, document },
        3 => Op::Refile { key, document },
        4..6 => Op::Replace { key, document },
        6 => Op::Join { from: document, to },
        7..9 => Op::Note { document },
        _ => Op::Erase { document },
    }
}

fn file_op(key: i64, random: &mut SmallRng) -> Op {
    let document = random.random_range(0..DOCUMENTS);
    match random.random_range(0..12) {
        0..3 => Op::Load {
            key,
            rows: random.random_range(1..16),
        },
        3 => Op::Reload { key, document },
        4..7 => Op::File { key, document },
        7 | 8 => Op::Find { document },
        9 | 10 => Op::Match {
            writer: document as u32,
        },
        _ => Op::Trace {
            key: key % HOT_KEYS,
        },
    }
}

fn branch_op(dice: u8, key: i64, home: Place, random: &mut SmallRng) -> (Place, Op) {
    let side = Place::Side(random.random_range(0..SIDE_BRANCHES));
    match dice {
        0..2 => (side, Op::Fork),
        2..6 => (side, Op::Put { key }),
        6 => (side, Op::Remove { key }),
        7 => (side, Op::Merge),
        8 => (side, Op::DeleteBranch),
        _ => (home, Op::Put { key }),
    }
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|(known, _)| *known == name);
        found.map(|(_, workload)| *workload).ok_or_else(|| {
            let names = Self::ALL.map(|(name, _)| name).join(", ");
            Error::invalid(format!("there is no workload {name:?}"))
                .with_hint(format!("choose from {names}"))
        })
    }
}
