//! The scheduler, driven by hand with small states and writes.

mod model;
mod properties;
mod rules;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_protocol::*;

use super::{Attempt, State, Types, WriteKind};

const LIFE: LifeId = LifeId(1);
const TABLE: TableId = TableId(7);

#[derive(Debug, Clone)]
struct Small;

impl Types for Small {
    type State = Arc<Projection>;
    type Write = SmallWrite;
    type Caller = u64;
    type Job = u64;
}

impl State for Arc<Projection> {
    fn projection(&self) -> &Arc<Projection> {
        self
    }
}

#[derive(Debug, Clone)]
struct SmallWrite {
    footprint: Footprint,
    attempt: Attempt,
    kind: WriteKind,
    author: &'static str,
}

impl SmallWrite {
    /// Each letter of `reads` and `writes` is a key.
    fn new(sequence: u64, at: &Arc<Projection>, [reads, writes]: [&str; 2], now: Instant) -> Self {
        let keys = |letters: &str| {
            let mut keys = KeySet::default();
            (letters.as_bytes().chunks(1))
                .for_each(|key| keys.add(TABLE, Facet::Row, Key::new(key)));
            keys
        };
        Self {
            footprint: Footprint {
                reads: keys(reads),
                writes: keys(writes),
                ..Footprint::new(at.clone())
            },
            attempt: Attempt {
                sequence,
                refusals: 0,
                deadline: now + Duration::from_secs(3600),
                preparation: Duration::ZERO,
            },
            kind: WriteKind::Rows,
            author: "",
        }
    }
}

impl super::Write for SmallWrite {
    fn footprint(&self) -> &Footprint {
        &self.footprint
    }

    fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    fn kind(&self) -> WriteKind {
        self.kind
    }

    fn author(&self) -> &str {
        self.author
    }

    fn idempotency_key(&self) -> Option<&RequestKey> {
        None
    }

    fn bytes(&self) -> usize {
        1
    }

    fn needs(&self, table: TableId) -> bool {
        table == TABLE
    }

    fn is_abandoned(&self) -> bool {
        false
    }
}

fn settings(change: impl FnOnce(&mut Settings)) -> Arc<Settings> {
    let mut settings = Settings::default();
    change(&mut settings);
    Arc::new(settings)
}

/// A state of a branch with one table, whose rows are told apart by `content`.
fn state(id: CommitId, kind: CommitKind, content: u64, fence: u64) -> Arc<Projection> {
    let schema = Schema::from_toml("[node.T]").unwrap();
    let pin = Pin {
        table: TABLE,
        version: content,
        manifest_size: 0,
        manifest_checksum: Checksum(0),
        rows: 0,
        fragments: 0,
        schema: Checksum(0),
        content: ContentId(content),
    };
    let rows = [
        CatalogRow::Commit(Arc::new(Commit::new(
            id,
            kind,
            Some(id),
            Default::default(),
        ))),
        CatalogRow::Schema(Arc::new(
            Tables::new(schema, &[TABLE], SchemaId(1)).unwrap(),
        )),
        CatalogRow::Pin(pin),
        CatalogRow::Fence(fence),
    ];
    Arc::new(Projection::reduce(None, &rows).unwrap())
}

/// The state after this many commits, each of which changed the table.
fn version(number: u64) -> Arc<Projection> {
    state(CommitId::new(LIFE, number, 0), CommitKind::Write, number, 0)
}

fn receipts(state: &Projection, count: usize) -> Vec<Receipt> {
    vec![Counts::default().receipt(state.head()); count]
}
