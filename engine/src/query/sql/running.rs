//! A query while it runs: on the threads of reads, within its time and its memory, and no longer
//! than its caller waits.
//!
//! Dropping a future stops a task only when it next yields, and one poll of a join can take hours.
//! So each long loop also calls [`check_cancelled`], which finds its query through the thread.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::common::{DataFusionError, exec_err};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use ferryline_protocol::ErrorCode;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::{BATCH_BYTES, timed_out, with_deep_stack};
use crate::error::{Error, Result};
use crate::resources::memory::{Held, Pool};
use crate::state::engine::Engine;
use crate::telemetry::{QUERIES, Share};

const SLICE: Duration = Duration::from_millis(250);
/// What a query takes before it has any rows.
const BASE_BYTES: usize = 512 << 10;

type Step<T> = Result<T, DataFusionError>;

/// The caller's end of a query. Dropping it ends the query.
pub struct Watch {
    engine: Arc<Engine>,
    pub running: Arc<Running>,
    /// Only the time that the caller waits counts, so a result may be read slowly.
    time_left: Duration,
}

/// What the tasks of one query share, or the evaluations of one expression.
pub struct Running {
    state: RwLock<State>,
    pub memory: Held,
    /// The part of it that DataFusion's operators have asked for.
    operators: Held,
    threads: Arc<Semaphore>,
    /// Why it was last denied something. DataFusion and Lance pass on only the words.
    refusal: Mutex<Option<Error>>,
    _counted: Option<Share>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unhurried,
    /// The tasks look at the clock themselves, since a process can run out of threads for timers.
    DueAt(Instant),
    Ended,
}

/// One operator of a query, with the memory of the batch that it is working on.
pub struct Operator {
    running: Arc<Running>,
    scratch: AtomicUsize,
    /// What it has of earlier batches, if it holds on to them and DataFusion does not count that.
    kept: Option<AtomicUsize>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Operator>>> = const { RefCell::new(None) };
    /// Set while the current poll holds up the runtime's other tasks.
    static SLICE_ENDS: Cell<Option<Instant>> = const { Cell::new(None) };
}

impl Watch {
    pub async fn begin(engine: &Arc<Engine>) -> Result<Self> {
        let running = Running {
            _counted: Some(Share::of(metrics::gauge!(QUERIES), 1)),
            ..Running::new(engine, &engine.memory.reads)
        };
        running.memory.grow(BASE_BYTES).await?;
        Ok(Self {
            engine: engine.clone(),
            running: Arc::new(running),
            time_left: engine.settings.sql_timeout,
        })
    }

    /// Runs a part of the query on the threads of reads.
    pub async fn step<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (operator, mut work) = (Operator::of(&self.running), Box::pin(work));
        let work = poll_fn(move |context| {
            operator.poll(|| with_deep_stack(|| work.as_mut().poll(context)))
        });
        let deadline = Instant::now() + self.time_left;
        self.running.set(State::DueAt(deadline));
        let done = timeout_at(deadline, self.engine.runtimes.read(work)).await;
        self.running.set(State::Unhurried);
        self.time_left = deadline.saturating_duration_since(Instant::now());
        match done {
            Ok(done) if !self.time_left.is_zero() => {
                done.map_err(|error| self.running.blame(error))
            }
            _ => Err(timed_out(self.engine.settings.sql_timeout)),
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.running.set(State::Ended);
    }
}

impl Running {
    pub fn new(engine: &Engine, pool: &Arc<Pool>) -> Self {
        Self {
            state: RwLock::new(State::Unhurried),
            memory: pool.hold(),
            operators: engine.memory.sql.hold(),
            threads: engine.runtimes.query_threads.clone(),
            refusal: Mutex::default(),
            _counted: None,
        }
    }

    pub fn refusal(&self) -> Option<Error> {
        self.refusal.lock().clone()
    }

    /// The refusal that an error tells of, or else that error.
    pub fn blame(&self, error: Error) -> Error {
        let has_ended = *self.state.read() == State::Ended;
        let is_cause = |refusal: &Error| has_ended || error.message().contains(refusal.message());
        self.refusal().filter(is_cause).unwrap_or(error)
    }

    fn set(&self, next: State) {
        let mut state = self.state.write();
        if *state != State::Ended {
            *state = next;
        }
    }

    fn must_stop(&self) -> bool {
        match *self.state.read() {
            State::Unhurried => false,
            State::DueAt(deadline) => deadline <= Instant::now(),
            State::Ended => true,
        }
    }

    fn refuse(&self, error: Error) -> DataFusionError {
        let exhausted = DataFusionError::ResourcesExhausted(error.message().to_owned());
        *self.refusal.lock() = Some(error);
        exhausted
    }
}

