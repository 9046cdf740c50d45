//! The Parquet reader allocates whatever a footer's lists declare, and recurses as deep as its
//! schema goes. So the footer's Thrift is walked first, to see that it holds what it claims.

use std::io::{self, Read, Seek, SeekFrom};

use bytes::Buf;

const MAX_FOOTER_BYTES: u32 = 256 << 20;
const MAX_DEPTH: usize = 32;
const MAX_SCHEMA_NODES: u64 = 16_384;
/// Field ids, from the top: the schema, and how many children each of its nodes has.
const SCHEMA: [u64; 1] = [2];
const CHILDREN: [u64; 2] = [2, 5];
const STRUCT: u8 = 12;

pub fn length(file: &mut (impl Read + Seek)) -> io::Result<u32> {
    let mut length = [0; 4];
    let before = file.seek(SeekFrom::End(-8)).map_err(|_| malformed())?;
    file.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length).min(MAX_FOOTER_BYTES);
    (u64::from(length) <= before)
        .then_some(length)
        .ok_or_else(malformed)
}

fn malformed() -> io::Error {
    io::Error::other("its footer is malformed")
}

pub fn check(file: &mut (impl Read + Seek), length: u32) -> io::Result<()> {
    file.seek(SeekFrom::End(-8 - i64::from(length)))
        .map_err(|_| malformed())?;
    let mut footer = vec![0; length as usize];
    file.read_exact(&mut footer)?;
    skip(&mut &footer[..], STRUCT, &mut Vec::new()).ok_or_else(malformed)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}

/// Passes one value of Thrift's compact protocol. `path` has the ids of the fields that it is in.
fn skip(bytes: &mut &[u8], kind: u8, path: &mut Vec<u64>) -> Option<()> {
    let length = match kind {
        1 | 2 => 0,
        3 => 1,
        4..=6 => {
            return (varint(bytes)? <= 2 * MAX_SCHEMA_NODES || *path != CHILDREN).then_some(());
        }
        7 => 8,
        8 => varint(bytes)?.try_into().ok()?,
        9 | 10 => return skip_list(bytes, path),
        STRUCT if path.len() < MAX_DEPTH => return skip_struct(bytes, path),
        _ => return None,
    };
    bytes.split_off(..length).map(drop)
}

fn skip_list(bytes: &mut &[u8], path: &mut Vec<u64>) -> Option<()> {
    let header = bytes.try_get_u8().ok()?;
    let count = if header >> 4 == 15 {
        varint(bytes)?
    } else {
        u64::from(header >> 4)
    };
    // In a list a boolean takes a byte, and Parquet has no list of lists.
    let kind = (header & 15).max(3);
    (!matches!(kind, 9 | 10) && (count <= MAX_SCHEMA_NODES || *path != SCHEMA)).then_some(())?;
    (0..count).try_for_each(|_| skip(bytes, kind, path))
}

fn skip_struct(bytes: &mut &[u8], path: &mut Vec<u64>) -> Option<()> {
    let mut id = 0u64;
    while let header @ 1.. = bytes.try_get_u8().ok()? {
        id = match header >> 4 {
            0 => varint(bytes)? >> 1,
            step => id.saturating_add(step.into()),
        };
        path.push(id);
        skip(bytes, header & 15, path)?;
        path.pop();
    }
    Some(())
}
