//! From a file's bytes to its content: gzip is undone, the format is found, and text becomes
//! UTF-8.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, Write};
use std::rc::Rc;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use ferryline_protocol::{Error, ErrorCode, Result};
use flate2::read::MultiGzDecoder;

use super::options::{Options, needs_option};
use crate::Format;

const BUFFER_BYTES: usize = 256 << 10;
const MAGIC_BYTES: u64 = 4;
const MAX_LEADING_SPACE: usize = 4096;
/// Rows do not shrink to less than this share of their size, so a bomb is known early.
const MAX_EXPANSION: u64 = 400;
const ANY_EXPANSION_UP_TO: u64 = 128 << 20;

pub type Input<'a> = Box<dyn BufRead + 'a>;

pub struct Unpacked<'a> {
    pub format: Format,
    pub input: Input<'a>,
}

pub fn unpack<'a>(
    source: &'a mut dyn Read,
    options: &Options,
    max_bytes: u64,
) -> Result<Unpacked<'a>> {
    let (format, unreadable) = (options.format, |fault| options.unreadable(&fault));
    let (mut start, mut input) = peek(source).map_err(unreadable)?;
    if start.starts_with(b"\x1f\x8b") {
        (start, input) = peek(Inflated::new(input, max_bytes)).map_err(unreadable)?;
    }
    refuse_foreign(&start).map_err(|error| options.in_file(error))?;
    let format = format.or(match &start[..] {
        b"PAR1" => Some(Format::Parquet),
        b"ARRO" | b"\xff\xff\xff\xff" => Some(Format::Arrow),
        _ => None,
    });
    let (format, input) = match format {
        Some(binary @ (Format::Arrow | Format::Parquet)) => (binary, input),
        Some(text) => (text, as_text(&start, input, options)?),
        None => sniff_text(as_text(&start, input, options)?).map_err(unreadable)?,
    };
    options.check_suits(format)?;
    Ok(Unpacked { format, input })
}

fn sniff_text(mut input: Input<'_>) -> io::Result<(Format, Input<'_>)> {
    let mut start = Vec::new();
    while start.len() < MAX_LEADING_SPACE
        && start.last().is_none_or(u8::is_ascii_whitespace)
        && input.by_ref().take(1).read_to_end(&mut start)? > 0
    {}
    let format = match start.last() {
        Some(b'[') => Format::Json,
        Some(b'{') => Format::Jsonl,
        _ => Format::Csv,
    };
    Ok((format, Box::new(Cursor::new(start).chain(input))))
}

/// The first bytes, and an input that still starts with them.
fn peek<'a>(mut input: impl Read + 'a) -> io::Result<(Vec<u8>, Input<'a>)> {
    let mut start = Vec::new();
    input.by_ref().take(MAGIC_BYTES).read_to_end(&mut start)?;
    let rest = BufReader::with_capacity(BUFFER_BYTES, input);
    Ok((start.clone(), Box::new(Cursor::new(start).chain(rest))))
}

fn refuse_foreign(start: &[u8]) -> Result<()> {
    let (kind, hint) = match start {
        b"PK\x03\x04" => (
            "a workbook or a zip archive",
            "save the sheet as CSV, or unzip the file",
        ),
        b"\xd0\xcf\x11\xe0" => ("a workbook", "save the sheet as CSV"),
        b"\x28\xb5\x2f\xfd" | b"\xfd7zX" | b"BZh9" => (
            "compressed, and not with gzip",
            "decompress it into standard input",
        ),
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("the file is {kind}")).with_hint(hint))
}

/// A byte-order mark overrules the encoding that is named, which is UTF-8 by default.
fn as_text<'a>(start: &[u8], input: Input<'a>, options: &Options) -> Result<Input<'a>> {
    let named = (options.encoding.as_ref()).and_then(|label| Encoding::for_label(label.as_bytes()));
    // UTF-16 without a mark is valid UTF-8 as well, and would fail with a baffling message.
    if named.is_none() && Encoding::for_bom(start).is_none() && start.contains(&0) {
        return Err(options.at_line(1, undecodable(UTF_8)));
    }
    let decoded = Decoded {
        input,
        decoder: Some(named.unwrap_or(UTF_8).new_decoder()),
        line: 1,
        fault: None,
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoded)))
}

