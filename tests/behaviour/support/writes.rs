//! Puts writes in a branch's queue in a known order, without sleeping.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ferryline::{Receipt, Result, Transaction, Write};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Gate, Handle, Recorder, When, commits, first};

/// A write whose entries are counted as they enter the queue. It runs only while it is polled.
pub struct Watched<T = Receipt> {
    write: BoxFuture<'static, Result<T>>,
    recorder: Recorder,
}

impl<T> Watched<T> {
    pub fn new(write: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let (write, recorder) = (write.boxed(), Recorder::default());
        Self { write, recorder }
    }

    /// How many times it has been prepared and queued.
    pub fn entries(&self) -> u64 {
        self.recorder.entries()
    }

    /// How many times it has been prepared, whatever came of that.
    pub fn runs(&self) -> u64 {
        self.recorder.prepares()
    }

    /// Runs it until its next entry is in the queue.
    pub async fn queued(mut self) -> Self {
        let before = self.entries();
        poll_fn(|context| {
            if let Poll::Ready(early) = self.poll_unpin(context) {
                panic!("answered before it was queued: {:?}", early.err());
            }
            if self.entries() > before {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        self
    }
}

impl<T> Future for Watched<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { write, recorder } = self.get_mut();
        metrics::with_local_recorder(recorder, || write.poll_unpin(context))
    }
}

/// A transaction's closure, in a form that a table of cases can hold.
pub type Body = fn(&mut Transaction) -> BoxFuture<'_, Result<()>>;

/// Stops a transaction's closure where it calls [`wait`](Self::wait), once for each run.
#[derive(Clone)]
pub struct Pause {
    arrived: Arc<Semaphore>,
    released: Arc<Semaphore>,
}

impl Pause {
    pub fn new() -> Self {
        let [arrived, released] = [0, 0].map(Semaphore::new).map(Arc::new);
        Self { arrived, released }
    }

    pub async fn wait(&self) {
        self.arrived.add_permits(1);
        self.released.acquire().await.unwrap().forget();
    }

    /// Drives `write` until its closure waits here.
    pub async fn reached_by<T>(&self, write: &mut Watched<T>) {
        tokio::select! {
            arrival = self.arrived.acquire() => arrival.unwrap().forget(),
            early = write => panic!("answered before it paused: {:?}", early.err()),
        }
    }

    pub fn release(&self, runs: usize) {
        self.released.add_permits(runs);
    }
}

/// A commit that is held in flight, so that writes queue behind it.
pub struct Blocker {
    gate: Gate,
    write: Watched,
}

impl Blocker {
    pub async fn release(self) -> Receipt {
        self.gate.open();
        self.write.await.unwrap()
    }
}

impl Handle {
    pub fn start(&self, write: Write) -> Watched {
        let main = self.main.clone();
        Watched::new(async move { main.write(write).await })
    }

    pub fn start_transaction(&self, body: Body) -> Watched {
        let main = self.main.clone();
        Watched::new(async move { Ok(main.transact(async |tx| body(tx).await).await?.receipt) })
    }

    /// A transaction that reads a person's age, pauses, and writes it back one higher.
    pub fn start_paused(&self, pause: &Pause, id: &'static str) -> Watched {
        let (main, pause) = (self.main.clone(), pause.clone());
        Watched::new(async move {
            let increment = main.transact(async |tx| {
                let person: Value = tx.get("Person", id).await?.unwrap_or_default();
                pause.wait().await;
                let age = person["age"].as_i64().unwrap_or(0) + 1;
                tx.upsert("Person", json!({"id": id, "age": age}))
            });
            Ok(increment.await?.receipt)
        })
    }

    pub async fn queue(&self, write: Write) -> Watched {
        self.start(write).queued().await
    }

    /// Holds a commit that touches only `Note`.
    pub async fn block(&self) -> Blocker {
        self.block_with(Write::new().insert("Note", json!({})))
            .await
    }

    pub async fn block_with(&self, write: Write) -> Blocker {
        let mut gate = self.tap.hold(When::Before, first(commits));
        let write = self.queue(write).await;
        gate.reached(1).await;
        Blocker { gate, write }
    }

    /// Prepares all the writes at one snapshot, and has them reach admission together, in order.
    pub async fn together(&self, writes: impl IntoIterator<Item = Write>) -> Vec<Result<Receipt>> {
        let (blocker, mut queued) = (self.block().await, Vec::new());
        for write in writes {
            queued.push(self.queue(write).await);
        }
        blocker.release().await;
        join_all(queued).await
    }
}
