//! Running a transaction's closure until what it read holds.

use std::marker::PhantomData;

use ferryline_engine::{self as engine, Change, Digest, Draft, Record, Transaction};
use ferryline_protocol::{Error, Receipt, Result, Schema, Terms, to_value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Branch;
use super::options::terms_options;
use crate::submit::submit;

/// What a transaction returned, and what it did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Transacted<T> {
    /// The value of the run that counted.
    pub value: T,
    /// Its commit and its counts. A transaction that only read has the head as its commit.
    pub receipt: Receipt,
}

/// Options for a transaction that returns a `T`.
#[must_use = "call `run`"]
pub struct TransactionBuilder<T> {
    branch: Branch,
    terms: Terms,
    keyed: Result<Option<Keyed<T>>>,
}

/// How a transaction's value gets under its idempotency key and back.
struct Keyed<T> {
    digest: Digest,
    save: fn(&T) -> Result<Value>,
    replay: fn(&Record) -> engine::Result<T>,
}

impl<T> TransactionBuilder<T> {
    pub(super) fn new(branch: Branch) -> Self {
        Self {
            branch,
            terms: Terms::default(),
            keyed: Ok(None),
        }
    }

    terms_options!();

    /// Makes the transaction safe to run again: once it has succeeded, the closure is skipped, and
    /// the first value and receipt come back.
    ///
    /// Closures cannot be compared, so `request` says what this one is about, such as the
    /// arguments of the call that it serves. Another `request` gets `idempotency_mismatch`.
    pub fn idempotency_key(mut self, key: impl Into<String>, request: impl Serialize) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        self.terms.idempotency_key = Some(key.into());
        let keyed = |request| Keyed {
            digest: Digest::of_request("transaction", &request),
            save: |value| to_value(value),
            replay: Record::value,
        };
        self.keyed = to_value(&request).map(keyed).map(Some);
        self
    }

    /// Runs the transaction, as [`Branch::transact`] does.
    #[tracing::instrument(name = "transact", level = "debug", skip_all, fields(branch = ?self.branch.name()))]
    pub async fn run<E: From<Error>>(
        self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    ) -> Result<Transacted<T>, E> {
        let Self {
            branch,
            terms,
            keyed,
        } = self;
        let running = async {
            let (keyed, error) = (keyed?, PhantomData);
            submit(
                branch.client(),
                &mut Run {
                    body,
                    terms,
                    keyed,
                    error,
                },
            )
            .await
        };
        let label =
            |(_, returned): &(_, Result<T, E>)| if returned.is_ok() { "ok" } else { "aborted" };
        let (receipt, returned) = branch.counted(running, label).await?;
        returned.map(|value| Transacted { value, receipt })
    }
}

struct Run<T, E, F> {
    body: F,
    terms: Terms,
    keyed: Option<Keyed<T>>,
    error: PhantomData<fn() -> E>,
}

impl<T, E, F> Run<T, E, F> {
    fn keyed(&self) -> engine::Result<&Keyed<T>> {
        (self.keyed.as_ref()).ok_or_else(|| engine::Error::internal("the transaction has no key"))
    }
}

impl<T, E, F: AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone> Change for Run<T, E, F> {
    /// The closure's own error is apart from Ferryline's.
    type Output = Result<T, E>;

    fn terms(&self) -> &Terms {
        &self.terms
    }

    async fn prepare(&mut self, draft: &mut Draft) -> engine::Result<Self::Output> {
        engine::prepare_transaction(draft, self.body.clone()).await
    }

    async fn digest(&mut self, _: &Schema) -> engine::Result<Digest> {
        Ok(self.keyed()?.digest)
    }

    fn save(&self, returned: &Self::Output) -> engine::Result<Option<Value>> {
        Ok(returned.as_ref().ok().map(self.keyed()?.save).transpose()?)
    }

    fn replay(&self, record: &Record) -> engine::Result<Self::Output> {
        (self.keyed()?.replay)(record).map(Ok)
    }
}
