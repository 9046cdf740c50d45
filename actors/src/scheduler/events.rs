//! What goes into the scheduler, and what comes out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferryline_protocol::{
    Error, Fingerprint, Footprint, Hint, LifeId, Peer, Projection, Publisher, Receipt, Refusal,
    RequestKey, TableId, Ticket,
};

use super::{Eviction, Fate, Forward, Found, PeerRequest, Route};

/// The things that the scheduler holds without looking inside. Tests have small ones of their own.
pub trait Types {
    type State: State;
    type Write: Write;
    type Forward: Forward;
    /// Someone who waits for the answer to a [`Question`].
    type Caller;
    /// Finished upkeep that waits for a commit.
    type Job: Clone;
}

/// A branch at one commit.
pub trait State: Clone {
    fn projection(&self) -> &Arc<Projection>;
}

/// A prepared write, and whoever waits for it.
pub trait Write {
    fn footprint(&self) -> &Footprint;
    fn attempt(&self) -> &Attempt;
    fn kind(&self) -> WriteKind;
    fn author(&self) -> &str;
    fn idempotency_key(&self) -> Option<&RequestKey>;
    /// The memory that it holds.
    fn bytes(&self) -> usize;
    /// Whether committing it takes this table.
    fn needs(&self, table: TableId) -> bool;
    /// Whether its caller has stopped waiting.
    fn is_abandoned(&self) -> bool;
    /// Whether its caller would forward it, if it knew that another process publishes.
    fn can_be_forwarded(&self) -> bool;
    /// Present if another process has forwarded it.
    fn ticket(&self) -> Option<Ticket>;
    /// That process, if it listens.
    fn sender(&self) -> Option<&Arc<Peer>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteKind {
    /// It changes only rows, so it can share a commit.
    Rows,
    /// A cleanup's fence, which refuses every write that has staged or adopts files.
    Fence,
    Other,
}

/// One try of a write at admission.
#[derive(Debug, Clone, Copy)]
pub struct Attempt {
    /// The write's place in the order of arrival, which it keeps from one try to the next.
    pub sequence: u64,
    /// How many earlier tries were refused.
    pub refusals: u32,
    pub deadline: Instant,
    /// How long preparing it again is likely to take.
    pub preparation: Duration,
}

/// A state, and a moment at or after which it was the branch's newest.
#[derive(Debug, Clone)]
pub struct Seen<S> {
    pub state: S,
    pub at: Instant,
}

/// What a caller can ask, short of a commit.
#[derive(Debug, Clone)]
pub enum Question {
    /// A state to prepare a write at, however stale.
    AnyState,
    /// A state that was the head at some moment after this was asked.
    CurrentState,
    /// Whether an error, or a write with nothing to do, still holds at the current head.
    Confirm(Box<Footprint>),
    /// The head, once this process has stopped publishing for the sake of that one, for this long at most.
    StandBack(Fingerprint, Duration),
}

/// The answer to a write or a question.
#[derive(Debug, Clone)]
pub enum Reply<S> {
    Committed(Receipt),
    /// The state that was asked for, or at which the footprint was confirmed.
    State(S),
    /// It must be prepared again. With a reservation, the scheduler is owed an [`Event::Left`] if
    /// the write does not come back.
    Refused {
        why: Refusal,
        is_reserved: bool,
    },
    /// Nothing was done, and nothing will be. It has to be sent again by the current [`Route`].
    Rerouted,
    /// The deadline passed before admission.
    TimedOut,
    /// Nothing was done. The branch's next actor is the one to ask.
    Evicted,
    Failed(Error),
}

/// How a scheduler stops once it has published what is queued.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Close {
    /// Compactions, index updates and a checkpoint land first. A short-lived process would otherwise make none.
    AfterUpkeep,
    Promptly,
}

/// How an [`Effect::Publish`] ended.
#[derive(Debug, Clone)]
pub enum Outcome<S> {
    /// The commit exists. There is a receipt for each write.
    Committed(S, Vec<Receipt>),
    /// Another process took the version. This is the branch's state since, if it could be read.
    LostRace(Option<S>),
    /// Nothing was sent: the writes at these positions must be prepared again.
    Refused(Vec<usize>, Refusal),
    /// Nothing was sent: this table could not be read. The other tables' writes can go on.
    TableFailed(TableId, Error),
    /// The batch held only upkeep, and none still applies.
    Obsolete,
    Failed(Error),
    /// The publisher panicked, which leaves the commit in doubt.
    Panicked(Error),
}

