//! Rows as the bytes of a file, in each format that an export can have.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use ferryline_protocol::{Error, Result};
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

use crate::json_text::write_rows;
use crate::present::{presented, presented_schema};
use crate::values::{EXTENSION, UUID, cell_to_json, holds_json};
use crate::{Format, formulas};

/// A row group is held in memory until it is whole.
const ROW_GROUP_BYTES: usize = 32 << 20;

/// How to write an export. A [`Format`] converts into its defaults.
#[derive(Debug, Clone)]
#[must_use]
pub struct ExportOptions {
    format: Format,
    gzip: bool,
    spreadsheet_safe: Option<bool>,
    schema: Option<SchemaRef>,
}

impl From<Format> for ExportOptions {
    fn from(format: Format) -> Self {
        Self {
            format,
            gzip: false,
            spreadsheet_safe: None,
            schema: None,
        }
    }
}

impl ExportOptions {
    /// Writes the columns that this schema names in its types, and gives the file its metadata.
    pub fn schema(self, schema: SchemaRef) -> Self {
        Self {
            schema: Some(schema),
            ..self
        }
    }

    /// Compresses the file.
    pub fn gzip(self, gzip: bool) -> Self {
        Self { gzip, ..self }
    }

    /// Puts a `'` before each CSV or TSV cell that a spreadsheet would run as a formula. That is
    /// the default, and a load takes it away again.
    pub fn spreadsheet_safe(self, spreadsheet_safe: bool) -> Self {
        Self {
            spreadsheet_safe: Some(spreadsheet_safe),
            ..self
        }
    }
}

/// Writes one file, a piece at a time.
pub struct Encoder {
    writer: Writer,
    /// What the rows are converted to, if anything.
    presented: Option<SchemaRef>,
    /// The bytes that are not sent yet.
    bytes: Vec<u8>,
    gzip: Option<GzEncoder<Vec<u8>>>,
}

enum Writer {
    Csv {
        delimiter: char,
        spreadsheet_safe: bool,
    },
    Jsonl,
    Json {
        has_rows: bool,
    },
    Arrow(Box<StreamWriter<Vec<u8>>>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl Encoder {
    /// A file of rows with these columns.
    pub fn new(options: &ExportOptions, schema: &SchemaRef) -> Result<Self> {
        let presented = options
            .schema
            .as_ref()
            .map(|wanted| presented_schema(schema, wanted));
        let schema = presented.as_ref().unwrap_or(schema);
        let (writer, spreadsheet_safe) = (Writer::new(options, schema)?, options.spreadsheet_safe);
        let start = match writer {
            Writer::Csv {
                delimiter,
                spreadsheet_safe,
            } => {
                // A query's columns can have any name.
                let names = schema.fields().iter().map(|field| field.name().clone());
                let cells = names.map(|name| csv_cell(name, spreadsheet_safe, false));
                Vec::from_iter(cells).join(&delimiter.to_string()) + "\n"
            }
            _ if spreadsheet_safe == Some(true) => {
                return Err(
                    Error::invalid("only CSV and TSV can be made safe for a spreadsheet")
                        .with_hint("pass `format` csv"),
                );
            }
            Writer::Json { .. } => "[".to_owned(),
            _ => String::new(),
        };
        let gzip = options
            .gzip
            .then(|| GzEncoder::new(Vec::new(), flate2::Compression::default()));
        Ok(Self {
            writer,
            presented,
            bytes: start.into_bytes(),
            gzip,
        })
    }

    /// What it holds back in memory.
    pub fn bytes(&self) -> usize {
        match &self.writer {
            Writer::Parquet(writer) => writer.memory_size(),
            _ => 0,
        }
    }

    /// The next piece of the file. Without a batch, that is its end.
    pub fn encode(&mut self, batch: Option<&RecordBatch>) -> Result<Bytes> {
        match batch {
            Some(batch) if let Some(schema) = &self.presented => self
                .writer
                .write(&presented(batch, schema)?, &mut self.bytes)?,
            Some(batch) => self.writer.write(batch, &mut self.bytes)?,
            None => self.writer.finish(&mut self.bytes)?,
        }
        let bytes = std::mem::take(&mut self.bytes);
        let Some(gzip) = &mut self.gzip else {
            return Ok(bytes.into());
        };
        gzip.write_all(&bytes)
            .and_then(|()| batch.map_or_else(|| gzip.try_finish(), |_| Ok(())))
            .map_err(Error::internal)?;
        Ok(std::mem::take(gzip.get_mut()).into())
    }
}

impl Writer {
    fn new(options: &ExportOptions, schema: &SchemaRef) -> Result<Self> {
        let spreadsheet_safe = options.spreadsheet_safe.unwrap_or(true);
        Ok(match options.format {
            Format::Csv => Self::Csv {
                delimiter: ',',
                spreadsheet_safe,
            },
            Format::Tsv => Self::Csv {
                delimiter: '\t',
                spreadsheet_safe,
            },
            Format::Jsonl => Self::Jsonl,
            Format::Json => Self::Json { has_rows: false },
            Format::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
                let writer = ArrowWriter::try_new(
                    Vec::new(),
                    with_logical_types(schema),
                    Some(properties.build()),
                );
                Self::Parquet(Box::new(writer.map_err(not_in_parquet)?))
            }
            Format::Arrow => Self::Arrow(Box::new(
                StreamWriter::try_new(Vec::new(), schema).map_err(Error::internal)?,
            )),
        })
    }

    fn write(&mut self, batch: &RecordBatch, bytes: &mut Vec<u8>) -> Result<()> {
        let mut rows = 0..batch.num_rows();
        match self {
            Self::Csv {
                delimiter,
                spreadsheet_safe,
            } => rows
                .try_for_each(|row| push_csv_row(bytes, batch, row, *delimiter, *spreadsheet_safe)),
            Self::Jsonl => write_rows(batch, bytes, |_| (), b"\n"),
            Self::Json { has_rows } => {
                let separate = |bytes: &mut Vec<u8>| {
                    bytes.extend(std::mem::replace(has_rows, true).then_some(b','));
                    bytes.push(b'\n');
                };
                write_rows(batch, bytes, separate, b"")
            }
            Self::Parquet(writer) => writer
                .write(batch)
                .map(|()| bytes.append(writer.inner_mut()))
                .map_err(not_in_parquet),
            Self::Arrow(writer) => writer
                .write(batch)
                .map(|()| bytes.append(writer.get_mut()))
                .map_err(Error::internal),
        }
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Csv { .. } | Self::Jsonl => {}
            Self::Json { .. } => bytes.extend(b"\n]\n"),
            Self::Parquet(writer) => writer
                .finish()
                .map(|_| bytes.append(writer.inner_mut()))
                .map_err(Error::internal)?,
            Self::Arrow(writer) => writer
                .finish()
                .map(|()| bytes.append(writer.get_mut()))
                .map_err(Error::internal)?,
        }
        Ok(())
    }
}

