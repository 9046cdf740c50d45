//! Idempotency keys: rows of a hidden table, written in the commit of the request that used them.

mod digest;
mod expiry;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::{DateTime, Utc};
use ferryline_formats::values::{Cell, KeyList, RowBuilder};
use ferryline_protocol::{ErrorCode, Receipt, RequestKey, TableId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use digest::{Digest, Digester};

use crate::error::{Error, Result};
use crate::state::snapshot::Snapshot;
use crate::tables::table::{Address, Finder, Table, TableEdit};

/// The hidden table's columns after `author` and `key`.
const DIGEST: usize = 2;
const OUTCOME: usize = 3;
const EXPIRES: usize = 4;

/// The most that a transaction may return, as JSON, if it has a key.
const MAX_VALUE_BYTES: usize = 64 << 10;
/// About what a row's digest, receipt and expiry take.
const FIXED_ROW_BYTES: usize = 200;

/// What a request leaves under its key, apart from its receipt.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyUse {
    digest: Digest,
    /// What a transaction returned.
    value: Option<Box<RawValue>>,
}

impl KeyUse {
    /// `value` is what the request returned beside its receipt.
    pub fn new(digest: Digest, value: Option<Value>) -> Result<Self> {
        let value = value.map(|value| serde_json::value::to_raw_value(&value));
        let value = value.transpose().map_err(Error::internal)?;
        if value
            .as_ref()
            .is_some_and(|value| value.get().len() > MAX_VALUE_BYTES)
        {
            let message = format!("the transaction returns over {MAX_VALUE_BYTES} bytes of JSON");
            return Err(Error::new(ErrorCode::TooLarge, message)
                .with_hint("return less: the value is stored with the idempotency key"));
        }
        Ok(Self { digest, value })
    }

    pub(crate) fn row_bytes(&self, key: &RequestKey) -> usize {
        let value = self.value.as_ref().map_or(0, |value| value.get().len());
        FIXED_ROW_BYTES + key.author.len() + key.key.len() + value
    }
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    receipt: Receipt,
    value: Option<Box<RawValue>>,
}

/// What is stored under a key that has been used.
pub struct Record {
    key: RequestKey,
    digest: String,
    outcome: Outcome,
}

impl Record {
    /// The answer to a request with this digest under the same key.
    pub fn answer(&self, digest: Digest) -> Result<Receipt> {
        let mut receipt = self.outcome.receipt;
        receipt.replayed = true;
        match self.digest == digest.to_string() {
            true => Ok(receipt),
            false => Err(self.key.mismatch().into()),
        }
    }

    /// What the transaction that used the key returned.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T> {
        let json = self.outcome.value.as_deref().map_or("null", RawValue::get);
        serde_json::from_str(json).map_err(|fault| {
            let hint = format!("that request returned another type of value: {fault}");
            self.key.mismatch().with_hint(hint).into()
        })
    }
}

/// The use of a key, if it has had one and has not expired.
pub async fn find_record(snapshot: &Snapshot, key: &RequestKey) -> Result<Option<Record>> {
    Keys::open(snapshot).await?.record(key).await
}

/// Adds a row for each key, and drops the fragments whose keys have all expired.
pub async fn record(
    head: &Snapshot,
    answered: Vec<(&(RequestKey, KeyUse), &Receipt)>,
    edit: &mut TableEdit,
    now: DateTime<Utc>,
) -> Result<()> {
    let (engine, keys) = (head.engine(), Keys::open(head).await?);
    let expires = now + engine.settings.idempotency_ttl;
    let expiry = expires.to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
    let mut rows = RowBuilder::new(&keys.table.layout.rows, &engine.random, 0);
    for ((key, key_use), receipt) in answered {
        if let Some(expired) = keys.find(key).await? {
            edit.delete(expired);
        }
        let (receipt, value) = (*receipt, key_use.value.clone());
        let outcome = serde_json::to_string(&Outcome { receipt, value });
        let outcome = outcome.map_err(Error::internal)?;
        let digest = key_use.digest.to_string();
        let cells = [&key.author, &key.key, &digest, &outcome, &expiry];
        rows.push_cells(&cells.map(|text| Cell::Text(text)))?;
    }
    expiry::sweep(edit, now, expires)?;
    edit.append(&engine.tables, rows.flush()?).await
}

/// The hidden table at one commit.
pub struct Keys<'a> {
    snapshot: &'a Snapshot,
    table: &'a Arc<Table>,
    finder: Finder,
}

impl<'a> Keys<'a> {
    pub async fn open(snapshot: &'a Snapshot) -> Result<Self> {
        let table = snapshot.table(TableId::KEYS).await?;
        Ok(Self {
            finder: table.finder(snapshot.files()),
            snapshot,
            table,
        })
    }

    async fn find(&self, key: &RequestKey) -> Result<Option<Address>> {
        let encoded = KeyList::from_json(&self.table.layout.def, &[json!([key.author, key.key])])?;
        self.finder.find(encoded.key(0)).await
    }

    pub async fn record(&self, key: &RequestKey) -> Result<Option<Record>> {
        let Some(address) = self.find(key).await? else {
            return Ok(None);
        };
        let row: RecordBatch = self.table.take(self.snapshot.files(), &[address]).await?;
        let expires = row
            .column(EXPIRES)
            .as_primitive::<TimestampMicrosecondType>();
        if expires.value(0) <= self.snapshot.engine().clock.now().timestamp_micros() {
            return Ok(None);
        }
        let text = |column| row.column(column).as_string::<i32>().value(0);
        let damaged = |fault| Error::corrupt(&self.table.layout.shape.folder, fault);
        Ok(Some(Record {
            key: key.clone(),
            digest: text(DIGEST).to_owned(),
            outcome: serde_json::from_str(text(OUTCOME)).map_err(damaged)?,
        }))
    }
}
