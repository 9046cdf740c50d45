//! A call of the library that is under way. Python blocks on it, or is told when it has ended.

use std::sync::Arc;
use std::time::Duration;

use ferryline::arrow::array::{RecordBatch, RecordBatchIterator};
use ferryline::arrow::datatypes::SchemaRef;
use ferryline::{Answer, Error, ErrorCode, Found, Result};
use parking_lot::{Condvar, Mutex};
use pyo3::prelude::*;
use serde::Serialize;
use serde_json::json;
use tokio::task::AbortHandle;

use crate::boundary::{capsule_of, without_gil};
use crate::handle::{Handle, Target};
use crate::process;

pyo3::import_exception!(ferryline.errors, Failure);

pub fn raise(error: Error) -> PyErr {
    Failure::new_err(json!(error).to_string())
}

/// A report in JSON, and whatever cannot be in one.
pub struct Output(String, Option<Object>);

enum Object {
    Handle(Target),
    Rows(SchemaRef, Vec<RecordBatch>),
}

impl Output {
    pub fn of(report: impl Serialize) -> Result<Self> {
        Ok(Self(
            serde_json::to_string(&report).map_err(Error::internal)?,
            None,
        ))
    }

    pub fn handle(report: impl Serialize, target: Target) -> Result<Self> {
        Ok(Self(Self::of(report)?.0, Some(Object::Handle(target))))
    }

    pub fn answer(answer: Answer) -> Result<Self> {
        let report = json!({"commit": answer.commit(), "types_read": answer.types_read()});
        Ok(Self(
            report.to_string(),
            Some(Object::Rows(
                answer.schema().clone(),
                answer.batches().to_vec(),
            )),
        ))
    }

    pub fn found(found: Found) -> Result<Self> {
        Ok(Self(
            json!(found.positions()).to_string(),
            Some(Object::Rows(
                found.batch().schema(),
                vec![found.batch().clone()],
            )),
        ))
    }
}

/// The latest that a call has said of how far it is.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Option<u64>>>);

impl Progress {
    pub fn set(&self, count: u64) {
        *self.0.lock() = Some(count);
    }
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    has_ended: bool,
    outcome: Option<Result<Output>>,
    token: Option<u64>,
}

/// Ends a call however its task does: with an outcome, cancelled, or in a panic.
struct Ending(Arc<Shared>);

impl Drop for Ending {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.has_ended = true;
        state.token.into_iter().for_each(process::announce);
        self.0.ended.notify_all();
    }
}

#[pyclass(frozen, module = "ferryline._native")]
pub struct Call {
    shared: Arc<Shared>,
    progress: Progress,
    task: AbortHandle,
}

impl Call {
    pub fn start(
        progress: Progress,
        work: impl Future<Output = Result<Output>> + Send + 'static,
    ) -> PyResult<Self> {
        let shared = Arc::<Shared>::default();
        // In this order, the work is gone by the time that anyone hears of its end.
        let mut task = (Box::pin(work), Ending(shared.clone()));
        let running = std::future::poll_fn(move |context| {
            let (work, ending) = std::convert::identity(&mut task);
            work.as_mut()
                .poll(context)
                .map(|outcome| ending.0.state.lock().outcome = Some(outcome))
        });
        let task = process::runtime()
            .map_err(raise)?
            .spawn(running)
            .abort_handle();
        Ok(Self {
            shared,
            progress,
            task,
        })
    }
}

#[pymethods]
impl Call {
    /// Whether it has ended within this many seconds.
    fn wait(&self, py: Python<'_>, seconds: f64) -> bool {
        without_gil(py, || {
            let mut state = self.shared.state.lock();
            self.shared.ended.wait_while_for(
                &mut state,
                |state| !state.has_ended,
                Duration::from_secs_f64(seconds),
            );
            state.has_ended
        })
    }

    /// Has the token come as an event once it ends. False if it has ended already.
    fn announce(&self, token: u64) -> bool {
        let mut state = self.shared.state.lock();
        state.token = Some(token);
        !state.has_ended
    }

    fn cancel(&self) {
        self.task.abort();
    }

    fn progress(&self) -> Option<u64> {
        self.progress.0.lock().take()
    }

    fn outcome<'py>(&self, py: Python<'py>) -> PyResult<(String, Option<Bound<'py, PyAny>>)> {
        let stopped = || {
            Err(Error::new(ErrorCode::InDoubt, "the call stopped before its outcome").with_hint(
            "a change is committed whole or not at all; look at the log, or send it again if it had an idempotency key",
        ))
        };
        let outcome = self.shared.state.lock().outcome.take();
        let Output(report, object) = outcome.unwrap_or_else(stopped).map_err(raise)?;
        let object = object.map(|object| match object {
            Object::Handle(target) => Bound::new(py, Handle::new(target)).map(Bound::into_any),
            Object::Rows(schema, batches) => capsule_of(
                py,
                RecordBatchIterator::new(batches.into_iter().map(Ok), schema),
            )
            .map(Bound::into_any),
        });
        Ok((report, object.transpose()?))
    }
}
