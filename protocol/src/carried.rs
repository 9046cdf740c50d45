//! The prefix of a catalog version, which carries a copy of the commit's other objects.
//!
//! ```text
//! magic  checksum  count  (path length, path, size, bytes)*  Lance manifest
//! ```
//!
//! Numbers are little-endian. The checksum has 8 bytes and covers everything after it; the other
//! numbers have 4.

use crate::Checksum;

const MAGIC: &[u8; 8] = b"FERRYLN1";
const CHECKED_FROM: usize = 16;

/// An object's path and its bytes.
pub type Carried<'a> = (&'a str, &'a [u8]);

/// The prefix, still to be [sealed](seal). `None` if a length does not fit.
pub fn prefix<'a>(objects: impl ExactSizeIterator<Item = Carried<'a>>) -> Option<Vec<u8>> {
    let number = |length: usize| u32::try_from(length).ok().map(u32::to_le_bytes);
    let mut prefix = MAGIC.to_vec();
    prefix.resize(CHECKED_FROM, 0);
    prefix.extend(number(objects.len())?);
    for part in objects.flat_map(|(path, bytes)| [path.as_bytes(), bytes]) {
        prefix.extend(number(part.len())?);
        prefix.extend_from_slice(part);
    }
    Some(prefix)
}

/// Fills in the checksum of a whole version.
pub fn seal(version: &mut [u8]) {
    if let Some((header, body)) = version.split_at_mut_checked(CHECKED_FROM) {
        header[MAGIC.len()..].copy_from_slice(&Checksum::of(body).0.to_le_bytes());
    }
}

/// What a whole version carries, or else what is wrong with it.
pub fn parse(version: &[u8]) -> Result<Vec<Carried<'_>>, &'static str> {
    let sealed = version
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk);
    let sealed =
        sealed.filter(|(checksum, body)| Checksum::of(body).0 == u64::from_le_bytes(**checksum));
    let (_, body) = sealed.ok_or("its checksum does not match")?;
    objects(body).ok_or("its copy is malformed")
}

fn objects(body: &[u8]) -> Option<Vec<Carried<'_>>> {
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
