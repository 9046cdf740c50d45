//! The engine's own error, which knows more than callers are told.
//!
//! An object that a commit names can be missing because the store is damaged, or because a cleanup
//! has just removed it. Only [`Registry::judge`] can tell which. There is no `From` for the public
//! error, so that no `?` skips that step unnoticed.
//!
//! [`Registry::judge`]: crate::store::registry::Registry::judge

use std::fmt::{self, Display};
use std::ops::Deref;

pub use ferryline_protocol::Error as PublicError;
use ferryline_protocol::{CommitId, ErrorCode};
use serde_json::Value;

/// A result inside the engine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure inside the engine. It dereferences to the public error that callers get, unless a
/// cleanup turns out to explain it.
#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    public: PublicError,
    is_missing: bool,
}

impl Error {
    /// An object that a commit names is not there.
    pub(crate) fn missing(object: impl Display) -> Self {
        Self::corrupt(object, "it is missing").or_missing()
    }

    /// For damage that may only mean that a slot was freed, and then filled by a paused writer.
    pub(crate) fn or_missing(self) -> Self {
        Self {
            is_missing: true,
            ..self
        }
    }

    /// Whether a cleanup may be the cause.
    pub(crate) fn is_missing(&self) -> bool {
        self.is_missing
    }

    /// What a caller is told. An object that is still missing by now is damage.
    pub fn into_public(self) -> PublicError {
        self.public
    }

    /// Changes what a caller would be told.
    pub(crate) fn map(self, change: impl FnOnce(PublicError) -> PublicError) -> Self {
        Self {
            public: change(self.public),
            ..self
        }
    }

    /// See [`PublicError::new`].
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        PublicError::new(code, message).into()
    }

    /// An [`ErrorCode::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        PublicError::invalid(message).into()
    }

    /// An [`ErrorCode::Unavailable`].
    pub fn unavailable(message: impl Into<String>) -> Self {
        PublicError::unavailable(message).into()
    }

    /// An [`ErrorCode::Internal`].
    pub fn internal(message: impl Display) -> Self {
        PublicError::internal(message).into()
    }

    pub(crate) fn corrupt(object: impl Display, fault: impl Display) -> Self {
        PublicError::corrupt(object, fault).into()
    }

    pub(crate) fn in_doubt(commit: CommitId, cause: impl Display) -> Self {
        PublicError::in_doubt(commit, cause).into()
    }

    /// Sets the hint.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        self.map(|error| error.with_hint(hint))
    }

    /// Sets a detail.
    pub fn with(self, detail: &str, value: impl Into<Value>) -> Self {
        self.map(|error| error.with(detail, value))
    }

    pub(crate) fn without(self, detail: &str) -> Self {
        self.map(|error| error.without(detail))
    }
}

impl From<PublicError> for Error {
    fn from(public: PublicError) -> Self {
        Self {
            public,
            is_missing: false,
        }
    }
}

impl Deref for Error {
    type Target = PublicError;

    fn deref(&self) -> &PublicError {
        &self.public
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.public.fmt(f)
    }
}

impl std::error::Error for Error {}
