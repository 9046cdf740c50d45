//! A small service that embeds Ferryline: it sends each row of a CSV file as a write of its own,
//! from many tasks at once, as request handlers would.
//!
//! ```text
//! ferryline init --store graph --schema examples/people/schema.toml
//! cargo run --example ingest -- graph Person examples/people/people.csv
//! ```

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use clap::Parser;
use ferryline::{Branch, Column, ColumnType, ErrorCode, Store, TypeDef, Write};
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

type Failure = Box<dyn Error + Send + Sync>;

/// Sends a CSV file's rows as concurrent one-row writes
#[derive(Parser)]
struct Options {
    /// An existing store: a folder, or s3://bucket/prefix
    store: String,
    /// The type to insert into
    type_name: String,
    /// A CSV file whose header names the columns
    file: std::path::PathBuf,
    /// Concurrent writers
    #[arg(long, default_value_t = 64)]
    writers: usize,
    /// The cell that means null
    #[arg(long, default_value = "")]
    null: String,
}

/// The file's rows, handed to whichever writer is free.
struct Feed {
    records: csv::StringRecordsIntoIter<std::fs::File>,
    columns: Vec<Column>,
    null: String,
}

impl Feed {
    fn open(options: &Options, def: &TypeDef) -> Result<Self, Failure> {
        let mut reader = csv::Reader::from_path(&options.file)?;
        let column = |name| Ok(def.columns()[def.position(name)?].clone());
        let columns: ferryline::Result<_> = reader.headers()?.iter().map(column).collect();
        Ok(Self {
            columns: columns?,
            records: reader.into_records(),
            null: options.null.clone(),
        })
    }

    fn next_row(&mut self) -> Result<Option<Map<String, Value>>, Failure> {
        let Some(record) = self.records.next().transpose()? else {
            return Ok(None);
        };
        let cells = self.columns.iter().zip(&record);
        let cells = cells.map(|(column, text)| (column.name.clone(), self.value(column, text)));
        Ok(Some(cells.collect()))
    }

    /// Text that does not parse stays text, and Ferryline says what is wrong with it.
    fn value(&self, column: &Column, text: &str) -> Value {
        use ColumnType::{Binary, Date, String, Timestamp};
        match column.kind {
            _ if text == self.null => Value::Null,
            String | Date | Timestamp | Binary => text.into(),
            _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        }
    }
}

/// Writes rows until the feed is empty. Returns how many were inserted and how many refused.
async fn writer(
    branch: Branch,
    type_name: String,
    feed: Arc<Mutex<Feed>>,
) -> Result<(u64, u64), Failure> {
    let (mut inserted, mut refused) = (0, 0);
    loop {
        let Some(row) = feed.lock().await.next_row()? else {
            return Ok((inserted, refused));
        };
        match branch.write(Write::new().insert(&type_name, row)).await {
            Ok(receipt) => inserted += receipt.inserted,
            // A bad row fails alone: the writes that it would have shared a commit with go on.
            Err(error) if matches!(error.code(), ErrorCode::Invalid | ErrorCode::Constraint) => {
                eprintln!("refused: {}", error.message());
                refused += 1;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

async fn ingest(options: Options) -> Result<(), Failure> {
    let store = Store::open(&options.store).await?;
    let main = store.branch("main");
    let snapshot = main.snapshot().await?;
    let def = snapshot.schema().get(&options.type_name);
    let feed = Feed::open(&options, def.ok_or("the store has no such type")?)?;
    let feed = Arc::new(Mutex::new(feed));

    let started = Instant::now();
    let mut writers = JoinSet::new();
    for _ in 0..options.writers.max(1) {
        writers.spawn(writer(
            main.clone(),
            options.type_name.clone(),
            feed.clone(),
        ));
    }
    let (mut inserted, mut refused) = (0, 0);
    for counts in writers.join_all().await {
        let counts = counts?;
        (inserted, refused) = (inserted + counts.0, refused + counts.1);
    }
    let seconds = started.elapsed().as_secs_f64();
    println!("{inserted} inserted, {refused} refused in {seconds:.1} s");
    Ok(store.close().await?)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let Err(failure) = ingest(Options::parse()).await else {
        return std::process::ExitCode::SUCCESS;
    };
    eprintln!("error: {failure}");
    std::process::ExitCode::FAILURE
}
