//! Everything that the commands print. Stored text never reaches a terminal as a control sequence.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use comfy_table::{CellAlignment, Table, presets};
use ferryline::{Answer, Error, Progress, Receipt, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use super::context::Context;
use super::patch;
use super::style::{ERROR, PLACE, Painter};

const LONGEST_CELL: usize = 200;
/// How a time is shown. A REF or `--since` takes it as it is.
pub const TIME: &str = "%Y-%m-%d %H:%M:%SZ";

/// Controls, and the marks that reorder the text around them.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unprintable(c) {
            true => escaped.push_str(&spell(c)),
            false => escaped.push(c),
        }
    }
    escaped
}

pub fn printable(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string(value).map_err(Error::internal)?;
    // serde_json escapes only the ASCII controls.
    Ok(escape(&text, |c| format!("\\u{:04x}", u32::from(c))))
}

/// Prints `value` as JSON, or else what `for_people` makes of it.
pub fn print<T: Serialize>(
    context: &Context,
    value: &T,
    for_people: impl FnOnce(&T) -> Result<String>,
) -> Result<ExitCode> {
    let text = match context.json {
        true => to_json(value)?,
        false => for_people(value)?,
    };
    print_lines([text]).map(|_| ExitCode::SUCCESS)
}

pub fn print_answer(context: &Context, answer: &Answer) -> Result<ExitCode> {
    print(context, answer, |answer| {
        let header: Vec<_> = answer.schema().fields().iter().map(|f| f.name()).collect();
        Ok(table(&header, answer.rows()?.into_iter().map(cells)))
    })
}

/// Returns whether anyone still reads.
pub fn print_lines(lines: impl IntoIterator<Item = String>) -> Result<bool> {
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(fault) if fault.kind() != ErrorKind::BrokenPipe => {
            Err(Error::internal(format!("cannot print the result: {fault}"))
                .with_hint("the command itself succeeded"))
        }
        written => Ok(written.is_ok()),
    }
}

pub fn fail(error: &Error, as_json: bool) -> ExitCode {
    let as_json = as_json.then(|| to_json(&json!({ "error": error })).ok());
    let text = as_json.flatten().unwrap_or_else(|| {
        let painter = Painter::of(&std::io::stderr());
        let conflicts = patch::conflicts(painter, &error.conflicts()).into_iter();
        let mut text: String = conflicts.map(|line| line + "\n").collect();
        let message: Vec<_> = error.message().lines().map(printable).collect();
        text += &format!(
            "{} {}\n",
            painter.paint(ERROR, "error:"),
            message.join("\n  ")
        );
        if let Some(position) = error.position() {
            text += &format!("  at {}\n", printable(&position));
        }
        format!(
            "{text}{} {}",
            painter.paint(PLACE, "hint:"),
            printable(error.hint())
        )
    });
    // There is nowhere left to report a failure to report.
    writeln!(std::io::stderr(), "{text}").ok();
    ExitCode::from(error.code().exit_status())
}

pub fn describe_receipt(receipt: &Receipt) -> Result<String> {
    let counts = [
        (receipt.inserted, "inserted"),
        (receipt.updated, "updated"),
        (receipt.deleted, "deleted"),
        (receipt.duplicates, "duplicates"),
        (receipt.skipped, "skipped"),
        (receipt.rejected, "rejected"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let counts: Vec<_> = counts.map(|(n, what)| format!("{n} {what}")).collect();
    let effect = match counts.is_empty() {
        true => "nothing to do".to_owned(),
        false => counts.join(", "),
    };
    let replay = if receipt.replayed { " (replayed)" } else { "" };
    Ok(format!("{effect} at {}{replay}", receipt.commit))
}

/// Aligned columns, with numbers to the right.
pub fn table(header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<Value>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(header.iter().map(|name| printable(name.as_ref())));
    let mut numeric = vec![false; header.len()];
    for row in rows {
        (numeric.iter_mut().zip(&row)).for_each(|(numeric, cell)| *numeric |= cell.is_number());
        table.add_row(row.iter().map(cell));
    }
    for (column, numeric) in table.column_iter_mut().zip(numeric) {
        column.set_padding((0, 2));
        if numeric {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return "NULL".to_owned(),
        Value::String(text) => return printable(text),
        other => printable(&other.to_string()),
    };
    // Only arrays and objects get this long, and a vector would fill the screen.
    match text.char_indices().nth(LONGEST_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// The values of a row that is a JSON object, in column order.
pub fn cells(row: Value) -> Vec<Value> {
    match row {
        Value::Object(fields) => fields.into_iter().map(|(_, value)| value).collect(),
        other => vec![other],
    }
}

/// A bar on standard error, which stays hidden unless that is a terminal.
pub fn progress_bar(context: &Context, length: Option<u64>, template: &str) -> ProgressBar {
    let bar = match (context.json, length) {
        (true, _) => ProgressBar::hidden(),
        (false, Some(length)) => ProgressBar::new(length),
        (false, None) => ProgressBar::no_length(),
    };
    match ProgressStyle::with_template(template) {
        Ok(style) => bar.with_style(style),
        Err(_) => bar,
    }
}

/// A spinner for a pass over the store, and what to tell it. `verb` is what happens to objects.
pub fn pass_progress(context: &Context, verb: &'static str) -> impl Fn(Progress) + use<> {
    let bar = progress_bar(context, None, "{spinner} {elapsed} {msg}")
        .with_finish(ProgressFinish::AndClear);
    move |Progress {
              commits, objects, ..
          }| bar.set_message(format!("{commits} commits read, {objects} objects {verb}"))
}