impl Operator {
    pub fn of(running: &Arc<Running>) -> Arc<Self> {
        Self::new(running, false)
    }

    pub fn new(running: &Arc<Running>, keeps_its_input: bool) -> Arc<Self> {
        Arc::new(Self {
            running: running.clone(),
            scratch: AtomicUsize::new(0),
            kept: keeps_its_input.then(AtomicUsize::default),
        })
    }

    /// Runs one poll. The runtime moves its other tasks to another thread meanwhile, so the system
    /// shares the cores among queries, however rarely one of them yields. With no thread to spare
    /// they wait, so the poll gets only a short slice of time.
    pub fn poll<T>(self: &Arc<Self>, poll: impl FnOnce() -> T) -> T {
        let has_a_thread = CURRENT.with_borrow(Option::is_some);
        if has_a_thread || Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
            return self.enter(poll);
        }
        let Ok(_thread) = self.running.threads.try_acquire() else {
            SLICE_ENDS.set(Some(Instant::now() + SLICE));
            return self.enter(poll);
        };
        tokio::task::block_in_place(|| self.enter(poll))
    }

    /// Does some work as this operator.
    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        self.release_scratch();
        let _outer = Outer(CURRENT.replace(Some(self.clone())));
        work()
    }

    fn take(&self, bytes: usize, into: &AtomicUsize) -> Step<()> {
        let running = &self.running;
        (running.memory.try_grow(bytes)).map_err(|error| running.refuse(error.into()))?;
        into.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn release_scratch(&self) {
        self.running.memory.shrink(self.scratch.swap(0, Relaxed));
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.release_scratch();
        let kept = self.kept.take().map_or(0, AtomicUsize::into_inner);
        self.running.memory.shrink(kept);
    }
}

/// The operator that polled the current one. Once its input is back, it is done with its last batch.
struct Outer(Option<Arc<Operator>>);

impl Drop for Outer {
    fn drop(&mut self) {
        self.0.iter().for_each(|outer| outer.release_scratch());
        if self.0.is_none() {
            SLICE_ENDS.set(None);
        }
        CURRENT.set(self.0.take());
    }
}

/// Fails if this thread works for a query that has ended. Call it between two pieces of work.
pub fn check_cancelled() -> Step<()> {
    with_current(|operator| {
        operator.release_scratch();
        Ok(())
    })
}

/// The same, for work that is not DataFusion's.
pub fn require_running() -> Result<()> {
    check_cancelled().map_err(|fault| Error::new(ErrorCode::Overloaded, fault.to_string()))
}

/// Takes memory for the piece of work at hand, which DataFusion itself does not count.
pub fn take_scratch(bytes: usize) -> Step<()> {
    with_current(|operator| operator.take(bytes, &operator.scratch))
}

/// Counts a batch that the current operator has been handed.
pub fn receive(bytes: usize) -> Step<()> {
    with_current(|operator| match &operator.kept {
        // It joins what it keeps into one batch, which is a second copy.
        Some(kept) => operator.take(2 * bytes, kept),
        None if bytes > 2 * BATCH_BYTES => operator.take(bytes, &operator.scratch),
        None => Ok(()),
    })
}

fn with_current(work: impl FnOnce(&Operator) -> Step<()>) -> Step<()> {
    CURRENT.with_borrow(|current| match current.as_deref() {
        Some(operator) if operator.running.must_stop() => exec_err!("the query has ended"),
        Some(Operator { running, .. })
            if SLICE_ENDS.get().is_some_and(|end| end <= Instant::now()) =>
        {
            let message = "too many queries are running at once";
            let refusal = running.refuse(Error::new(ErrorCode::Overloaded, message));
            running.set(State::Ended);
            Err(refusal)
        }
        current => current.map_or(Ok(()), work),
    })
}

impl MemoryPool for Running {
    fn name(&self) -> &str {
        "ferryline"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.operators.overdraw(bytes);
        self.memory.overdraw(bytes);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.operators.shrink(bytes);
        self.memory.shrink(bytes);
    }

    fn try_grow(&self, _: &MemoryReservation, bytes: usize) -> Step<()> {
        let grown = self.operators.try_grow(bytes);
        let grown = grown.and_then(|()| {
            self.memory
                .try_grow(bytes)
                .inspect_err(|_| self.operators.shrink(bytes))
        });
        grown.map_err(|error| self.refuse(error.into()))
    }

    fn reserved(&self) -> usize {
        self.operators.bytes()
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.memory.fmt(f)
    }
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a query with {:?}", self.memory)
    }
}
