//! What a transaction's closure works with.

use std::collections::VecDeque;
use std::fmt;

use ferryline_protocol::{
    Claim, Error, IntoRows, IntoTarget, Mode, Operation, Result, Set, Sql, Terms, to_value,
    to_values,
};
use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::commit::preview;
use crate::sql::Query;
use crate::values::KeyList;
use crate::write::{Draft, Prepared, Step};
use crate::{Answer, Found, Memo, Snapshot};

/// One run of a transaction: reads of one snapshot, with its own writes laid over it.
///
/// A write only queues. It is applied before the next read, or when the closure returns, and that
/// is where a fault in it shows. After such a fault, the transaction cannot commit.
pub struct Transaction {
    draft: Draft,
    queued: VecDeque<Operation>,
    played: usize,
    /// Why the draft cannot be trusted: a write failed, or was cancelled, halfway.
    fault: Option<Error>,
}

// The futures are boxed because their types reach deep into Lance. A caller who spawned one would
// otherwise overflow the compiler's recursion limit.
impl Transaction {
    /// The row with this key, which for a key of several columns is a tuple or an array.
    pub async fn get<T: DeserializeOwned>(
        &mut self,
        type_name: &str,
        key: impl Serialize,
    ) -> Result<Option<T>> {
        let found = self.look_up(type_name, vec![to_value(&key)?]).boxed().await;
        Ok(self.draft.note(found)?.rows()?.pop().flatten())
    }

    /// The rows that have these keys.
    pub async fn find(&mut self, type_name: &str, keys: impl Serialize) -> Result<Found> {
        let found = self.look_up(type_name, to_values(&keys)?).boxed().await;
        self.draft.note(found)
    }

    /// Runs one read-only query. The transaction then depends on all of each type that it names.
    pub async fn sql(&mut self, query: impl Into<Sql>) -> Result<Answer> {
        let answer = self.query(query.into()).boxed().await;
        self.draft.note(answer)
    }

    /// Adds rows whose keys must be absent.
    pub fn insert<Form>(&mut self, type_name: &str, rows: impl IntoRows<Form>) -> Result<()> {
        self.queue(Operation::put(type_name.into(), Mode::Insert, rows))
    }

    /// Adds rows, each replacing the whole of any row with its key.
    pub fn upsert<Form>(&mut self, type_name: &str, rows: impl IntoRows<Form>) -> Result<()> {
        self.queue(Operation::put(type_name.into(), Mode::Upsert, rows))
    }

    /// Replaces all of a type's rows. A node that is left out is deleted, with its edges.
    pub fn overwrite<Form>(&mut self, type_name: &str, rows: impl IntoRows<Form>) -> Result<()> {
        self.queue(Operation::put(type_name.into(), Mode::Overwrite, rows))
    }

    /// Changes some columns of the rows that have these keys, or that meet an [`Sql`] condition.
    pub fn update(&mut self, type_name: &str, rows: impl IntoTarget, set: Set) -> Result<()> {
        self.queue(Operation::update(type_name.into(), rows, set))
    }

    /// Deletes the rows that have these keys, or that meet an [`Sql`] condition, and the edges of
    /// deleted nodes.
    pub fn delete(&mut self, type_name: &str, rows: impl IntoTarget) -> Result<()> {
        self.queue(Operation::delete(type_name.into(), rows))
    }

    fn queue(&mut self, operation: Result<Operation>) -> Result<()> {
        self.queued.push_back(operation?);
        Ok(())
    }

    async fn play_queued(&mut self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)?;
        while let Some(operation) = self.queued.pop_front() {
            self.played += 1;
            self.fault = Some(cancelled());
            self.fault = self.play(&operation).await.err();
            self.fault.clone().map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    async fn play(&mut self, operation: &Operation) -> Result<()> {
        let step = Step::new(operation, self.played, &self.draft.snapshot).await?;
        step.play(&mut self.draft).await
    }

    async fn look_up(&mut self, type_name: &str, keys: Vec<Value>) -> Result<Found> {
        self.play_queued().await?;
        let def = self.draft.snapshot.projection().tables().named(type_name)?;
        let keys = KeyList::from_json(def, &keys)?;
        let table = self.draft.open(def.id).await?;
        self.draft.get(table, &keys).await
    }

    async fn query(&mut self, sql: Sql) -> Result<Answer> {
        self.play_queued().await?;
        let (snapshot, mut drafts) = (&self.draft.snapshot, Vec::new());
        for table in self.draft.tables.iter().filter(|t| !t.change.is_empty()) {
            drafts.extend(preview(snapshot, &table.change).await?);
        }
        let query = Query::begin(snapshot, drafts).await?;
        let (types_read, answer) = (query.types_read(), query.run(&sql).await);
        // A query that fails, say by dividing by zero, has read its tables too.
        for name in types_read() {
            (self.draft.reads).add_table(snapshot.projection().tables().named(&name)?.id);
        }
        answer
    }
}

#[doc(hidden)]
impl Transaction {
    /// Gives the answer instead, if the snapshot does not meet the terms.
    pub fn begin(snapshot: Snapshot, terms: Terms) -> Result<Self, Box<Result<Prepared>>> {
        let draft = Draft::new(snapshot, terms);
        match draft.check_head() {
            Err(error) => Err(Box::new(draft.fail(error))),
            Ok(()) => Ok(Self {
                draft,
                queued: VecDeque::new(),
                played: 0,
                fault: None,
            }),
        }
    }

    /// Applies what is still queued, and checks the constraints.
    pub async fn finish(mut self, memo: Option<Memo>) -> Result<Prepared> {
        let checked = async {
            self.play_queued().await?;
            self.draft.check_constraints().await
        };
        match checked.await {
            Ok(()) => self.draft.into_prepared(memo),
            Err(error) => self.draft.fail(error),
        }
    }

    /// What the closure's own error rests on.
    pub fn abandon(self) -> Claim {
        self.draft.into_claim()
    }
}

fn cancelled() -> Error {
    Error::invalid("a read in the transaction was cancelled while it applied earlier writes")
        .with_hint("await every read to its end; nothing was committed")
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = self.draft.snapshot.projection().head();
        f.debug_tuple("Transaction").field(&head).finish()
    }
}