/// One step of taking turns with other processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TurnStep {
    /// See whether another process has the turn.
    Look,
    /// Queue for a turn of at least this length, and wait for it.
    Wait(Duration),
    GiveUp,
}

/// Something that has happened.
pub enum Event<T: Types> {
    Arrived(T::Write),
    Forward(T::Forward),
    /// The end of an [`Effect::Send`] to this peer.
    Answered {
        peer: Fingerprint,
        request: PeerRequest<T::Forward>,
        fate: Fate,
        hint: Hint,
    },
    /// The end of an [`Effect::Search`]: each write's receipt, if it has one.
    Searched(Vec<(T::Forward, Found)>),
    /// A peer has told what it knows of a life.
    Learned(LifeId, Hint),
    /// The peer that this process stood back for is done.
    Resumed(Fingerprint),
    /// The write with this sequence number, which had a reservation, is over.
    Left(u64),
    Asked(Question, T::Caller),
    /// What is going on outside the scheduler.
    Activity {
        has_writers: bool,
        is_compacting: bool,
    },
    /// The end of an [`Effect::Probe`].
    Probed(Result<T::State, Error>),
    /// The end of an [`Effect::Publish`], with its writes.
    Published(Vec<T::Write>, Outcome<T::State>),
    /// The end of an [`Effect::Turn`]. After another process's turn, `found` is the state that it left.
    TurnStepEnded {
        is_held: bool,
        is_anothers: bool,
        found: Option<Seen<T::State>>,
    },
    Compacted(T::Job),
    /// The end of an [`Effect::Checkpoint`].
    Checkpointed(Option<T::Job>),
    /// The end of an [`Effect::UpdateIndex`].
    IndexUpdated(Option<T::Job>),
    /// Time to answer the writes that are past their deadlines.
    Tick,
    /// It gets no more calls, and the last one has ended.
    Retired(Option<Eviction>),
    Closed(Close),
    /// Its callers have been sent to another actor already.
    Evicted,
}

/// Something to do.
pub enum Effect<T: Types> {
    Answer(T::Write, Reply<T::State>),
    Tell(T::Caller, Reply<T::State>),
    /// Let callers prepare their writes at this state, or forward them.
    Expose(Seen<T::State>, Route),
    /// Give a write that was, or was not, forwarded its reply.
    Return(T::Forward, Reply<T::State>),
    Send {
        peer: Arc<Peer>,
        life: LifeId,
        hint: Hint,
        request: PeerRequest<T::Forward>,
    },
    /// Look for these writes in the commits up to this state. No later one can hold them.
    Search(T::State, Vec<(Ticket, T::Forward)>),
    /// Look for a state after this one, or read the branch for the first time. The number is a
    /// version that exists.
    Probe(Option<T::State>, u64),
    /// Make the commit after `head`. `is_cut_by_author` says that a write stayed behind for its author alone.
    Publish {
        head: T::State,
        writes: Vec<T::Write>,
        jobs: Vec<T::Job>,
        publisher: Option<Publisher>,
        is_cut_by_author: bool,
    },
    /// Take note of this actor's own commit. It comes before the receipts.
    Committed(T::State),
    /// Start the compactions that the tables which differ between two states need.
    Compact {
        before: T::State,
        after: T::State,
    },
    /// Cut a checkpoint at this state.
    Checkpoint(T::State),
    /// Forget these jobs. The outcome is a metric's label.
    JobsEnded(Vec<T::Job>, &'static str),
    /// Build a segment for the search index that lags most.
    UpdateIndex(T::State),
    Turn(TurnStep, T::State),
    /// Step again after this many more writes have arrived, or at this time.
    Sleep {
        arrivals: usize,
        until: Option<Instant>,
    },
    /// Let the calls that have begun finish, and send later ones to another actor.
    Retire(Eviction),
    /// Send every caller to another actor.
    Evict(Eviction),
    Stop,
}
