//! Arrow IPC, as a stream or a file.
//!
//! Arrow's readers allocate whatever a header declares, so each message is measured here first.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{FileDecoder, StreamDecoder};
use arrow::ipc::{Block, CompressionType, Footer, Message, root_as_footer, root_as_message};
use ferryline_protocol::{Error, ErrorCode, Result};

use super::options::Options;
use super::unpack::{Input, temporary_copy};
use crate::read::{Reserve, Visit};

const FILE_MAGIC: &[u8; 6] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xff; 4];
const MAX_PADDING: usize = 64;
/// It lists each batch in 24 bytes.
const MAX_FOOTER_BYTES: u64 = 16 << 20;
const MAX_MESSAGE_BYTES: usize = 512 << 20;
const STEP_BYTES: usize = 1 << 20;

pub fn read(
    mut input: Input<'_>,
    options: &Options,
    reserve: Reserve<'_>,
    visit: Visit<'_>,
) -> Result<()> {
    if input
        .fill_buf()
        .map_err(|fault| options.unreadable(&fault))?
        .first()
        == FILE_MAGIC.first()
    {
        let input = &mut BufReader::new(temporary_copy(&mut input, options)?);
        return Frames {
            input,
            options,
            reserve,
        }
        .read_file(visit);
    }
    let (mut frames, mut decoder) = (
        Frames {
            input: &mut input,
            options,
            reserve,
        },
        StreamDecoder::new(),
    );
    loop {
        let frame = frames.frame()?;
        let is_last = frame.is_none();
        let mut bytes = Buffer::from(frame.unwrap_or_else(|| [CONTINUATION, [0; 4]].concat()));
        while let Some(batch) = guarded(|| decoder.decode(&mut bytes))? {
            visit(&batch)?;
        }
        if is_last {
            break;
        }
    }
    visit(&RecordBatch::new_empty(
        decoder
            .schema()
            .ok_or_else(|| malformed("it has no schema"))?,
    ))?;
    frames.finish()
}

/// All the batches of a stream that is in memory. `reserve` is told what each takes, before it does.
pub fn ipc_batches(stream: &[u8], reserve: Reserve<'_>) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    read(
        Box::new(stream),
        &Options::default(),
        reserve,
        &mut |batch| {
            batches.push(batch.clone());
            Ok(())
        },
    )?;
    Ok(batches)
}

/// The schema of the stream that starts with these bytes.
pub fn ipc_schema(mut start: &[u8]) -> Result<arrow::datatypes::Schema> {
    let mut frames = Frames {
        input: &mut start,
        options: &Options::default(),
        reserve: &|_| Ok(()),
    };
    let frame = frames.frame()?.unwrap_or_default();
    let message = root_as_message(frame.get(8..).unwrap_or_default()).map_err(malformed)?;
    let schema = message
        .header_as_schema()
        .ok_or_else(|| malformed("it has no schema"))?;
    guarded(|| Ok(fb_to_schema(schema)))
}

/// The one batch of a stream that is in memory, and is not compressed.
pub fn ipc_batch(stream: bytes::Bytes) -> Result<RecordBatch> {
    let batch = guarded(|| StreamDecoder::new().decode(&mut Buffer::from(stream)))?;
    batch.ok_or_else(|| malformed("it has no batch"))
}

fn guarded<T>(decode: impl FnOnce() -> Result<T, arrow::error::ArrowError>) -> Result<T> {
    let decoded = catch_unwind(AssertUnwindSafe(decode));
    (decoded.map_err(|_| malformed("its buffers do not fit its schema"))?).map_err(malformed)
}

struct Frames<'a, R> {
    input: &'a mut R,
    options: &'a Options,
    reserve: Reserve<'a>,
}

