//! Writes. An operation is the JSON of a request's, but that its rows may come beside it as Arrow.

use ferryline::arrow::array::RecordBatch;
use ferryline::arrow::ffi_stream::ArrowArrayStreamReader;
use ferryline::{Result, Upsert, Write};
use pyo3::prelude::*;

use crate::arguments::{Arguments, with};
use crate::boundary::{stream_of, unread, without_gil};

pub type Operation<'py> = (String, Option<Bound<'py, pyo3::types::PyCapsule>>);

pub fn write(py: Python<'_>, operations: Vec<Operation<'_>>, terms: &str) -> Result<Write> {
    let opened = operations
        .into_iter()
        .map(|(text, rows)| Ok((text, rows.as_ref().map(stream_of).transpose()?)));
    let operations = opened.collect::<Result<Vec<_>>>()?;
    let is_small = operations
        .iter()
        .all(|(text, rows)| rows.is_none() && text.len() < RELEASE_FROM_BYTES);
    let build = || {
        let arguments = Arguments::parse(terms)?;
        let write = match arguments.get::<Option<serde_json::Value>>("read")? {
            Some(read) => {
                Write::from_json(&serde_json::json!({"ops": [], "read": read}).to_string())?
            }
            None => Write::new(),
        };
        let write = with!(write, arguments, author: String, message: String, idempotency_key: String, expected_head: ferryline::CommitId);
        operations.into_iter().try_fold(write, |write, operation| {
            Ok(write.then(operation_of(operation)?))
        })
    };
    if is_small {
        build()
    } else {
        without_gil(py, build)
    }
}

/// Getting the GIL back takes longer than parsing less.
const RELEASE_FROM_BYTES: usize = 64 << 10;

fn operation_of((text, rows): (String, Option<ArrowArrayStreamReader>)) -> Result<Write> {
    let Some(rows) = rows else {
        return Write::from_json(&format!(r#"{{"ops": [{text}]}}"#));
    };
    let (arguments, rows) = (
        Arguments::parse(&text)?,
        rows.collect::<Result<Vec<RecordBatch>, _>>()
            .map_err(unread)?,
    );
    let name = arguments.text("type")?;
    Ok(match &*arguments.text("op")? {
        "insert" => Write::new().insert(name, rows),
        "overwrite" => Write::new().overwrite(name, rows),
        _ => Write::new().upsert_with(name, rows, upsert(&arguments)?),
    })
}

pub fn upsert(arguments: &Arguments) -> Result<Upsert> {
    let upsert =
        with!(Upsert::new(), arguments, partial: bool, only_existing: bool, on: Vec<String>);
    let upsert = arguments
        .sql("if")?
        .into_iter()
        .fold(upsert, Upsert::only_if);
    Ok(arguments
        .sql("delete_missing")?
        .into_iter()
        .fold(upsert, Upsert::delete_missing))
}
