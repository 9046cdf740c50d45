//! A transaction whose closure is Python's. That runs on its caller's thread or loop, and the closure
//! here stands in for it: it says when a run begins, and carries out its orders until it ends.

use std::sync::Arc;

use ferryline::{Branch, CommitId, Error, Result, Transaction, Write};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::arguments::{Arguments, with};
use crate::call::Output;

#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    orders: UnboundedSender<Order>,
    /// That a run is to begin, or how the last one has ended.
    steps: Mutex<UnboundedReceiver<Result<Value>>>,
    task: AbortOnDropHandle<()>,
}

enum Order {
    Write(Write),
    Read(String, Arguments, oneshot::Sender<Result<Output>>),
    /// With the closure's value, unless it has raised an exception.
    End(Option<Value>),
}

enum Stopped {
    Raised,
    Failed(Error),
}

impl From<Error> for Stopped {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Session {
    pub fn begin(branch: &Branch, arguments: &Arguments) -> Result<Self> {
        let mut builder = with!(branch.transaction::<Value>(), arguments, author: String, message: String, expected_head: CommitId);
        if let Some(key) = arguments.get::<Option<String>>("idempotency_key")? {
            builder = builder.idempotency_key(key, arguments.get::<Value>("request")?);
        }
        let ((orders, taken), (tell, steps)) = (unbounded_channel(), unbounded_channel());
        let (taken, begins) = (Arc::new(Mutex::new(taken)), tell.clone());
        let task = tokio::spawn(async move {
            let done = builder.run(async move |tx| {
                begins.send(Ok(json!("run"))).ok();
                obey(tx, &mut *taken.lock().await).await
            });
            let outcome = match done.await {
                Ok(done) => Ok(json!({"value": done.value, "receipt": done.receipt})),
                Err(Stopped::Raised) => Ok(json!("raised")),
                Err(Stopped::Failed(error)) => Err(error),
            };
            tell.send(outcome).ok();
        });
        Ok(Self(Arc::new(Shared {
            orders,
            steps: Mutex::new(steps),
            task: AbortOnDropHandle::new(task),
        })))
    }

    pub fn write(&self, write: Write) -> Result<()> {
        self.0.orders.send(Order::Write(write)).map_err(|_| ended())
    }

    pub fn abandon(&self) {
        self.0.task.abort();
    }

    pub async fn call(&self, call: String, arguments: Arguments) -> Result<Output> {
        let order = |order| self.0.orders.send(order).map_err(|_| ended());
        match &*call {
            "begin" => {}
            "returned" => order(Order::End(Some(arguments.get("value")?)))?,
            "raised" => order(Order::End(None))?,
            _ => {
                let (sender, answer) = oneshot::channel();
                order(Order::Read(call, arguments, sender))?;
                return answer.await.map_err(|_| ended())?;
            }
        }
        let stopped = || {
            Error::new(
                ferryline::ErrorCode::InDoubt,
                "the transaction stopped before its outcome",
            )
        };
        Output::of(
            self.0
                .steps
                .lock()
                .await
                .recv()
                .await
                .ok_or_else(stopped)??,
        )
    }
}

async fn obey(
    tx: &mut Transaction,
    orders: &mut UnboundedReceiver<Order>,
) -> Result<Value, Stopped> {
    loop {
        match orders.recv().await.ok_or(Stopped::Raised)? {
            Order::Write(write) => tx.write(write)?,
            Order::Read(call, arguments, answer) => {
                drop(answer.send(read(tx, &call, &arguments).await))
            }
            Order::End(value) => return value.ok_or(Stopped::Raised),
        }
    }
}

async fn read(tx: &mut Transaction, call: &str, arguments: &Arguments) -> Result<Output> {
    match arguments.sql("query")? {
        Some(query) if call == "sql" => Output::answer(tx.sql(query).await?),
        _ => Output::found(
            tx.find(
                &arguments.text("type")?,
                arguments.get::<Vec<Value>>("keys")?,
            )
            .await?,
        ),
    }
}

fn ended() -> Error {
    Error::invalid("the transaction has ended").with_hint("use it only within its function")
}
