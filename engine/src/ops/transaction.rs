//! What a transaction's closure works with.

use std::fmt;

use ferryline_formats::values::KeyList;
use ferryline_protocol::{
    IntoRows, IntoTarget, Mode, Operation, Request, Set, Sql, Terms, Upsert, Write, to_value,
    to_values,
};
use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, PublicError, Result};
use crate::query::read::{Answer, Found};
use crate::query::sql::Query;
use crate::write::commit::preview;
use crate::write::prepare::{Draft, Step};

/// One run of a transaction. It reads one snapshot, and sees its own writes.
///
/// A write only queues. It is applied before the next read, or when the closure returns, and that
/// is where an error in it shows. After such an error, the transaction cannot commit.
pub struct Transaction {
    draft: Draft,
    queued: Vec<Operation>,
    applied: usize,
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
    ) -> Result<Option<T>, PublicError> {
        let found = self.look_up(type_name, vec![to_value(&key)?]).boxed().await;
        Ok(self.report(found)?.rows()?.pop().flatten())
    }

    /// The rows that have these keys.
    pub async fn find(
        &mut self,
        type_name: &str,
        keys: impl Serialize,
    ) -> Result<Found, PublicError> {
        let found = self.look_up(type_name, to_values(&keys)?).boxed().await;
        self.report(found)
    }

    /// Runs one read-only query. The transaction then depends on all of each type that it names.
    pub async fn sql(&mut self, query: impl Into<Sql>) -> Result<Answer, PublicError> {
        let answer = self.query(query.into()).boxed().await;
        self.report(answer)
    }

    /// Adds rows whose keys must be absent.
    pub fn insert<Form>(
        &mut self,
        type_name: &str,
        rows: impl IntoRows<Form>,
    ) -> Result<(), PublicError> {
        self.queue(Operation::put(type_name.into(), Mode::Insert, rows))
    }

    /// Adds rows, each replacing the whole of any row with its key.
    pub fn upsert<Form>(
        &mut self,
        type_name: &str,
        rows: impl IntoRows<Form>,
    ) -> Result<(), PublicError> {
        self.queue(Operation::put(type_name.into(), Mode::Upsert, rows))
    }

    /// An upsert that is partial or conditional, matches by other columns, or deletes what it lacks.
    pub fn upsert_with<Form>(
        &mut self,
        type_name: &str,
        rows: impl IntoRows<Form>,
        options: Upsert,
    ) -> Result<(), PublicError> {
        self.queue(Operation::upsert(type_name.into(), rows, options))
    }

    /// Replaces all of a type's rows. A node that is left out is deleted, with its edges.
    pub fn overwrite<Form>(
        &mut self,
        type_name: &str,
        rows: impl IntoRows<Form>,
    ) -> Result<(), PublicError> {
        self.queue(Operation::put(type_name.into(), Mode::Overwrite, rows))
    }

    /// Changes some columns of the rows that have these keys, or that meet an [`Sql`] condition.
    pub fn update(
        &mut self,
        type_name: &str,
        rows: impl IntoTarget,
        set: Set,
    ) -> Result<(), PublicError> {
        self.queue(Operation::update(type_name.into(), rows, set))
    }

    /// Deletes the rows that have these keys, or that meet an [`Sql`] condition, and the edges of
    /// deleted nodes.
    pub fn delete(&mut self, type_name: &str, rows: impl IntoTarget) -> Result<(), PublicError> {
        self.queue(Operation::delete(type_name.into(), rows))
    }

    /// Makes the operations of a write, and uses nothing else of it.
    pub fn write(&mut self, write: Write) -> Result<(), PublicError> {
        self.queued.extend(Request::try_from(write)?.operations);
        Ok(())
    }

    fn queue(&mut self, operation: Result<Operation, PublicError>) -> Result<(), PublicError> {
        self.queued.push(operation?);
        Ok(())
    }

    fn report<T>(&mut self, result: Result<T>) -> Result<T, PublicError> {
        let noted = result.inspect_err(|error| self.draft.note_failure(error));
        noted.map_err(Error::into_public)
    }

    async fn apply_queued(&mut self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)?;
        self.fault = Some(cancelled());
        let applied = self.apply_unchecked().await;
        self.fault = applied.clone().err();
        applied
    }

    async fn apply_unchecked(&mut self) -> Result<()> {
        let mut steps = Vec::with_capacity(self.queued.len());
        for operation in std::mem::take(&mut self.queued) {
            self.applied += 1;
            steps.push(Step::new(&operation, self.applied, &self.draft.snapshot).await?);
        }
        self.draft.apply(&steps).await
    }

    async fn finish(&mut self) -> Result<()> {
        self.apply_queued().await?;
        self.draft.check_constraints().await
    }

    async fn look_up(&mut self, type_name: &str, keys: Vec<Value>) -> Result<Found> {
        self.apply_queued().await?;
        let def = self.draft.snapshot.projection().tables().named(type_name)?;
        let keys = KeyList::from_json(def, &keys)?;
        let table = self.draft.open(def.id).await?;
        self.draft.get(table, &keys).await
    }

    async fn query(&mut self, sql: Sql) -> Result<Answer> {
        self.apply_queued().await?;
        let (snapshot, mut drafts) = (&self.draft.snapshot, Vec::new());
        for table in self.draft.tables.iter().filter(|t| !t.change.is_empty()) {
            drafts.extend(preview(snapshot, &table.change).await?);
        }
        let query = Query::begin(snapshot, drafts, Default::default()).await?;
        let (types_read, answer) = (query.types_read(), query.run(&sql).await);
        // A query that fails, say by dividing by zero, has read its tables too.
        for name in types_read() {
            (self.draft.reads).add_table(snapshot.projection().tables().named(&name)?.id);
        }
        answer
    }
}

/// Runs a transaction's closure on a draft. If the closure fails, the draft is not committed.
pub async fn prepare_transaction<T, E>(
    draft: &mut Draft,
    body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E>,
) -> Result<Result<T, E>> {
    let unused = Draft::new(draft.snapshot.clone(), Terms::default());
    let mut transaction = Transaction {
        draft: std::mem::replace(draft, unused),
        queued: Vec::new(),
        applied: 0,
        fault: None,
    };
    let returned = body(&mut transaction).await;
    let checked = match returned.is_ok() {
        true => transaction.finish().boxed().await,
        false => {
            transaction.draft.skip_commit();
            Ok(())
        }
    };
    *draft = transaction.draft;
    checked.map(|()| returned)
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
