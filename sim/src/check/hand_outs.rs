//! Reads what was handed out with stock Lance, and compares it with the replay.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error;
use std::sync::Arc;

use arrow::json::ArrayWriter;
use ferryline_actors::TableInfo;
use ferryline_protocol::{CommitId, ErrorCode, Result};
use lance::dataset::builder::DatasetBuilder;
use lance_table::io::commit::ConditionalPutCommitHandler;

use super::Verdict;
use super::model::{Cell, Key};
use super::observe::entry;
use super::replay::Replay;
use crate::cluster::{Cluster, Inspector};
use crate::faults::Mishap;
use crate::history::{Record, Told};
use crate::rows::{Row, Table};

type Rows = std::result::Result<Vec<(Key, Cell)>, String>;

pub struct Check<'a> {
    pub cluster: &'a Cluster,
    pub replay: &'a Replay,
    pub store: &'a Inspector,
    /// It has what cleanups removed too.
    pub archive: &'a Inspector,
}

impl Check<'_> {
    pub async fn run(&self, records: &[Record], verdict: &mut Verdict) -> Result<()> {
        let handed_out = Vec::from_iter(records.iter().filter_map(|record| match &record.told {
            Told::HandedOut(commit, tables) => Some((*commit, &tables[..])),
            _ => None,
        }));
        if handed_out.is_empty() {
            return Ok(());
        }
        require_rising_numbers(&handed_out, verdict);
        // It removes whatever no retained commit is known to need.
        self.store.handle.cleanup().await?;
        let mut read = HashMap::new();
        for (commit, tables) in handed_out {
            let must_be_there = self.must_be_there(commit).await?;
            let from = if must_be_there {
                self.store
            } else {
                self.archive
            };
            for info in tables {
                let Some(table) = Table::ALL
                    .into_iter()
                    .find(|table| table.name() == info.name)
                else {
                    continue;
                };
                let key = (info.id, info.version, must_be_there);
                if let Entry::Vacant(unread) = read.entry(key) {
                    let rows = self.read(from, table, info).await;
                    unread.insert(rows.map_err(|fault| fault.to_string()));
                }
                self.compare(commit, table, &read[&key], verdict);
            }
        }
        Ok(())
    }

    /// A coordinator whose credentials are refused cannot note what it hands out.
    async fn must_be_there(&self, commit: CommitId) -> Result<bool> {
        let mut mishaps = self.cluster.world.plan.mishaps.iter();
        match self.store.handle.find_commit(commit).await {
            Err(error) if error.code() == ErrorCode::Expired => Ok(false),
            found => found.map(|_| mishaps.all(|(mishap, _)| *mishap != Mishap::Refused)),
        }
    }

    fn compare(&self, commit: CommitId, table: Table, read: &Rows, verdict: &mut Verdict) {
        let (state, name) = (
            self.replay.states.get(&commit).cloned().unwrap_or_default(),
            table.name(),
        );
        match read {
            Ok(rows) if state.rows(table).eq(rows.iter().copied()) => {}
            Ok(_) => verdict.add(format!(
                "stock Lance reads other rows of {name} than {commit} has"
            )),
            Err(fault) => verdict.add(format!(
                "stock Lance cannot read {name} at {commit}: {fault}"
            )),
        }
    }

    #[allow(
        deprecated,
        reason = "it is Lance's only way to be given an object store"
    )]
    async fn read(
        &self,
        from: &Inspector,
        table: Table,
        info: &TableInfo,
    ) -> Result<Vec<(Key, Cell)>, Box<dyn Error + Send + Sync>> {
        let uri = format!("memory:///tables/{}", info.id);
        let builder = DatasetBuilder::from_uri(&uri).with_version(info.version);
        let builder = builder.with_object_store(
            from.objects.clone(),
            uri.parse()?,
            Arc::new(ConditionalPutCommitHandler),
        );
        let mut json = ArrayWriter::new(Vec::new());
        json.write(&builder.load().await?.scan().try_into_batch().await?)?;
        json.finish()?;
        let (rows, payloads): (Vec<Row>, _) = (
            serde_json::from_slice(&json.into_inner())?,
            self.cluster.world.options.payloads(),
        );
        let mut rows = Vec::from_iter(rows.iter().map(|row| entry(table, row, payloads)));
        rows.sort_by_key(|(key, _)| *key);
        Ok(rows)
    }
}

/// One commit may be handed out under several numbers, as maintenance follows it.
fn require_rising_numbers(handed_out: &[(CommitId, &[TableInfo])], verdict: &mut Verdict) {
    let tables = handed_out
        .iter()
        .flat_map(|(commit, tables)| tables.iter().map(move |table| (commit, table)));
    let mut numbers =
        Vec::from_iter(tables.map(|(commit, table)| (table.id, commit.version(), table.version)));
    numbers.sort_unstable();
    for pair in numbers
        .windows(2)
        .filter(|pair| pair[0].0 == pair[1].0 && pair[0].2 > pair[1].2)
    {
        verdict.add(format!(
            "the number of table {} falls at version {}",
            pair[1].0, pair[1].1
        ));
    }
}
