//! The registry under `_refs/`: the store's format version, and the life of each branch.

use std::collections::BTreeMap;

use bytes::Bytes;
use ferryline_protocol::text::{quoted, suggest};
use ferryline_protocol::{Checksum, Error, ErrorCode, LifeId, Result};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::storage::{Slots, Storage};

/// The branch that every store starts with.
pub const MAIN: &str = "main";
pub const FOLDER: &str = "_refs";
const FORMAT: u64 = 1;

/// One version of the registry.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registry {
    #[serde(skip)]
    pub version: u64,
    branches: BTreeMap<String, LifeId>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u64,
    checksum: Checksum,
    #[serde(borrow)]
    refs: &'a RawValue,
}

/// All that any build may assume of a registry that another wrote.
#[derive(Deserialize)]
struct FormatOnly {
    format: u64,
}

pub fn slots(storage: &Storage) -> Slots<'_> {
    Slots {
        storage,
        folder: Path::from(FOLDER),
        extension: "json",
    }
}

impl Registry {
    pub fn first(main: LifeId) -> Self {
        Self {
            version: 1,
            branches: BTreeMap::from([(MAIN.to_owned(), main)]),
        }
    }

    /// The newest version, or `None` if the location is not a store.
    pub async fn newest(storage: &Storage) -> Result<Option<Self>> {
        let newest = slots(storage).newest().await?;
        newest.map(|slot| Self::decode(storage, slot)).transpose()
    }

    /// A newer version than this one, if there is any.
    pub async fn newer(&self, storage: &Storage) -> Result<Option<Self>> {
        let newer = slots(storage).newer_than(self.version).await?;
        newer.map(|slot| Self::decode(storage, slot)).transpose()
    }

    pub fn life(&self, branch: &str) -> Result<LifeId> {
        self.branches.get(branch).copied().ok_or_else(|| {
            let message = format!("there is no branch {}", quoted(branch));
            Error::new(ErrorCode::NotFound, message)
                .with_hint(suggest(branch, self.branches.keys().map(String::as_str)))
                .with("branch", branch)
        })
    }

    pub fn encode(&self) -> Result<Bytes> {
        let refs = serde_json::value::to_raw_value(self).map_err(Error::internal)?;
        let envelope = Envelope {
            format: FORMAT,
            checksum: Checksum::of(refs.get().as_bytes()),
            refs: &refs,
        };
        let bytes = serde_json::to_vec(&envelope).map_err(Error::internal)?;
        Ok(bytes.into())
    }

    fn decode(storage: &Storage, (version, bytes): (u64, Bytes)) -> Result<Self> {
        let path = slots(storage).path(version);
        let malformed = |fault| Error::corrupt(&path, fault);
        let FormatOnly { format } = serde_json::from_slice(&bytes).map_err(malformed)?;
        if format > FORMAT {
            let message =
                format!("the store has format {format}, and this build reads up to {FORMAT}");
            return Err(Error::new(ErrorCode::Unsupported, message));
        }
        let envelope: Envelope = serde_json::from_slice(&bytes).map_err(malformed)?;
        let refs = envelope.refs.get();
        if format != FORMAT || envelope.checksum != Checksum::of(refs.as_bytes()) {
            return Err(Error::corrupt(&path, "its checksum does not match"));
        }
        let registry = serde_json::from_str(refs).map_err(malformed)?;
        Ok(Self {
            version,
            ..registry
        })
    }
}
