//! What Python holds of a store, a branch, a snapshot or a transaction.

use ferryline::{Branch, Error, Snapshot, Store};
use pyo3::prelude::*;

use crate::arguments::{Arguments, unknown};
use crate::call::{Call, Output, Progress, raise};

use crate::transaction::Session;
use crate::writes::Operation;
use crate::{branch, loads, snapshot, store, writes};

#[derive(Clone)]
pub enum Target {
    Store(Store),
    Branch(Branch),
    Snapshot(Snapshot),
    Transaction(Session),
}

#[pyclass(frozen, module = "ferryline._native")]
pub struct Handle {
    /// Absent only while it is dropped.
    target: Option<Target>,
    process: u32,
}

impl Handle {
    pub fn new(target: Target) -> Self {
        Self {
            target: Some(target),
            process: std::process::id(),
        }
    }

    /// Threads do not survive a fork, so a call there would never end.
    fn target(&self) -> PyResult<&Target> {
        self.target
            .as_ref()
            .filter(|_| self.process == std::process::id())
            .ok_or_else(|| {
                let message = format!(
                    "this handle was opened in process {}, and cannot be used after a fork",
                    self.process
                );
                raise(Error::invalid(message).with_hint("open the store in each worker process"))
            })
    }
}

impl Drop for Handle {
    /// After a fork, its locks may be held by threads that are gone.
    fn drop(&mut self) {
        std::mem::forget(self.target.take_if(|_| self.process != std::process::id()));
    }
}

#[pymethods]
impl Handle {
    fn branch(&self, name: &str) -> PyResult<Self> {
        match self.target()? {
            Target::Store(store) => Ok(Self::new(Target::Branch(store.branch(name)))),
            _ => Err(raise(unknown("branch"))),
        }
    }

    /// Only a schema change takes operations.
    fn call(
        &self,
        py: Python<'_>,
        name: String,
        arguments: &str,
        operations: Vec<Operation<'_>>,
    ) -> PyResult<Call> {
        let write = (!operations.is_empty())
            .then(|| writes::write(py, operations, "{}"))
            .transpose()
            .map_err(raise)?;
        let (target, arguments) = (
            self.target()?.clone(),
            Arguments::parse(arguments).map_err(raise)?,
        );
        let progress = Progress::default();
        Call::start(progress.clone(), async move {
            match target {
                Target::Store(store) => {
                    Box::pin(store::call(&store, &name, &arguments, progress)).await
                }
                Target::Branch(branch) => {
                    Box::pin(branch::call(&branch, &name, &arguments, write)).await
                }
                Target::Snapshot(snapshot) => {
                    Box::pin(snapshot::call(&snapshot, &name, &arguments)).await
                }
                Target::Transaction(session) => Box::pin(session.call(name, arguments)).await,
            }
        })
    }

    fn write(&self, py: Python<'_>, operations: Vec<Operation<'_>>, terms: &str) -> PyResult<Call> {
        let Target::Branch(branch) = self.target()?.clone() else {
            return Err(raise(unknown("write")));
        };
        let write = writes::write(py, operations, terms).map_err(raise)?;
        Call::start(Progress::default(), async move {
            Output::of(branch.write(write).await?)
        })
    }

    fn queue(&self, py: Python<'_>, operations: Vec<Operation<'_>>) -> PyResult<()> {
        let Target::Transaction(session) = self.target()? else {
            return Err(raise(unknown("queue")));
        };
        writes::write(py, operations, "{}")
            .and_then(|write| session.write(write))
            .map_err(raise)
    }

    fn load(&self, source: loads::Source<'_>, arguments: &str) -> PyResult<Call> {
        let (Target::Branch(branch), progress) = (self.target()?.clone(), Progress::default())
        else {
            return Err(raise(unknown("load")));
        };
        let load = loads::load(source, arguments, progress.clone()).map_err(raise)?;
        Call::start(progress, async move {
            let loaded = branch.load(load).await?;
            Output::of((loaded.receipt, loaded.rejects))
        })
    }

    /// Ends a transaction without a commit.
    fn abandon(&self) -> PyResult<()> {
        if let Target::Transaction(session) = self.target()? {
            session.abandon();
        }
        Ok(())
    }
}
