//! CSV: the header is matched to the type's columns by name.

mod records;

use std::io::BufRead;

use ferryline_protocol::{ColumnType, Error, Result, TypeDef};
use serde_json::Value;

use super::parse::Rows;
use crate::values::Cell;
use records::{Record, Records};

pub fn parse(input: &mut impl BufRead, rows: &mut Rows<'_>) -> Result<()> {
    let (job, options) = (rows.job, &rows.job.options);
    let def = &job.layout.def.def;
    let mut records = Records::new(input, options);
    let Some(first) = records.next()? else {
        let error = Error::invalid("the file is empty");
        return Err(options.at_line(1, error.with_hint("start it with a line of column names")));
    };
    let header = match_header(first, def).map_err(|error| options.at_line(first.line, error))?;
    options.require_columns(def, |position| header.contains(&position))?;
    let null = options.null.as_deref().unwrap_or("");
    let is_required = |position: &usize| !def.columns()[*position].nullable;
    // With another spelling of null, empty cells are empty strings.
    let may_be_all_empty = !null.is_empty() || !header.iter().any(is_required);
    while let Some(record) = records.next()? {
        let is_row =
            record.fields().len() == header.len() && (may_be_all_empty || header.len() == 1);
        if record.is_blank() && !is_row {
            continue;
        }
        rows.add(
            record.line,
            |builder| builder.push_cells(&cells(record, &header, def, null)?),
            || original(record, &header, def),
        )?;
    }
    Ok(())
}

/// For each field of the header, the position of its column.
fn match_header(header: &Record, def: &TypeDef) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for field in header.fields() {
        let name = String::from_utf8_lossy(field.bytes);
        let folded = name.trim().to_lowercase();
        let mut columns = def.columns().iter();
        let position = match columns.position(|column| column.name.to_lowercase() == folded) {
            Some(position) => position,
            None => def
                .position(&name)
                .map_err(|e| explain_delimiter(e, &name))?,
        };
        if positions.contains(&position) {
            let name = &def.columns()[position].name;
            return Err(Error::invalid(format!("the header names {name} twice")));
        }
        positions.push(position);
    }
    Ok(positions)
}

fn explain_delimiter(error: Error, name: &str) -> Error {
    match name.contains([';', '\t', '|']) {
        true => error.with_hint("separate the cells with commas"),
        false => error,
    }
}

fn cells<'a>(
    record: &'a Record,
    header: &[usize],
    def: &TypeDef,
    null: &str,
) -> Result<Vec<Cell<'a>>> {
    let (found, wanted) = (record.fields().len(), header.len());
    if found != wanted {
        let message = format!("the row has {found} cells and the header {wanted}");
        return Err(Error::invalid(message).with_hint("put quotes around a cell that has a comma"));
    }
    let mut cells = vec![Cell::Absent; def.columns().len()];
    for (field, position) in record.fields().zip(header) {
        // Quotes and spaces are part of the value only where the value can be any text.
        let is_text = matches!(
            def.columns()[*position].kind,
            ColumnType::String | ColumnType::Binary
        );
        cells[*position] = match std::str::from_utf8(field.bytes) {
            Ok(text) if !field.quoted && text == null => Cell::Null,
            Ok(text) if !is_text && text.trim_ascii() == null => Cell::Null,
            Ok(text) => Cell::Text(text),
            Err(_) => {
                return Err(Error::invalid("a cell is not UTF-8")
                    .with_hint("save the file as UTF-8")
                    .with("column", &*def.columns()[*position].name));
            }
        };
    }
    Ok(cells)
}

fn original(record: &Record, header: &[usize], def: &TypeDef) -> Value {
    let texts = (record.fields()).map(|field| Value::from(String::from_utf8_lossy(field.bytes)));
    let names = header.iter().map(|at| def.columns()[*at].name.clone());
    match record.fields().len() == header.len() {
        true => Value::Object(names.zip(texts).collect()),
        false => texts.collect(),
    }
}
