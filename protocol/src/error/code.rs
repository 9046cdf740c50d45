//! The kinds of error, and what each means to a command and over HTTP.

use std::fmt;

/// The kind of an [`Error`](crate::Error). After every code but [`InDoubt`](Self::InDoubt),
/// nothing was committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// The sides of a merge cannot be combined. [`Error::conflicts`](crate::Error::conflicts) says
    /// where.
    MergeConflict,
    /// The head is not the one that the write expected.
    HeadMoved,
    /// The idempotency key was used for another request.
    IdempotencyMismatch,
    /// The branch was deleted and created again after the write was prepared.
    BranchReplaced,
    /// Past a stated limit.
    TooLarge,
    /// A queue, the set of actors or the memory budget stayed full. Try again.
    Overloaded,
    /// The store cannot be reached, or is closed. Try again.
    Unavailable,
    /// The write may or may not be committed. [`Error::commit`](crate::Error::commit) names the
    /// commit.
    InDoubt,
    /// Stored bytes are damaged or missing.
    Corrupt,
    /// The object store refuses the credentials, or is not where the configuration says.
    Misconfigured,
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
            Self::Misconfigured => "misconfigured",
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
            | Self::Misconfigured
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
            Self::Corrupt | Self::Misconfigured | Self::Unsupported | Self::Internal => 500,
            Self::Unavailable => 503,
            Self::InDoubt => 504,
        }
    }

    pub(super) fn general_hint(self) -> &'static str {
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
                "look it up with `commit`, or send the write again with the same idempotency key"
            }
            Self::Corrupt => {
                "`verify` lists the damage; take table and catalog objects from a backup"
            }
            Self::Misconfigured => {
                "check the credentials, what they allow, and the store's address"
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
