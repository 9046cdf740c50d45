//! The scheduler, driven by hand with small states and writes.

mod handover_model;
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
    type Forward = SmallForward;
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
    ticket: Option<Ticket>,
    sender: Option<Arc<Peer>>,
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
            ticket: None,
            sender: None,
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

    fn can_be_forwarded(&self) -> bool {
        self.kind == WriteKind::Rows
    }

    fn ticket(&self) -> Option<Ticket> {
        self.ticket
    }

    fn sender(&self) -> Option<&Arc<Peer>> {
        self.sender.as_ref()
    }
}

/// A nonce and a deadline.
#[derive(Debug, Clone)]
struct SmallForward(u64, Instant);

impl super::Forward for SmallForward {
    fn nonce(&self) -> u64 {
        self.0
    }

    fn deadline(&self) -> Instant {
        self.1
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
        version: content,
        ..Pin::empty(TABLE, Checksum(0), ContentId(content))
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

/// The same, with a tail since a checkpoint at the version `checkpoint`.
fn with_a_tail(number: u64, checkpoint: u64) -> Arc<Projection> {
    let first = Projection::reduce(None, &version(checkpoint).checkpoint_rows(checkpoint - 1));
    let next = |state: Projection, number| {
        let commit = CommitId::new(LIFE, number, 0);
        let row = Commit::new(
            commit,
            CommitKind::Write,
            Some(state.head()),
            Default::default(),
        );
        let pin = Pin {
            tail: Some(TailRef {
                commit,
                version: number,
                deltas: 1,
            }),
            ..Pin::empty(TABLE, Checksum(0), ContentId(number))
        };
        let rows = [CatalogRow::Commit(Arc::new(row)), CatalogRow::Pin(pin)];
        Projection::reduce(Some(&state), &rows)
            .unwrap()
            .stored_in(100)
    };
    Arc::new((checkpoint + 1..=number).fold(first.unwrap(), next))
}

fn receipts(state: &Projection, count: usize) -> Vec<Receipt> {
    vec![Counts::default().receipt(state.head()); count]
}

fn peer(number: u8) -> Arc<Peer> {
    Arc::new(Peer {
        address: format!("p{number}"),
        key: Fingerprint([number; 32]),
    })
}

/// The state after this many commits, the last of which names a publisher and says whether that made it.
fn naming(number: u64, publisher: Option<(u8, bool)>) -> Arc<Projection> {
    let mut rows = version(number).checkpoint_rows(number);
    rows.extend(publisher.map(|(named, is_own)| {
        CatalogRow::Publisher(Publisher {
            peer: peer(named),
            is_own,
        })
    }));
    Arc::new(Projection::reduce(None, &rows).unwrap())
}
