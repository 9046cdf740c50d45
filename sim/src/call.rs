//! Makes one operation's call to the public API.

use ferryline_actors::{Branch, Format, Index, Load, Revert, Search, Store, Transaction};
use ferryline_protocol::{
    Error, ErrorCode, Expect, IndexKind, MAIN, Match, Mode, OnConflict, Receipt, Result, Set, Sql,
    Upsert, Write,
};
use futures::FutureExt;

use crate::front::{self, Front};
use crate::history::{Effect, Told};
use crate::rows::{self, ACCOUNTS, OPENING_BALANCE, Payloads, Row, event_id};
use crate::workload::{Op, Place};

#[derive(Clone)]
pub struct Call {
    pub id: u64,
    pub place: Place,
    pub op: Op,
    pub author: Option<String>,
    /// Whether it has an idempotency key.
    pub keyed: bool,
    pub payloads: Payloads,
    /// What it goes through, if it has a form in HTTP.
    pub front: Option<Front>,
}

impl Call {
    pub async fn make(&self, store: &Store) -> Told {
        let branch = store.branch(String::from(self.place));
        let answer = match (
            self.front.and_then(|post| Some((post, self.as_request()?))),
            self.write(),
        ) {
            (Some((post, (path, body))), _) => {
                front::told(&post(store.clone(), path, body).await.unwrap_or_default().1)
            }
            (None, Some(write)) => branch
                .write(self.with_terms(write))
                .await
                .map(|receipt| done(receipt, Vec::new())),
            (None, None) => self.other(store, &branch).boxed().await,
        };
        answer.unwrap_or_else(|error| match (error.code(), self.op) {
            (ErrorCode::Constraint, _) | (ErrorCode::MergeConflict, Op::Revert { .. }) => {
                Told::Declined
            }
            (ErrorCode::InDoubt, _) => Told::InDoubt(Vec::from_iter(error.commit())),
            _ => Told::Failed(error),
        })
    }

    /// The SQL of a call that is a query. What it saw is the column `value`.
    pub fn query(&self) -> Option<String> {
        match self.op {
            Op::Audit => Some("SELECT value FROM Account ORDER BY id".to_owned()),
            Op::Find { document } => Some(format!(
                "SELECT id AS value FROM Chunk WHERE value = {document} ORDER BY 1"
            )),
            _ => None,
        }
    }

    pub fn row(&self, id: Option<i64>, value: Option<i64>) -> Row {
        Row {
            id,
            value,
            payload: self.payloads.of(self.id),
            ..Row::default()
        }
    }

    pub fn edge(&self, from: i64, to: i64) -> Row {
        Row {
            src: Some(from),
            dst: Some(to),
            ..self.row(None, None)
        }
    }

    fn write(&self) -> Option<Write> {
        let write = Write::new();
        Some(match self.op {
            Op::Insert { rows } => {
                let event = |nth| self.row(Some(event_id(self.id, nth)), None);
                write.insert("Event", Vec::from_iter((0..rows).map(event)))
            }
            Op::Put { key } => write.upsert("Item", self.row(Some(key), Some(self.id as i64))),
            Op::Bump { key } => write.update("Item", [key], Set::new().expr("value", "value + 1")),
            Op::Remove { key } => write.delete("Item", [key]),
            Op::AddNode { key, value } => write.insert("Node", self.row(Some(key), Some(value))),
            Op::DropNode { key } => write.delete("Node", [key]),
            Op::Link { from, to } => write.upsert("Edge", self.edge(from, to)),
            Op::OpenAccounts => {
                let account = |key| self.row(Some(key), Some(OPENING_BALANCE));
                write.insert("Account", Vec::from_iter((0..ACCOUNTS).map(account)))
            }
            _ => return self.ruled_write().or_else(|| self.chosen_write()),
        })
    }

    fn ruled_write(&self) -> Option<Write> {
        let (write, upsert) = (Write::new(), Upsert::new());
        Some(match self.op {
            Op::Raise { key, value } => write.upsert_with(
                "Item",
                self.row(Some(key), Some(value)),
                upsert.only_if("new.value > old.value"),
            ),
            Op::Touch { key } => {
                write.upsert_with("Item", self.row(Some(key), None), upsert.partial(true))
            }
            Op::Pay { from, to, amount } => [(from, -amount), (to, amount)].into_iter().fold(
                write,
                |write, (account, amount)| {
                    write.update(
                        "Account",
                        Expect::rows(1, [account]),
                        Set::new().expr("value", format!("value + {amount}")),
                    )
                },
            ),
            Op::PutNode { key, value } => write.upsert("Node", self.row(Some(key), Some(value))),
            Op::Pin { from, to } => write.upsert("Pin", self.edge(from, to)),
            Op::Unpin { from } => write.delete("Pin", Sql::new(format!("src = {from}"))),
            _ => return None,
        })
    }

