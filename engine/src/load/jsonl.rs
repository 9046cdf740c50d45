//! JSON Lines.

use std::io::{BufRead, Read};

use ferryline_protocol::{Error, Result};
use serde_json::Value;

use super::parse::{Rows, line_too_long};
use crate::values::MAX_ROW_BYTES;

pub fn parse(input: &mut impl BufRead, rows: &mut Rows<'_>) -> Result<()> {
    let job = rows.job;
    let columns = job.layout.def.def.columns();
    let mut seen: Option<Vec<bool>> = None;
    let mut text = Vec::new();
    for line in 1.. {
        text.clear();
        let mut limited = input.take(MAX_ROW_BYTES as u64 + 1);
        match limited.read_until(b'\n', &mut text) {
            Ok(0) => break,
            Ok(1..=MAX_ROW_BYTES) => {}
            Ok(_) => return Err(job.options.at_line(line, line_too_long())),
            Err(fault) => return Err(job.options.unreadable(&fault)),
        }
        let text = text.trim_ascii();
        if text.is_empty() {
            continue;
        }
        match serde_json::from_slice::<Value>(text) {
            Ok(row) => {
                let seen = seen.get_or_insert_with(|| vec![false; columns.len()]);
                for (seen, column) in seen.iter_mut().zip(columns) {
                    *seen = *seen || row.get(&column.name).is_some();
                }
                rows.add(line, |builder| builder.push_json(&row), || row.clone())?;
            }
            Err(fault) => {
                let original = || String::from_utf8_lossy(text).into();
                rows.add(line, |_| Err(malformed(&fault)), original)?;
            }
        }
    }
    seen.map_or(Ok(()), |seen| {
        (job.options).require_columns(&job.layout.def.def, |position| seen[position])
    })
}

fn malformed(fault: &serde_json::Error) -> Error {
    let fault = fault
        .to_string()
        .replace(" at line 1 column ", " at character ");
    Error::invalid(format!("the line is not JSON: {fault}"))
        .with_hint("write one whole JSON object on each line")
}