impl<R: BufRead + Seek> Frames<'_, R> {
    /// A file is read by its footer: Polars writes its first schema with no length.
    fn read_file(&mut self, visit: Visit<'_>) -> Result<()> {
        let (start, footer) = self.footer()?;
        let footer = root_as_footer(&footer).map_err(malformed)?;
        let schema = footer
            .schema()
            .ok_or_else(|| malformed("it has no schema"))?;
        let schema = guarded(|| Ok(std::sync::Arc::new(fb_to_schema(schema))))?;
        check_extent(&footer, start)?;
        let mut decoder = FileDecoder::new(schema.clone(), footer.version());
        for block in footer.dictionaries().into_iter().flatten() {
            let bytes = self.block(block)?;
            guarded(|| decoder.read_dictionary(block, &bytes))?;
        }
        for block in footer.recordBatches().into_iter().flatten() {
            let bytes = self.block(block)?;
            guarded(|| decoder.read_record_batch(block, &bytes))?
                .iter()
                .try_for_each(&mut *visit)?;
        }
        visit(&RecordBatch::new_empty(schema))
    }

    /// Where the footer starts, and its bytes.
    fn footer(&mut self) -> Result<(u64, Vec<u8>)> {
        let (mut end, mut footer) = (Vec::new(), Vec::new());
        let length_at = self
            .input
            .seek(SeekFrom::End(-10))
            .map_err(|_| not_whole())?;
        self.append(&mut end, 10)?;
        let length = end
            .split_first_chunk()
            .filter(|(_, magic)| magic == FILE_MAGIC);
        let length = u64::from(u32::from_le_bytes(*length.ok_or_else(not_whole)?.0));
        let start = length_at
            .checked_sub(length)
            .filter(|_| length <= MAX_FOOTER_BYTES)
            .ok_or_else(not_whole)?;
        self.input.seek(SeekFrom::Start(start)).map_err(malformed)?;
        self.append(&mut footer, length as usize)
            .map(|()| (start, footer))
    }

    fn block(&mut self, block: &Block) -> Result<Buffer> {
        self.input
            .seek(SeekFrom::Start(
                block.offset().try_into().map_err(malformed)?,
            ))
            .map_err(malformed)?;
        let frame = self.frame()?.filter(|frame| {
            frame.len() as i128
                == i128::from(block.metaDataLength()) + i128::from(block.bodyLength())
        });
        frame
            .map(Buffer::from)
            .ok_or_else(|| malformed("a batch is not where its footer says"))
    }
}

/// Of two files that were joined, the second's footer would describe the first's batches.
fn check_extent(footer: &Footer<'_>, start: u64) -> Result<()> {
    let blocks = [footer.dictionaries(), footer.recordBatches()]
        .into_iter()
        .flatten()
        .flatten();
    let end = |block: &Block| {
        i128::from(block.offset())
            + i128::from(block.metaDataLength())
            + i128::from(block.bodyLength())
    };
    // With no batch, only a copy of the schema comes before the footer.
    let end = blocks
        .map(end)
        .max()
        .unwrap_or((footer._tab.buf().len() + MAX_PADDING) as i128);
    (i128::from(start) - end <= MAX_PADDING as i128)
        .then_some(())
        .ok_or_else(not_whole)
}

fn not_whole() -> Error {
    malformed("it is cut short, or more follows its end")
        .with_hint("load one whole stream or file at a time")
}

