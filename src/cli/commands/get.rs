use std::process::ExitCode;

use ferryline::{Error, Found, Result, Snapshot};
use serde_json::Value;

use crate::cli::context::{At, Context};
use crate::cli::output::{cells, print, printable, table};

/// Show rows by key
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  ferryline get Person ada bo
  ferryline get Knows '["ada", "bo"]'"#)]
pub struct Get {
    /// The node or edge type
    #[arg(value_name = "TYPE")]
    type_name: String,
    /// A key of several columns is a JSON array, or one argument for each column
    #[arg(value_name = "KEY", required = true, allow_negative_numbers = true)]
    keys: Vec<String>,
    #[command(flatten)]
    at: At,
}

impl Get {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let snapshot = context.snapshot(&self.at).await?;
        let keys = parse_keys(&snapshot, &self.type_name, &self.keys)?;
        let found = snapshot.get(&self.type_name, &keys).await?;
        print(context, &found, |found| describe(found, &keys))
    }
}

pub fn parse_keys(
    snapshot: &Snapshot,
    type_name: &str,
    arguments: &[String],
) -> Result<Vec<Value>> {
    let def = snapshot.schema().get(type_name);
    let width = def.map_or(1, |def| def.key().len().max(1));
    let texts: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if width > 1 && texts.iter().all(|text| text.starts_with('[')) {
        let malformed = |fault| Error::invalid(format!("a key is not a JSON array: {fault}"));
        let keys = texts
            .into_iter()
            .map(ferryline_protocol::digits::parse_json);
        return keys.collect::<serde_json::Result<_>>().map_err(malformed);
    }
    let keys = texts.chunks(width);
    (keys.map(|parts| snapshot.parse_key(type_name, parts))).collect()
}

fn describe(found: &Found, keys: &[Value]) -> Result<String> {
    let fields = found.batch().schema_ref().fields();
    let header: Vec<&String> = fields.iter().map(|field| field.name()).collect();
    let rows = found.rows::<Value>()?;
    let absent = keys.iter().zip(&rows).filter(|(_, row)| row.is_none());
    let absent: String = absent
        .map(|(key, _)| format!("\nno row has the key {}", printable(&key.to_string())))
        .collect();
    Ok(table(&header, rows.into_iter().flatten().map(cells)) + &absent)
}
