//! The file formats, and their names.

use std::path::Path;

use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, Result};

/// How a file is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Comma-separated values under a header. A load also finds semicolons, tabs and bars.
    Csv,
    /// The same with tabs.
    Tsv,
    /// One JSON object on each line.
    Jsonl,
    /// A JSON array of objects.
    Json,
    /// Arrow IPC. An export is a stream; a load may also be an IPC file.
    Arrow,
    /// Parquet. A load of it takes a temporary copy, since the file is read from its end.
    Parquet,
}

impl Format {
    /// The format that a file's extension stands for, apart from a last `.gz`.
    pub fn of_file(name: impl AsRef<Path>) -> Option<Self> {
        let name = name.as_ref().file_name()?.to_string_lossy().to_lowercase();
        name.strip_suffix(".gz")
            .unwrap_or(&name)
            .rsplit_once('.')?
            .1
            .parse()
            .ok()
    }
}

impl std::str::FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "tsv" | "tab" => Ok(Self::Tsv),
            "jsonl" | "ndjson" => Ok(Self::Jsonl),
            "json" => Ok(Self::Json),
            "arrow" | "arrows" | "feather" | "ipc" => Ok(Self::Arrow),
            "parquet" => Ok(Self::Parquet),
            _ => Err(Error::invalid(format!("{} is not a format", quoted(name)))
                .with_hint("give the format as csv, tsv, jsonl, json, parquet or arrow")),
        }
    }
}
