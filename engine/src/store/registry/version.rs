//! One numbered version of the registry, as it is stored.

use bytes::Bytes;
use ferryline_protocol::{Checksum, ErrorCode, Refs};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::{Slots, Storage};

/// The format that this build writes.
pub const FORMAT: u64 = 2;

pub struct RegistryVersion {
    pub number: u64,
    /// No object of the store has a higher one.
    pub format: u64,
    pub refs: Refs,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u64,
    /// Tells apart two processes that make the same change.
    nonce: String,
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
        folder: Path::from(folders::REGISTRY),
        extension: "json",
    }
}

impl RegistryVersion {
    /// The newest version, or `None` if the location is not a store.
    pub async fn newest(storage: &Storage) -> Result<Option<Self>> {
        let newest = slots(storage).highest_above(0).await?;
        newest.map(|slot| Self::decode(storage, slot)).transpose()
    }

    pub fn encode(&self, nonce: u64) -> Result<Bytes> {
        let refs = serde_json::value::to_raw_value(&self.refs).map_err(Error::internal)?;
        let envelope = Envelope {
            format: self.format,
            nonce: format!("{nonce:016x}"),
            checksum: Checksum::of(refs.get().as_bytes()),
            refs: &refs,
        };
        let bytes = serde_json::to_vec(&envelope).map_err(Error::internal)?;
        Ok(bytes.into())
    }

    pub fn decode(storage: &Storage, (number, bytes): (u64, Bytes)) -> Result<Self> {
        let path = slots(storage).path(number);
        let malformed = |fault| Error::corrupt(&path, fault);
        let FormatOnly { format } = serde_json::from_slice(&bytes).map_err(malformed)?;
        if format > FORMAT {
            let message =
                format!("the store has format {format}, and this build reads up to {FORMAT}");
            return Err(Error::new(ErrorCode::Unsupported, message));
        }
        let envelope: Envelope = serde_json::from_slice(&bytes).map_err(malformed)?;
        let refs = envelope.refs.get();
        if format == 0 || envelope.checksum != Checksum::of(refs.as_bytes()) {
            return Err(Error::corrupt(&path, "its checksum does not match"));
        }
        let refs = serde_json::from_str(refs).map_err(malformed)?;
        Ok(Self {
            number,
            format,
            refs,
        })
    }
}
