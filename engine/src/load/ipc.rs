//! Arrow IPC, as a stream or a file. A row's number, from 1, stands in for its line.
//!
//! Arrow's readers allocate whatever a header declares, so each message is measured here first.

use std::io::{BufRead, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::{Message, root_as_message};
use ferryline_protocol::{Error, ErrorCode, Result};
use serde_json::Value;

use super::options::Options;
use super::parse::Rows;
use crate::values::{conform, row_to_json};

const FILE_MAGIC: &[u8; 4] = b"ARRO";
const CONTINUATION: [u8; 4] = [0xff; 4];
const MAX_MESSAGE_BYTES: usize = 512 << 20;
/// A bad row has the rest of its piece converted again, so pieces are short.
const PIECE_ROWS: usize = 1024;

pub fn parse(input: &mut impl BufRead, rows: &mut Rows<'_>) -> Result<()> {
    let options = &rows.job.options;
    let mut frames = Frames { input, options };
    let (mut decoder, mut line) = (StreamDecoder::new(), 1);
    let mut word = frames.first_word()?;
    loop {
        let frame = frames.frame(word)?;
        let is_last = frame.is_none();
        let mut bytes = Buffer::from(frame.unwrap_or_else(|| [CONTINUATION, [0; 4]].concat()));
        while let Some(batch) = decode(&mut decoder, &mut bytes)? {
            add(rows, &batch, line)?;
            line += batch.num_rows() as u64;
        }
        if is_last {
            break;
        }
        word = frames.word()?;
    }
    let schema = decoder
        .schema()
        .ok_or_else(|| malformed("it has no schema"))?;
    add(rows, &RecordBatch::new_empty(schema), line)?;
    // A file's footer, or an error of the source that tells a cut from an end.
    let rest = std::io::copy(frames.input, &mut std::io::sink());
    rest.map(drop).map_err(|fault| options.unreadable(&fault))
}

fn decode(decoder: &mut StreamDecoder, bytes: &mut Buffer) -> Result<Option<RecordBatch>> {
    let decoded = catch_unwind(AssertUnwindSafe(|| decoder.decode(bytes)));
    (decoded.map_err(|_| malformed("its buffers do not fit its schema"))?).map_err(malformed)
}

pub fn add(rows: &mut Rows<'_>, batch: &RecordBatch, first_line: u64) -> Result<()> {
    let job = rows.job;
    let (layout, ambient, def) = (&job.layout, &job.engine.ambient, &job.layout.def.def);
    conform(batch, layout, ambient, 0).map(drop)?;
    let has = |position: usize| {
        batch
            .column_by_name(&def.columns()[position].name)
            .is_some()
    };
    job.options.require_columns(def, has)?;
    let (mut start, mut length) = (0, PIECE_ROWS);
    while start < batch.num_rows() {
        let piece = batch.slice(start, length.min(batch.num_rows() - start));
        let (line, conformed) = (
            first_line + start as u64,
            conform(&piece, layout, ambient, 0)?,
        );
        let Some(conformed) = conformed.into_iter().next() else {
            break;
        };
        let taken = match conformed {
            Ok(good) => {
                let taken = good.num_rows();
                rows.add_batch(line, good).map(|()| taken)?
            }
            Err(error) => match error.detail("row").and_then(Value::as_u64) {
                // The rows ahead of the bad one go first.
                Some(bad @ 1..) => {
                    length = bad as usize;
                    continue;
                }
                _ => {
                    let original = || row_to_json(&piece, 0).unwrap_or_default();
                    rows.add(line, |_| Err(error.without("row")), original)
                        .map(|()| 1)?
                }
            },
        };
        (start, length) = (start + taken, PIECE_ROWS);
    }
    Ok(())
}

struct Frames<'a, R> {
    input: &'a mut R,
    options: &'a Options,
}

impl<R: BufRead> Frames<'_, R> {
    /// The start of the first message, past a file's magic and its padding.
    fn first_word(&mut self) -> Result<Option<[u8; 4]>> {
        let mut word = self.word()?;
        if word == Some(*FILE_MAGIC) {
            self.word()?;
            word = self.word()?;
            while word == Some([0; 4]) {
                word = self.word()?;
            }
        }
        Ok(word)
    }

    fn word(&mut self) -> Result<Option<[u8; 4]>> {
        let ahead = self.input.fill_buf();
        if ahead
            .map_err(|fault| self.options.unreadable(&fault))?
            .is_empty()
        {
            return Ok(None);
        }
        let mut word = Vec::new();
        self.append(&mut word, 4)?;
        Ok(word.try_into().ok())
    }

    /// The whole message that starts with `word`, or `None` at the end of the stream.
    fn frame(&mut self, word: Option<[u8; 4]>) -> Result<Option<Vec<u8>>> {
        let length = match word {
            None => return Ok(None),
            Some(CONTINUATION) => self.word()?.ok_or_else(|| malformed("it is cut short"))?,
            Some(_) => return Err(malformed("it does not start as one")),
        };
        if length == [0; 4] {
            return Ok(None);
        }
        let mut frame = [CONTINUATION, length].concat();
        self.append(&mut frame, u32::from_le_bytes(length) as usize)?;
        let body = body_length(&root_as_message(&frame[8..]).map_err(malformed)?)?;
        self.append(&mut frame, body)?;
        Ok(Some(frame))
    }

    fn append(&mut self, frame: &mut Vec<u8>, length: usize) -> Result<()> {
        if length > MAX_MESSAGE_BYTES {
            let message = format!("an Arrow batch has over {} MiB", MAX_MESSAGE_BYTES >> 20);
            return Err(Error::new(ErrorCode::TooLarge, message).with_hint("write smaller batches"));
        }
        match self.input.by_ref().take(length as u64).read_to_end(frame) {
            Ok(read) if read == length => Ok(()),
            Ok(_) => Err(malformed("it is cut short")),
            Err(fault) => Err(self.options.unreadable(&fault)),
        }
    }
}

/// Refuses a message that claims more values than its bytes can hold.
fn body_length(message: &Message<'_>) -> Result<usize> {
    let length = usize::try_from(message.bodyLength()).map_err(malformed)?;
    let dictionary = || message.header_as_dictionary_batch()?.data();
    let Some(batch) = message.header_as_record_batch().or_else(dictionary) else {
        return Ok(length);
    };
    if batch.compression().is_some() {
        return Err(Error::invalid("the Arrow data is compressed")
            .with_hint("write it without compression"));
    }
    // A value takes at least a bit, unless its whole column is null.
    let plausible = 0..=message
        .bodyLength()
        .saturating_mul(8)
        .saturating_add(1 << 16);
    let counts = batch
        .nodes()
        .into_iter()
        .flatten()
        .map(|node| node.length());
    match counts
        .chain([batch.length()])
        .all(|count| plausible.contains(&count))
    {
        true => Ok(length),
        false => Err(malformed("a batch claims more values than it holds")),
    }
}

fn malformed(fault: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the input is no valid Arrow IPC: {fault}"))
        .with_hint("write it with an Arrow IPC stream writer or file writer")
}
