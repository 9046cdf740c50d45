//! The handle on one commit's state.

use std::fmt;

use arrow::array::RecordBatch;
use ferryline_engine::{
    self as engine, Answer, Export, ExportOptions, Found, GivenTables, IndexInfo, Scanner, Search,
    TableInfo, key_from_text,
};
use ferryline_protocol::{CommitId, Result, Schema, Sql, to_values};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use serde::Serialize;

use super::example::example;
use super::{Log, Store};

/// Every table at one commit. Later writes never show in it. It does not hold back a cleanup, after
/// which a read gives the right rows or `expired`.
#[derive(Clone)]
pub struct Snapshot {
    pub(super) state: engine::Snapshot,
    /// Keeps alive the threads that the connections to storage run on.
    store: Store,
    given: GivenTables,
}

impl Snapshot {
    pub(super) fn new(store: Store, state: engine::Snapshot) -> Self {
        Self {
            state,
            store,
            given: GivenTables::new(),
        }
    }

    /// The commit.
    pub fn commit(&self) -> CommitId {
        self.state.projection().head()
    }

    /// The commit as a small number, which rises along its branch, with gaps.
    pub fn version(&self) -> u64 {
        self.version_of(self.commit())
    }

    /// That of another commit of its branch. All that the branch was made from is version 1.
    pub fn version_of(&self, commit: CommitId) -> u64 {
        engine::version_of(&self.state, commit)
    }

    /// The branch as it was at an earlier [`version`](Self::version).
    pub async fn at_version(&self, version: u64) -> Result<Self> {
        let state = self
            .store
            .call(engine::at_version(&self.state, version))
            .await?;
        Ok(Self::new(self.store.clone(), state))
    }

    /// Lets its queries read these rows as a table, such as the answer of a search.
    pub fn with_table(mut self, name: impl Into<String>, rows: RecordBatch) -> Self {
        self.given.insert(name.into(), rows);
        self
    }

    /// The schema at that commit.
    pub fn schema(&self) -> &Schema {
        self.state.projection().tables().schema()
    }

    /// The rows that have these keys.
    ///
    /// `keys` is a sequence. A key of several columns is a tuple or an array, in key order.
    #[doc = example!()]
    /// let found = main.snapshot().await?.get("Person", ["bo", "nobody"]).await?;
    /// assert_eq!(found.rows()?, [Some(json!({"id": "bo", "age": null, "bio": null})), None]);
    #[doc = example!(end)]
    pub async fn get(&self, type_name: &str, keys: impl Serialize) -> Result<Found> {
        let keys = to_values(&keys)?;
        self.read(engine::get_rows(&self.state, type_name, &keys))
            .await
    }

    /// A key for [`get`](Self::get), from the text of each of its columns.
    pub fn parse_key(&self, type_name: &str, parts: &[&str]) -> Result<serde_json::Value> {
        key_from_text(
            &self.state.projection().tables().named(type_name)?.def,
            parts,
        )
    }

    /// Runs one read-only SQL query. Types and columns are spelled as in the schema.
    #[doc = example!()]
    /// let query = Sql::new("SELECT id FROM Person WHERE age >= $1").bind(18);
    /// let adults = main.snapshot().await?.sql(query).await?;
    /// assert_eq!(adults.rows::<Value>()?, [json!({"id": "ada"})]);
    #[doc = example!(end)]
    pub async fn sql(&self, query: impl Into<Sql>) -> Result<Answer> {
        let query = query.into();
        self.read(engine::run_sql(&self.state, &self.given, &query))
            .await
    }

    /// Runs one query, and streams its result as a file, of any size. Dropping the stream ends the
    /// query.
    #[doc = example!()]
    /// use futures::TryStreamExt;
    /// let snapshot = main.snapshot().await?;
    /// let mut file = snapshot.export_sql("SELECT max(age) AS age FROM Person", Format::Csv).await?;
    /// assert!(file.try_next().await?.is_some_and(|piece| piece.starts_with(b"age\n")));
    #[doc = example!(end)]
    pub async fn export_sql(
        &self,
        query: impl Into<Sql>,
        options: impl Into<ExportOptions>,
    ) -> Result<Export> {
        let query = query.into();
        let export = self
            .read(engine::export_sql(
                &self.state,
                &self.given,
                &query,
                options.into(),
            ))
            .await?;
        Ok(engine::export_holding(export, self.clone()))
    }

    /// The best rows for a vector or a text. It covers the rows that no index has yet.
    pub async fn search(&self, search: Search) -> Result<Answer> {
        self.read(engine::run_search(&self.state, &search)).await
    }

    /// Lance's own scanner of a type, which streams, and can only read. Its errors are Lance's,
    /// none of the limits on SQL apply, and in a cloud it works only while a handle on the store lives.
    #[doc = example!()]
    /// let mut scanner = main.snapshot().await?.scanner("Person").await?;
    /// scanner.filter("age > 17").expect("the column exists");
    /// assert_eq!(scanner.try_into_batch().await.expect("it is in memory").num_rows(), 1);
    #[doc = example!(end)]
    pub async fn scanner(&self, type_name: &str) -> Result<Scanner> {
        self.read(engine::open_scanner(&self.state, type_name))
            .await
    }

    /// The search indexes, with how far each lags.
    pub async fn indexes(&self) -> Result<Vec<IndexInfo>> {
        self.read(engine::describe_indexes(&self.state)).await
    }

    /// Every row of a type as a file that loads to the same rows, streamed in bounded memory.
    pub async fn export(
        &self,
        type_name: &str,
        options: impl Into<ExportOptions>,
    ) -> Result<Export> {
        let export = self
            .read(engine::export_table(&self.state, type_name, options.into()))
            .await?;
        Ok(engine::export_holding(export, self.clone()))
    }

    /// Each table's size, and the URI and version at which stock Lance opens it, for as long as the
    /// commit is retained. Rows that no checkpoint has reached yet are stored as Lance first, which
    /// makes no commit.
    pub async fn tables(&self) -> Result<Vec<TableInfo>> {
        self.read(engine::describe_tables(&self.state)).await
    }

    pub(super) fn read<'a, T: Send>(
        &'a self,
        reading: impl Future<Output = engine::Result<T>> + Send + 'a,
    ) -> BoxFuture<'a, Result<T>> {
        let explained = async move { self.state.explain(reading.await).await };
        explained.map_err(engine::Error::into_public).boxed()
    }

    /// The commits that led here, including those of the branches that this one came from.
    pub fn log(&self) -> Log {
        Log::new(self.clone())
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(&self.commit()).finish()
    }
}
