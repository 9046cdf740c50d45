//! Typed ids. Each is written as 16 hexadecimal digits, so it is safe in a path and in JSON.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::quoted;
use crate::{Error, Result};

fn parse_hex(text: &str) -> Option<u64> {
    let canonical =
        text.len() == 16 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    u64::from_str_radix(text, 16).ok().filter(|_| canonical)
}

macro_rules! serde_as_text {
    ($name:ident) => {
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::ToSchema for $name {}

        #[cfg(feature = "openapi")]
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                <String as utoipa::PartialSchema>::schema()
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use serde_as_text;

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let malformed = || Error::invalid(format!("{} is not an id", quoted(text)));
                parse_hex(text).map(Self).ok_or_else(malformed)
            }
        }

        serde_as_text!($name);
    };
}

hex_id! {
    /// One incarnation of a branch name. Random, and never reused.
    LifeId
}
hex_id! {
    /// Tells apart the stores that were restored from backups of one store. Random.
    AdoptionId
}
hex_id! {
    /// A table, whatever it is called. Random, and never reused.
    TableId
}
hex_id! {
    /// A column of one table. A column that is dropped and added again gets another.
    ColumnId
}
hex_id! {
    /// A table's rows. Equal ids mean equal rows; compaction keeps the id.
    ContentId
}
hex_id! {
    /// One schema, from the commit that sets it to the next that changes it. Random.
    SchemaId
}
hex_id! {
    /// The XXH3-64 hash of some bytes.
    Checksum
}

impl TableId {
    /// The hidden table of idempotency keys. Each life has its own versions of it.
    pub const KEYS: Self = Self(0);
}

impl Checksum {
    /// Hashes `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(bytes))
    }
}

/// Names one commit. Treat its text as opaque.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommitId {
    life: LifeId,
    version: u64,
    nonce: u64,
}

impl CommitId {
    /// The nonce tells apart the attempts that race for one version.
    pub fn new(life: LifeId, version: u64, nonce: u64) -> Self {
        Self {
            life,
            version,
            nonce,
        }
    }

    /// The life that it was made in.
    pub fn life(self) -> LifeId {
        self.life
    }

    /// Its catalog version in that life.
    pub fn version(self) -> u64 {
        self.version
    }

    /// What tells it apart from the other attempts at that version.
    pub fn nonce(self) -> u64 {
        self.nonce
    }

    fn parse(text: &str) -> Option<Self> {
        let (life, rest) = text.split_once('-')?;
        let (version, nonce) = rest.split_once('-')?;
        let id = Self::new(life.parse().ok()?, version.parse().ok()?, parse_hex(nonce)?);
        (id.version > 0 && id.to_string() == text).then_some(id)
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{:016x}", self.life, self.version, self.nonce)
    }
}

impl FromStr for CommitId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            Error::invalid(format!("{} is not a commit id", quoted(text)))
                .with_hint("copy the whole id from a receipt or from the log")
        })
    }
}

serde_as_text!(CommitId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_id_has_exactly_one_spelling() {
        let id = CommitId::new(LifeId(0xab), 12, 7);
        let text = id.to_string();
        assert_eq!(text.parse(), Ok(id));
        for other in [
            text.replace("-12-", "-012-"),
            text.replace("-12-", "-+12-"),
            text.replace("-12-", "-0-"),
            text.to_uppercase(),
            text[1..].to_owned(),
            String::new(),
        ] {
            assert!(other.parse::<CommitId>().is_err(), "{other}");
        }
    }
}