/// Marks the columns that Parquet has a type of its own for.
fn with_logical_types(schema: &Schema) -> SchemaRef {
    let mark = |field: &FieldRef| {
        let mut field = (**field).clone();
        if *field.data_type() == UUID {
            field
                .metadata_mut()
                .insert(EXTENSION.into(), "arrow.uuid".into());
        } else if holds_json(&field) {
            field
                .metadata_mut()
                .insert("ARROW:extension:metadata".into(), String::new());
        }
        field
    };
    Schema::new(Vec::from_iter(schema.fields().iter().map(mark))).into()
}

fn not_in_parquet(fault: parquet::errors::ParquetError) -> Error {
    Error::invalid(format!("Parquet cannot hold the rows: {fault}"))
        .with_hint("cast that column to another type, or choose another format")
}

fn push_csv_row(
    bytes: &mut Vec<u8>,
    batch: &RecordBatch,
    row: usize,
    delimiter: char,
    spreadsheet_safe: bool,
) -> Result<()> {
    for (position, (column, field)) in batch
        .columns()
        .iter()
        .zip(batch.schema_ref().fields())
        .enumerate()
    {
        bytes.extend((position > 0).then_some(delimiter as u8));
        let text = match cell_to_json(column, row)? {
            Value::Null => continue,
            Value::String(text) => text,
            other => other.to_string(),
        };
        let escapes = spreadsheet_safe && !field.data_type().is_numeric();
        // A load refuses a repeat of the header.
        let is_like_header = text == *field.name();
        bytes.extend(csv_cell(text, escapes, is_like_header).bytes());
    }
    bytes.push(b'\n');
    Ok(())
}

/// Null is an empty cell, so an empty string gets quotes, which a CSV library would leave out.
fn csv_cell(mut text: String, escapes_formulas: bool, must_quote: bool) -> String {
    let is_escaped = escapes_formulas && formulas::needs_escape(&text);
    if is_escaped {
        text.insert(0, formulas::ESCAPE);
    }
    // A spreadsheet may split at any delimiter.
    let is_plain = !is_escaped
        && !must_quote
        && !text.trim().is_empty()
        && !text.contains([',', ';', '\t', '"', '\n', '\r', '\u{feff}']);
    match is_plain {
        true => text,
        false => format!("\"{}\"", text.replace('"', "\"\"")),
    }
}
