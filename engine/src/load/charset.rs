//! Text that names no encoding is UTF-8 or Windows-1252 throughout. Its first letter outside ASCII
//! shows which.

use std::borrow::Cow;

use encoding_rs::WINDOWS_1252;
use ferryline_protocol::{Error, Result};

use super::options::needs_option;

/// Western words do not have this many accented letters in a row. Cyrillic and Asian ones do.
const FOREIGN_RUN: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Charset {
    Unknown,
    Utf8,
    Windows1252,
}

impl Charset {
    pub fn decode<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        match (str::from_utf8(bytes), *self) {
            (Ok(text), _) if text.is_ascii() => Ok(text.into()),
            (Ok(text), Self::Unknown | Self::Utf8) => {
                *self = Self::Utf8;
                Ok(text.into())
            }
            (Err(_), Self::Utf8) => Err(Error::invalid("the text is not UTF-8, as the file is")
                .with_hint("save the file in one encoding")),
            (Err(_), known)
                if looks_western(bytes)
                    && (known == Self::Windows1252 || !has_utf8_letters(bytes)) =>
            {
                *self = Self::Windows1252;
                Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0)
            }
            _ => Err(needs_option(
                "encoding",
                "the file is neither UTF-8 nor Windows-1252 throughout".to_owned(),
                "pass its encoding, as in --encoding windows-1251, or save it as UTF-8",
            )),
        }
    }
}

/// Only Latin ones count: two bytes of Windows-1252 can pass for a rarer letter.
fn has_utf8_letters(bytes: &[u8]) -> bool {
    let letters = |chunk: std::str::Utf8Chunk<'_>| {
        chunk
            .valid()
            .chars()
            .any(|c| ('\u{c0}'..='\u{17f}').contains(&c))
    };
    bytes.utf8_chunks().any(letters)
}

fn looks_western(bytes: &[u8]) -> bool {
    const FIRST_LETTER: u8 = 0xc0;
    let is_unassigned = |byte: &u8| [0x81, 0x8d, 0x8f, 0x90, 0x9d].contains(byte);
    !bytes.iter().any(is_unassigned)
        && bytes
            .split(|byte| *byte < FIRST_LETTER)
            .all(|run| run.len() < FOREIGN_RUN)
}