fn undecodable(encoding: &'static Encoding) -> Error {
    let hint = "pass its encoding, as in `encoding` windows-1252 or `encoding` utf-16le, or save it as UTF-8";
    needs_option(
        "encoding",
        format!("the file is not {}", encoding.name()),
        hint,
    )
}

/// Fails on a malformed sequence, where ready-made readers would put a replacement character.
struct Decoded<'a> {
    input: Input<'a>,
    /// Until the input has ended.
    decoder: Option<Decoder>,
    line: u64,
    fault: Option<Error>,
}

impl Read for Decoded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let (Some(decoder), None) = (&mut self.decoder, &self.fault) {
            let bytes = self.input.fill_buf()?;
            let is_last = bytes.is_empty();
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, buffer, is_last);
            self.line += buffer[..written]
                .iter()
                .filter(|byte| **byte == b'\n')
                .count() as u64;
            if let DecoderResult::Malformed(..) = result {
                self.fault = Some(undecodable(decoder.encoding()).with("line", self.line));
            }
            self.input.consume(read);
            self.decoder.take_if(|_| is_last);
            if written > 0 {
                return Ok(written);
            }
        }
        (self.fault.clone()).map_or(Ok(0), |fault| Err(io::Error::other(fault)))
    }
}

struct Counted<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|read| self.1.update(|count| count + *read as u64))
    }
}

struct Inflated<'a> {
    decoder: MultiGzDecoder<Counted<Input<'a>>>,
    packed: Rc<Cell<u64>>,
    unpacked: u64,
    max_bytes: u64,
}

impl<'a> Inflated<'a> {
    fn new(input: Input<'a>, max_bytes: u64) -> Self {
        let packed = Rc::new(Cell::new(0));
        Self {
            decoder: MultiGzDecoder::new(Counted(input, packed.clone())),
            packed,
            unpacked: 0,
            max_bytes,
        }
    }
}

impl Read for Inflated<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer)?;
        self.unpacked += read as u64;
        check_expansion(self.packed.get(), self.unpacked, self.max_bytes)
            .map_err(io::Error::other)?;
        Ok(read)
    }
}

fn check_expansion(packed: u64, unpacked: u64, max_bytes: u64) -> Result<()> {
    if unpacked > ANY_EXPANSION_UP_TO.max(packed.saturating_mul(MAX_EXPANSION)) {
        let message = format!("the file decompresses to over {MAX_EXPANSION} times its size");
        return Err(Error::new(ErrorCode::TooLarge, message)
            .with_hint("if that is right, decompress it yourself"));
    }
    check_unpacked(unpacked, max_bytes)
}

pub fn check_unpacked(bytes: u64, max_bytes: u64) -> Result<()> {
    if bytes <= max_bytes {
        return Ok(());
    }
    let message = format!("the file decompresses to over {max_bytes} bytes");
    Err(Error::new(ErrorCode::TooLarge, message)
        .with_hint("split it, or raise max_decompressed_bytes"))
}

/// The rest of `input`, in a file that has no name and is positioned at its start.
pub fn temporary_copy(input: &mut Input<'_>, options: &Options) -> Result<std::fs::File> {
    let no_room = |fault| {
        Error::unavailable(format!("cannot write a temporary file: {fault}"))
            .with_hint("set TMPDIR to a folder with room")
    };
    let mut copy = tempfile::tempfile().map_err(no_room)?;
    loop {
        let piece = match input.fill_buf() {
            Err(fault) if fault.kind() == io::ErrorKind::Interrupted => continue,
            piece => piece.map_err(|fault| options.unreadable(&fault))?,
        };
        if piece.is_empty() {
            return copy.rewind().map(|()| copy).map_err(no_room);
        }
        copy.write_all(piece).map_err(no_room)?;
        let copied = piece.len();
        input.consume(copied);
    }
}
