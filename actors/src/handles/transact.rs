//! Running a transaction's closure until what it read holds.

use ferryline_engine::{Digest, Memo, Prepared, Record, Snapshot, Transaction};
use ferryline_protocol::{Error, Receipt, Result, Terms, to_value};
use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Branch;
use super::options::terms_options;
use super::submission::Submission;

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
    store: fn(Digest, &T) -> Result<Memo>,
    restore: fn(&Record) -> Result<T>,
}

/// How one run ended. The closure's own error is apart from Ferryline's.
type Ending<T, E> = Result<Transacted<T>, E>;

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
            digest: Digest::of_transaction(&request),
            store: |digest, value| Memo::with_value(digest, &to_value(value)?),
            restore: Record::value,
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
        let (branch, terms) = (&self.branch, &self.terms);
        let running = async move {
            terms.check()?;
            let mut runs = Runs {
                submission: Submission::new(branch, terms.request_key()),
                keyed: self.keyed?,
                terms,
            };
            loop {
                if let Some(ending) = runs.next(body.clone()).await? {
                    return Ok(ending);
                }
            }
        };
        let label = |ending: &Ending<T, E>| if ending.is_ok() { "ok" } else { "aborted" };
        branch.counted(running, label).await?
    }
}

struct Runs<'a, T> {
    submission: Submission<'a>,
    terms: &'a Terms,
    keyed: Option<Keyed<T>>,
}

impl<T> Runs<'_, T> {
    /// `None` if the transaction must run again.
    async fn next<E>(
        &mut self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E>,
    ) -> Result<Option<Ending<T, E>>> {
        let (snapshot, key) = (self.submission.capture().await?, self.terms.request_key());
        let record = snapshot.recall(key.as_ref()).boxed().await;
        let Some(record) = self.submission.survive(record).await? else {
            return Ok(None);
        };
        if let Some(record) = record {
            return Ok(self.replay(&record, &snapshot).await?.map(Ok));
        }
        let mut transaction = match Transaction::begin(snapshot, self.terms.clone()) {
            Ok(transaction) => transaction,
            Err(answer) => return self.submission.send((*answer)?).await.map(|_| None),
        };
        match body(&mut transaction).await {
            Ok(value) => Ok(self.commit(transaction, value).await?.map(Ok)),
            Err(error) => {
                let head = self.submission.stands(transaction.abandon()).await?;
                Ok(head.map(|_| Err(error)))
            }
        }
    }

    async fn commit(
        &mut self,
        transaction: Transaction,
        value: T,
    ) -> Result<Option<Transacted<T>>> {
        let memo = self
            .keyed
            .as_ref()
            .map(|keyed| (keyed.store)(keyed.digest, &value));
        let prepared = match memo.transpose() {
            Ok(memo) => transaction.finish(memo).boxed().await,
            Err(error) => Ok(Prepared::Answer(transaction.abandon(), Err(error))),
        };
        let receipt = self.submission.try_send(prepared).await?;
        Ok(receipt.map(|receipt| Transacted { value, receipt }))
    }

    async fn replay(&mut self, record: &Record, at: &Snapshot) -> Result<Option<Transacted<T>>> {
        let keyed = self.keyed.as_ref();
        let keyed = keyed.ok_or_else(|| Error::internal("a record was found for no key"))?;
        let receipt = self
            .submission
            .send(Prepared::repeat(record, at, keyed.digest))
            .await?;
        let with_value = |receipt| {
            Ok(Transacted {
                value: (keyed.restore)(record)?,
                receipt,
            })
        };
        receipt.map(with_value).transpose()
    }
}
