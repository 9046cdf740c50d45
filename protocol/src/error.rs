//! The one error type. Its code says what the caller should do next.

use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value};

use crate::CommitId;

/// A result whose error is a Ferryline [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`]. After every code but [`InDoubt`](Self::InDoubt), nothing was committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorCode {
    /// A malformed request, schema, file or value.
    Invalid,
    /// The HTTP request has no known token.
    Unauthorized,
    /// The token, or the page that sent the request, may not do this.
    Forbidden,
    /// No such store, branch, tag, commit or type.
    NotFound,
    /// Cleanup has removed it. The detail `oldest` names the branch's oldest commit, if it has one.
    Expired,
    /// The thing to create is already there.
    AlreadyExists,
    /// The write would break a key, a unique group or an edge rule.
    Constraint,
    /// What the write read has changed: since the commit that it names, or again and again until
    /// its deadline.
    Conflict,
    /// The sides of a merge cannot be combined. [`Error::conflicts`] says where.
    MergeConflict,
    /// The head is not the one that the write expected.
    HeadMoved,
    /// The idempotency key was used for another request.
    IdempotencyMismatch,
    /// The branch was deleted and created again after the write was prepared.
    BranchReplaced,
    /// Past a stated limit.
    TooLarge,
    /// The queue, or the set of actors, stayed full until the call's deadline. Try again.
    Overloaded,
    /// The store cannot be reached, or is closed. Try again.
    Unavailable,
    /// The write may or may not be committed. [`Error::commit`] names the commit.
    InDoubt,
    /// Stored bytes are damaged or missing.
    Corrupt,
    /// The store or the request needs something that this build does not have.
    Unsupported,
    /// A fault in Ferryline.
    Internal,
}

impl ErrorCode {
    /// The code as it appears in JSON and in metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Unauthorized => "unauthorized",
            Self::Forbidden => "forbidden",
            Self::NotFound => "not_found",
            Self::Expired => "expired",
            Self::AlreadyExists => "already_exists",
            Self::Constraint => "constraint",
            Self::Conflict => "conflict",
            Self::MergeConflict => "merge_conflict",
            Self::HeadMoved => "head_moved",
            Self::IdempotencyMismatch => "idempotency_mismatch",
            Self::BranchReplaced => "branch_replaced",
            Self::TooLarge => "too_large",
            Self::Overloaded => "overloaded",
            Self::Unavailable => "unavailable",
            Self::InDoubt => "in_doubt",
            Self::Corrupt => "corrupt",
            Self::Unsupported => "unsupported",
            Self::Internal => "internal",
        }
    }

    /// The exit status of a command that fails with this code.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Unauthorized
            | Self::Forbidden
            | Self::NotFound
            | Self::Expired
            | Self::Corrupt
            | Self::Unsupported
            | Self::Internal => 1,
            Self::Invalid | Self::TooLarge => 2,
            Self::AlreadyExists
            | Self::Constraint
            | Self::Conflict
            | Self::MergeConflict
            | Self::HeadMoved
            | Self::IdempotencyMismatch
            | Self::BranchReplaced => 3,
            Self::Overloaded | Self::Unavailable => 4,
            Self::InDoubt => 5,
        }
    }

    /// The status of an HTTP answer with this code.
    pub fn http_status(self) -> u16 {
        match self {
            Self::Invalid => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::AlreadyExists
            | Self::Constraint
            | Self::Conflict
            | Self::MergeConflict
            | Self::IdempotencyMismatch
            | Self::BranchReplaced => 409,
            Self::Expired => 410,
            Self::HeadMoved => 412,
            Self::TooLarge => 413,
            Self::Overloaded => 429,
            Self::Corrupt | Self::Unsupported | Self::Internal => 500,
            Self::Unavailable => 503,
            Self::InDoubt => 504,
        }
    }

    fn general_hint(self) -> &'static str {
        match self {
            Self::Invalid | Self::Constraint | Self::MergeConflict => {
                "correct the input; nothing was changed"
            }
            Self::Unauthorized => "send the header `Authorization: Bearer TOKEN`",
            Self::Forbidden => "use a token whose actions and branches allow it",
            Self::NotFound => "check the name",
            Self::Expired => "read a later commit; to keep one, tag it or retain more history",
            Self::AlreadyExists => "choose another name",
            Self::Conflict | Self::Overloaded | Self::Unavailable => {
                "nothing was committed; try again"
            }
            Self::BranchReplaced => "read the new branch, and write again if that still applies",
            Self::HeadMoved => "read the branch again, and send the write with its new head",
            Self::IdempotencyMismatch => "use a new key for a new request",
            Self::TooLarge => "send less at a time",
            Self::InDoubt => {
                "look it up with `ferryline commit ID`, or send the write again with the same idempotency key"
            }
            Self::Corrupt => {
                "`ferryline verify` lists the damage; take table and catalog objects from a backup"
            }
            Self::Unsupported => "upgrade Ferryline",
            Self::Internal => "this is a bug in Ferryline; please report it",
        }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What went wrong, where, and what to do about it.
///
/// It serializes as `{"code", "message", "hint"}` plus its details, such as `type`, `key`,
/// `line` and `column`.
#[derive(Debug, Clone, PartialEq)]
pub struct Error(Box<Parts>);

#[derive(Debug, Clone, PartialEq)]
struct Parts {
    code: ErrorCode,
    message: String,
    hint: Option<String>,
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
    #[doc(hidden)]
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
