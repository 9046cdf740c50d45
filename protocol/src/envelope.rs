//! What surrounds a catalog version's content: a magic that gives its format, and the checksum of
//! everything after that checksum.

use crate::Checksum;

const FORMAT_1: &[u8; 8] = b"FERRYLN1";
const FORMAT_2: &[u8; 8] = b"FERRYLN2";
const CHECKED_FROM: usize = 16;

/// An object's path and its bytes.
pub type Carried<'a> = (&'a str, &'a [u8]);

/// What is in a catalog version.
#[derive(Debug, PartialEq, Eq)]
pub enum Content<'a> {
    /// A copy of the commit's other objects. A Lance manifest follows it.
    Format1(Vec<Carried<'a>>),
    /// One protobuf message.
    Format2(&'a [u8]),
}

/// A version of format 2, whose message of `size` bytes `write` appends.
pub fn seal(size: usize, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut version = Vec::with_capacity(CHECKED_FROM + size);
    version.extend(FORMAT_2);
    version.resize(CHECKED_FROM, 0);
    write(&mut version);
    let checksum = Checksum::of(&version[CHECKED_FROM..]);
    version[FORMAT_2.len()..CHECKED_FROM].copy_from_slice(&checksum.0.to_le_bytes());
    version
}

/// What a whole version holds, or else what is wrong with it.
pub fn open(version: &[u8]) -> Result<Content<'_>, &'static str> {
    let parts = || {
        let (magic, rest) = version.split_first_chunk()?;
        let (checksum, body) = rest.split_first_chunk()?;
        (Checksum::of(body).0 == u64::from_le_bytes(*checksum)).then_some((magic, body))
    };
    match parts() {
        Some((FORMAT_1, body)) => carried(body)
            .map(Content::Format1)
            .ok_or("its copy is malformed"),
        Some((FORMAT_2, body)) => Ok(Content::Format2(body)),
        _ => Err("its checksum does not match"),
    }
}

/// `count (path length, path, size, bytes)*`, in which each number has 4 bytes.
fn carried(body: &[u8]) -> Option<Vec<Carried<'_>>> {
    let (count, mut rest) = body.split_first_chunk()?;
    let mut part = || {
        let (length, tail) = rest.split_first_chunk()?;
        let part;
        (part, rest) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(part)
    };
    (0..u32::from_le_bytes(*count))
        .map(|_| Some((str::from_utf8(part()?).ok()?, part()?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_truncation_and_every_flipped_bit_is_detected() {
        let version = seal(4, |bytes| bytes.extend(b"rows"));
        assert_eq!(open(&version), Ok(Content::Format2(b"rows")));
        for (position, bit) in (0..version.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut flipped = version.clone();
            flipped[position] ^= 1 << bit;
            assert!(open(&flipped).is_err() && open(&version[..position]).is_err());
        }
    }
}