impl<R: BufRead> Frames<'_, R> {
    /// Anything but padding after a stream's last message may be more rows.
    fn finish(&mut self) -> Result<()> {
        let mut rest = Vec::new();
        let read = self.input.take(MAX_PADDING as u64).read_to_end(&mut rest);
        read.map_err(|fault| self.options.unreadable(&fault))?;
        (rest.len() < MAX_PADDING && rest.iter().all(|byte| *byte == 0))
            .then_some(())
            .ok_or_else(not_whole)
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

    /// The next whole message, or `None` at the end of the stream.
    fn frame(&mut self) -> Result<Option<Vec<u8>>> {
        let length = match self.word()? {
            None => {
                return Err(
                    malformed("it is cut short").with_hint("close the writer, which marks the end")
                );
            }
            Some(CONTINUATION) => self.word()?.ok_or_else(|| malformed("it is cut short"))?,
            Some(_) => return Err(malformed("it does not start as one")),
        };
        if length == [0; 4] {
            return Ok(None);
        }
        let mut frame = [CONTINUATION, length].concat();
        self.append(&mut frame, u32::from_le_bytes(length) as usize)?;
        let (header, body) = (
            frame.len(),
            root_as_message(&frame[8..])
                .map_err(malformed)?
                .bodyLength(),
        );
        self.append(&mut frame, body.try_into().map_err(malformed)?)?;
        let unpacked = check_claims(
            &root_as_message(&frame[8..header]).map_err(malformed)?,
            &frame[header..],
        )?;
        (self.reserve)(frame.len() + unpacked)?;
        Ok(Some(frame))
    }

    fn append(&mut self, frame: &mut Vec<u8>, length: usize) -> Result<()> {
        check_size(length)?;
        let end = frame.len() + length;
        // Room is taken as the bytes come, and not for what a header claims.
        while frame.len() < end {
            let step = (end - frame.len()).min(STEP_BYTES);
            (self.reserve)(frame.len() + step)?;
            let read = self.input.by_ref().take(step as u64).read_to_end(frame);
            if read.map_err(|fault| self.options.unreadable(&fault))? < step {
                return Err(malformed("it is cut short"));
            }
        }
        Ok(())
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_MESSAGE_BYTES {
        return Ok(());
    }
    let message = format!("an Arrow batch has over {} MiB", MAX_MESSAGE_BYTES >> 20);
    Err(Error::new(ErrorCode::TooLarge, message).with_hint("write smaller batches"))
}

/// The size of a compressed body's buffers, each of which starts with its own.
fn unpacked_size(
    batch: &arrow::ipc::RecordBatch<'_>,
    codec: CompressionType,
    body: &[u8],
) -> Result<usize> {
    let mut total = 0_usize;
    for buffer in batch
        .buffers()
        .into_iter()
        .flatten()
        .filter(|buffer| buffer.length() != 0)
    {
        let bytes = || {
            body.get(buffer.offset().try_into().ok()?..)?
                .get(..buffer.length().try_into().ok()?)?
                .split_first_chunk()
        };
        let (size, packed) = bytes().ok_or_else(|| malformed("a buffer is out of place"))?;
        // A negative size marks a buffer that is stored as it is.
        let size = usize::try_from(i64::from_le_bytes(*size));
        total = total.saturating_add(size.unwrap_or(packed.len()));
        check_size(total)?;
        if let (Ok(size @ 1..), CompressionType::LZ4_FRAME) = (size, codec) {
            // Arrow would read on past the stated size.
            let mut unpacked = lz4_flex::frame::FrameDecoder::new(packed).take(size as u64 + 1);
            if std::io::copy(&mut unpacked, &mut std::io::sink()).ok() != Some(size as u64) {
                return Err(malformed("a buffer is not of its stated size"));
            }
        }
    }
    Ok(total)
}

/// Refuses a message that claims more values than its bytes can hold. Returns what decompressing
/// it takes.
fn check_claims(message: &Message<'_>, body: &[u8]) -> Result<usize> {
    let dictionary = || message.header_as_dictionary_batch()?.data();
    let Some(batch) = message.header_as_record_batch().or_else(dictionary) else {
        return Ok(0);
    };
    let size = batch.compression().map_or(Ok(body.len()), |packing| {
        unpacked_size(&batch, packing.codec(), body)
    })?;
    // A value takes at least a bit, unless its whole column is null.
    let plausible = 0..=8 * size as i64 + (1 << 16);
    let counts = batch
        .nodes()
        .into_iter()
        .flatten()
        .map(|node| node.length());
    match counts
        .chain([batch.length()])
        .all(|count| plausible.contains(&count))
    {
        true => Ok(batch.compression().map_or(0, |_| size)),
        false => Err(malformed("a batch claims more values than it holds")),
    }
}

fn malformed(fault: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the input is no valid Arrow IPC: {fault}"))
        .with_hint("write it with an Arrow IPC stream writer or file writer")
}
