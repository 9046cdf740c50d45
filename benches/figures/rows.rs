//! The rows that every system is given, and Ferryline's plain inserts of them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferryline::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use ferryline::arrow::datatypes::Int64Type;
use ferryline::arrow::ipc::writer::StreamWriter;
use ferryline::{Branch, Format, Load, MAIN, Schema, Store, Write};
use futures::future::{BoxFuture, FutureExt};
use serde::Serialize;

use crate::Outcome;
use crate::drive::{Tally, closed_loop};
use crate::site::Site;

pub const SCHEMA: &str = "node.Row.columns = { id = 'string', n = 'int64', note = 'string' }";
pub const WITH_A_UNIQUE_COLUMN: &str =
    "node.Row = { columns = { id = 'string', n = 'int64', note = 'string' }, unique = [['note']] }";
/// The numbers of the rows that a table is filled with are never those of timed writes.
pub const FILLED_FROM: u64 = 1 << 40;

#[derive(Serialize)]
pub struct Row {
    id: String,
    n: u64,
    note: String,
}

/// As long as a UUID, and in no order.
pub fn id(number: u64) -> String {
    format!(
        "{:032x}",
        u128::from(number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
    )
}

pub fn filled_id(position: u64) -> String {
    id(FILLED_FROM + position)
}

pub fn row(n: u64) -> Row {
    row_at(id(n), n)
}

pub fn row_at(id: String, n: u64) -> Row {
    Row {
        id,
        n,
        note: format!("reading {} of sensor {}", n / 1000, n % 1000),
    }
}

/// A row that a table was filled with, with another number.
pub fn renumbered(position: u64, n: u64) -> Row {
    Row {
        n,
        ..row(FILLED_FROM + position)
    }
}

pub fn batch(numbers: Range<u64>) -> RecordBatch {
    let rows: Vec<Row> = numbers.map(row).collect();
    let columns: [(_, ArrayRef); 3] = [
        (
            "id",
            Arc::new(StringArray::from_iter_values(
                rows.iter().map(|row| &row.id),
            )),
        ),
        (
            "n",
            Arc::new(Int64Array::from_iter_values(
                rows.iter().map(|row| row.n as i64),
            )),
        ),
        (
            "note",
            Arc::new(StringArray::from_iter_values(
                rows.iter().map(|row| &row.note),
            )),
        ),
    ];
    RecordBatch::try_from_iter(columns).expect("the columns are equally long")
}

pub fn filling(rows: u64) -> impl Iterator<Item = RecordBatch> + Send + 'static {
    let (end, step) = (FILLED_FROM + rows, 8192);
    (FILLED_FROM..end)
        .step_by(step)
        .map(move |start| batch(start..end.min(start + step as u64)))
}

/// Creates a store with that many rows, through a handle that is then closed.
pub async fn fill(site: &Site, rows: u64) -> Outcome {
    fill_as(site, SCHEMA, rows).await
}

pub async fn fill_as(site: &Site, schema: &str, rows: u64) -> Outcome {
    let store = site.direct().create(Schema::from_toml(schema)?).await?;
    store.branch(MAIN).load(load_of(rows)?).await?;
    Ok(store.close().await?)
}

/// The rows are made as they are read.
pub fn load_of(rows: u64) -> Outcome<Load> {
    let (reader, writer) = std::io::pipe()?;
    std::thread::spawn(move || write_stream(writer, rows));
    Ok(Load::reader("Row", reader).format(Format::Arrow))
}

pub fn write_stream(to: impl std::io::Write, rows: u64) -> Outcome {
    let mut writer = StreamWriter::try_new(std::io::BufWriter::new(to), &batch(0..0).schema())?;
    filling(rows).try_for_each(|batch| writer.write(&batch))?;
    Ok(writer.finish()?)
}

/// The numbers in a batch's column `n`.
pub fn numbers(batch: &RecordBatch) -> impl Iterator<Item = u64> {
    let column = batch.column_by_name("n").expect("every row has a number");
    column
        .as_primitive::<Int64Type>()
        .values()
        .iter()
        .map(|n| *n as u64)
}

/// The numbers of the timed writes that a fresh handle finds on a branch.
pub async fn stored(site: &Site, branch: &str) -> Outcome<Vec<u64>> {
    let snapshot = site.direct().open().await?.snapshot(branch).await?;
    let answer = snapshot
        .sql(format!("SELECT n FROM Row WHERE n < {FILLED_FROM}"))
        .await?;
    Ok(answer.batches().iter().flat_map(numbers).collect())
}

/// A driver's `write`, which sends what `make` makes of each number.
pub fn sending(
    branch: Branch,
    make: impl Fn(u64) -> Write + Send + Sync,
) -> impl Fn(usize, u64) -> BoxFuture<'static, Outcome> + Send + Sync {
    move |_, number| {
        let (branch, write) = (branch.clone(), make(number));
        async move { Ok(branch.write(write).await.map(drop)?) }.boxed()
    }
}

pub fn insert(number: u64) -> Write {
    Write::new().insert("Row", row(number))
}

/// Closes the store, and checks that no write failed and that each is stored.
pub async fn checked(site: &Site, store: Store, tally: Tally) -> Outcome<Tally> {
    store.close().await?;
    tally.require_no_failure()?;
    tally.check(stored(site, MAIN).await?)?;
    Ok(tally)
}

pub async fn inserts(
    site: &Site,
    store: Store,
    writers: usize,
    window: Duration,
) -> Outcome<Tally> {
    let tally = closed_loop(writers, window, sending(store.branch(MAIN), insert)).await?;
    checked(site, store, tally).await
}
