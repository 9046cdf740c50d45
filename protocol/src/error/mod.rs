//! The public error type. Its code says what the caller should do next.

mod code;

use std::fmt;

use serde::Deserialize;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value};

pub use code::ErrorCode;

use crate::CommitId;

/// A result whose error is a Ferryline [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, where, and what to do about it.
///
/// It serializes as `{"code", "message", "hint"}` plus its details, such as `type`, `key`,
/// `line` and `column`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Error(Box<Parts>);

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct Parts {
    code: ErrorCode,
    message: String,
    hint: Option<String>,
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl Error {
    /// An error with its code's general hint and no details.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            code,
            message: message.into(),
            hint: None,
            details: Map::new(),
        }))
    }

    /// An [`ErrorCode::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Invalid, message)
    }

    /// An [`ErrorCode::Unavailable`].
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unavailable, message)
    }

    /// An [`ErrorCode::Internal`].
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::Internal, message.to_string())
    }

    /// An [`ErrorCode::Corrupt`] that names the damaged object.
    pub fn corrupt(object: impl fmt::Display, fault: impl fmt::Display) -> Self {
        Self::new(ErrorCode::Corrupt, format!("{object} is damaged: {fault}"))
            .with("object", object.to_string())
    }

    /// An [`ErrorCode::InDoubt`] that names the commit.
    pub fn in_doubt(commit: CommitId, cause: impl fmt::Display) -> Self {
        let message = format!("commit {commit} may or may not have been made: {cause}");
        Self::new(ErrorCode::InDoubt, message).with("commit", commit.to_string())
    }

    /// Sets the hint.
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Sets a detail.
    pub fn with(mut self, detail: &str, value: impl Into<Value>) -> Self {
        self.0.details.insert(detail.to_owned(), value.into());
        self
    }

    /// Removes a detail.
    pub fn without(mut self, detail: &str) -> Self {
        self.0.details.shift_remove(detail);
        self
    }

    /// The kind of error.
    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it.
    pub fn hint(&self) -> &str {
        let hint = self.0.hint.as_deref();
        hint.unwrap_or(self.0.code.general_hint())
    }

    /// A detail by its JSON name, such as `type`, `key`, `line` or `column`.
    pub fn detail(&self, name: &str) -> Option<&Value> {
        self.0.details.get(name)
    }

    /// The commit whose outcome is in doubt.
    pub fn commit(&self) -> Option<CommitId> {
        self.detail("commit")?.as_str()?.parse().ok()
    }

    /// Where in the input the fault is, such as `routes.csv line 8, column dst`.
    pub fn position(&self) -> Option<String> {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let within: Vec<String> = ["operation", "row", "line", "column"]
            .into_iter()
            .filter_map(|name| Some(format!("{name} {}", text(self.detail(name)?))))
            .collect();
        match (self.detail("file").map(text), within.is_empty()) {
            (file, true) => file,
            (Some(file), false) => Some(format!("{file} {}", within.join(", "))),
            (None, false) => Some(within.join(", ")),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        match self.position() {
            Some(position) => write!(f, " (at {position})"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("code", self.code().as_str())?;
        map.serialize_entry("message", self.message())?;
        map.serialize_entry("hint", self.hint())?;
        for (name, value) in &self.0.details {
            map.serialize_entry(name, value)?;
        }
        map.end()
    }
}