    fn chosen_write(&self) -> Option<Write> {
        let (write, of) = (Write::new(), |document| {
            Sql::new(format!("value = {document}"))
        });
        let chunk = |key, document| self.row(Some(key), Some(document));
        Some(match self.op {
            Op::File { key, document } => write.upsert("Chunk", chunk(key, document)),
            Op::Refile { key, document } => {
                write.update("Chunk", [key], Set::new().value("value", document))
            }
            Op::Replace { key, document } if key % 2 == 0 => write.upsert_with(
                "Chunk",
                chunk(key, document),
                Upsert::new().delete_missing(of(document)),
            ),
            Op::Replace { key, document } => write
                .delete(
                    "Chunk",
                    Sql::new(format!("value = {document} AND id <> {key}")),
                )
                .upsert("Chunk", chunk(key, document)),
            Op::Join { from, to } => write.update("Chunk", of(from), Set::new().value("value", to)),
            Op::Note { document } => write.insert("Note", chunk(self.id as i64, document)),
            Op::Erase { document } => write.delete("Note", of(document)),
            _ => return None,
        })
    }

    /// The log lists messages in admission order. An insert needs none: its rows tell on it.
    fn with_terms(&self, mut write: Write) -> Write {
        if !matches!(self.op, Op::Insert { .. }) {
            write = write.message(self.id.to_string());
        }
        if self.keyed {
            write = write.idempotency_key(self.id.to_string());
        }
        self.author.iter().fold(write, Write::author)
    }

    async fn other(&self, store: &Store, branch: &Branch) -> Result<Told> {
        let (message, at) = (self.id.to_string(), |commit| {
            Told::Done(commit, Effect::default())
        });
        Ok(match self.op {
            Op::Audit | Op::Find { .. } | Op::Match { .. } | Op::Trace { .. } => {
                self.read(branch).await?
            }
            Op::Load { key, rows } => {
                self.load(
                    branch,
                    "Item",
                    Mode::Upsert,
                    key..key + i64::from(rows),
                    self.id as i64,
                )
                .await?
            }
            Op::Reload { key, document } => {
                self.load(branch, "Chunk", Mode::Overwrite, key..key + 1, document)
                    .await?
            }
            Op::CreateIndex { .. } | Op::DropIndex { .. } => self.change_an_index(branch).await?,
            Op::Revert {
                commit,
                only,
                on_conflict,
            } => {
                let revert = only
                    .map(rows::author)
                    .into_iter()
                    .fold(branch.revert(commit).all(), Revert::only_author);
                let revert = self
                    .keyed
                    .then(|| message.clone())
                    .into_iter()
                    .fold(revert, Revert::idempotency_key);
                let reverted = self
                    .author
                    .iter()
                    .fold(revert, Revert::author)
                    .on_conflict(on_conflict)
                    .message(message)
                    .await?;
                Told::Done(
                    reverted.commit,
                    Effect {
                        counts: [0, reverted.rows, 0],
                        saw: Vec::new(),
                    },
                )
            }
            Op::Restore { commit } => at(branch.restore(commit).message(message).await?),
            Op::Consume => consume(branch).await?,
            Op::Fork => at(store.create_branch(branch.name(), MAIN).await?.head),
            Op::DeleteBranch => at(branch.delete().await?),
            Op::Merge => {
                let merge = store
                    .branch(MAIN)
                    .merge(branch.name())
                    .on_conflict(OnConflict::Source);
                let merged = merge.message(message).await?;
                Told::Merged(merged.commit, merged.source_head)
            }
            Op::Cleanup { keep } => store.cleanup().keep(keep).await.map(|_| Told::Tidied)?,
            Op::HandOut => {
                let snapshot = branch.snapshot().await?;
                let tables = snapshot.tables().await?;
                Told::HandedOut(
                    tables
                        .first()
                        .map_or(snapshot.commit(), |table| table.commit),
                    tables,
                )
            }
            Op::Optimize => branch.optimize().await.map(|_| Told::Tidied)?,
            Op::Reshape => at(branch
                .alter_schema(|schema| rows::reshaped(&schema))
                .allow_drop(true)
                .message(message)
                .await?
                .commit),
            _ => self.transact(branch).await?,
        })
    }

    async fn read(&self, branch: &Branch) -> Result<Told> {
        let snapshot = branch.snapshot().await?;
        let saw = match self.op {
            Op::Trace { key } => {
                let history = snapshot.history("Item", key).await?;
                let commits = history.changes.iter().map(|change| change.commit).collect();
                return Ok(Told::Traced(
                    snapshot.commit(),
                    commits,
                    !history.more && !history.expired,
                ));
            }
            Op::Match { writer } => {
                let search = Search::text("Chunk", "payload", format!("{writer:08x}"))
                    .matching(Match::Prefix)
                    .k(1000);
                let mut ids = Vec::from_iter(
                    snapshot
                        .search(search)
                        .await?
                        .rows::<Row>()?
                        .iter()
                        .filter_map(|row| row.id),
                );
                ids.sort_unstable();
                ids
            }
            _ => snapshot
                .sql(self.query().unwrap_or_default().as_str())
                .await?
                .rows::<Row>()?
                .iter()
                .filter_map(|row| row.value)
                .collect(),
        };
        Ok(Told::Done(
            snapshot.commit(),
            Effect {
                saw,
                ..Effect::default()
            },
        ))
    }

    async fn load(
        &self,
        branch: &Branch,
        type_name: &str,
        mode: Mode,
        keys: std::ops::Range<i64>,
        value: i64,
    ) -> Result<Told> {
        let lines = keys.map(|key| format!("{key},{value},{}\n", self.payloads.of(self.id)));
        let file = std::io::Cursor::new(format!("id,value,payload\n{}", String::from_iter(lines)));
        let load = Load::reader(type_name, file)
            .format(Format::Csv)
            .mode(mode)
            .fill_missing(true)
            .message(self.id.to_string());
        let load = self
            .keyed
            .then(|| self.id.to_string())
            .into_iter()
            .fold(load, Load::idempotency_key);
        Ok(done(
            branch
                .load(self.author.iter().fold(load, Load::author))
                .await?
                .receipt,
            Vec::new(),
        ))
    }

    async fn change_an_index(&self, branch: &Branch) -> Result<Told> {
        let (column, kind) = match self.op {
            Op::CreateIndex { of_text: true } | Op::DropIndex { of_text: true } => {
                ("payload", IndexKind::Fts)
            }
            _ => ("value", IndexKind::Btree),
        };
        let changed = match self.op {
            Op::CreateIndex { .. } => branch.create_index(Index::new("Chunk", column, kind)).await,
            _ => branch.drop_index("Chunk", column, Some(kind)).await,
        };
        match changed {
            Err(error)
                if matches!(error.code(), ErrorCode::AlreadyExists | ErrorCode::NotFound) =>
            {
                Ok(Told::Tidied)
            }
            changed => changed.map(|_| Told::Tidied),
        }
    }

    async fn transact(&self, branch: &Branch) -> Result<Told> {
        let mut builder = branch.transaction().message(self.id.to_string());
        if self.keyed {
            builder = builder.idempotency_key(self.id.to_string(), self.op);
        }
        if let Some(author) = &self.author {
            builder = builder.author(author);
        }
        let op = self.op;
        match builder
            .run(async move |transaction| move_money(transaction, op).await)
            .await
        {
            Ok(transacted) => Ok(done(transacted.receipt, transacted.value)),
            Err(Abort::TooPoor) => Ok(Told::Declined),
            Err(Abort::Error(error)) => Err(error),
        }
    }
}

async fn consume(branch: &Branch) -> Result<Told> {
    let page = branch.changes().consumer("reader").await?;
    let whole = page
        .commits
        .iter()
        .filter(|commit| commit.complete)
        .map(|commit| commit.id)
        .collect();
    match branch.commit_consumer("reader", page.next).await {
        Err(error) if error.code() == ErrorCode::Expired => Err(error),
        stored => Ok(Told::Consumed(whole, stored.is_ok())),
    }
}

fn done(receipt: Receipt, saw: Vec<i64>) -> Told {
    let counts = [receipt.inserted, receipt.updated, receipt.deleted];
    Told::Done(receipt.commit, Effect { counts, saw })
}

enum Abort {
    TooPoor,
    Error(Error),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Returns the two balances that it read.
async fn move_money(transaction: &mut Transaction, op: Op) -> Result<Vec<i64>, Abort> {
    let (from, to, amount) = match op {
        Op::Transfer { from, to, amount } => (from, to, amount),
        Op::Levy { to } => {
            let query = format!(
                "SELECT id, value FROM Account WHERE id <> {to} ORDER BY value DESC, id LIMIT 1"
            );
            let richest: Row = transaction
                .sql(&query)
                .await?
                .rows()?
                .pop()
                .unwrap_or_default();
            (richest.id.unwrap_or(0), to, richest.value.unwrap_or(0) / 2)
        }
        _ => return Err(Error::internal("not a transaction").into()),
    };
    let found = transaction
        .find("Account", [from, to])
        .await?
        .rows::<Row>()?;
    let saw = Vec::from_iter(
        found
            .into_iter()
            .map(|row| row.and_then(|row| row.value).unwrap_or(0)),
    );
    if saw[0] < amount {
        return Err(Abort::TooPoor);
    }
    for (account, balance) in [(from, saw[0] - amount), (to, saw[1] + amount)] {
        transaction.update("Account", [account], Set::new().value("value", balance))?;
    }
    Ok(saw)
}
