//! What a failed request means: whether it may have taken effect, and whether to send it again.

use std::error::Error as StdError;
use std::{fmt, io};

use ferryline_protocol::ErrorCode;
use object_store::client::{HttpError, HttpErrorKind};

use crate::error::Error;

/// The same numbers on every Unix, and the standard library has no name for them.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// No fault: the object is absent, or is there already.
    Answer,
    /// The store asks for fewer requests, which can go on for minutes.
    Throttled,
    /// There was no connection to send it on.
    Unsent,
    /// A broken connection, or an error of the server's own.
    Transient,
    /// The store turned it down unread, and would again.
    Refused,
    /// The file system does not allow one of its steps.
    Denied,
    /// There is no space for it.
    Full,
    Other,
}

/// A failure that was already classified where it arose.
#[derive(Debug)]
pub struct Diagnosed {
    pub failure: Failure,
    pub text: String,
    pub hint: Option<String>,
}

impl fmt::Display for Diagnosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl StdError for Diagnosed {}

impl Failure {
    pub fn of(fault: &object_store::Error) -> Self {
        use object_store::Error::*;
        match fault {
            NotFound { .. } | AlreadyExists { .. } | Precondition { .. } | NotModified { .. } => {
                Self::Answer
            }
            PermissionDenied { .. } | Unauthenticated { .. } => Self::Refused,
            _ if let Some(known) = cause::<Diagnosed>(fault) => known.failure,
            _ if let Some(http) = cause::<HttpError>(fault) => match http.kind() {
                HttpErrorKind::Connect => Self::Unsent,
                _ => Self::Transient,
            },
            _ if let Some(io) = cause(fault) => Self::of_file_system(io),
            // One key of a bulk delete, or the caller's own S3 client.
            _ if fault.to_string().contains("SlowDown") => Self::Throttled,
            _ => Self::Other,
        }
    }

    pub fn of_file_system(fault: &io::Error) -> Self {
        use io::ErrorKind::*;
        match (fault.kind(), fault.raw_os_error()) {
            (StorageFull | QuotaExceeded | FileTooLarge, _) => Self::Full,
            (PermissionDenied | ReadOnlyFilesystem | Unsupported, _) => Self::Denied,
            (_, Some(code)) if OUT_OF_DESCRIPTORS.contains(&code) => Self::Transient,
            _ => Self::Other,
        }
    }

    /// Whether a write that failed so can take effect later. A 503 is no proof that it cannot: a
    /// proxy gives one after it has passed the request on, too.
    pub fn may_land(self) -> bool {
        !matches!(
            self,
            Self::Unsent | Self::Refused | Self::Denied | Self::Full
        )
    }

    /// Whether it lasts until an operator fixes the cause.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Refused | Self::Denied | Self::Full)
    }
}

fn cause<'a, T: StdError + 'static>(fault: &'a (dyn StdError + 'static)) -> Option<&'a T> {
    std::iter::successors(fault.source(), |cause| (*cause).source()).find_map(|c| c.downcast_ref())
}

/// The error for a request that failed for good.
pub fn store_error(about: &dyn fmt::Display, fault: &object_store::Error) -> Error {
    let known = cause::<Diagnosed>(fault);
    let text = known.map_or_else(|| without_echo(&fault.to_string()), Diagnosed::to_string);
    let refused = || format!("the store refused a request for {about}: {text}");
    let error = match Failure::of(fault) {
        Failure::Refused => Error::new(ErrorCode::Misconfigured, refused()),
        Failure::Denied => Error::new(ErrorCode::Misconfigured, refused())
            .with_hint("check the folder's permissions, and how it is mounted"),
        Failure::Full => no_space(&text),
        _ => Error::unavailable(format!("the store failed a request for {about}: {text}"))
            .with_hint("nothing was committed; check the store and its address, then try again"),
    };
    (known.and_then(|known| known.hint.as_ref()).into_iter()).fold(error, Error::with_hint)
}

/// The error for a fault of Lance's that a cloud, or the way to it, is to blame for.
pub fn failure_behind(about: &dyn fmt::Display, fault: &lance_core::Error) -> Option<Error> {
    let is_the_clouds = |fault: &&object_store::Error| {
        use Failure::*;
        matches!(Failure::of(fault), Throttled | Unsent | Transient | Refused)
    };
    let failed = cause(fault).filter(is_the_clouds);
    (failed.map(|fault| store_error(about, fault))).or_else(|| cause::<Error>(fault).cloned())
}

pub fn no_space(cause: &str) -> Error {
    Error::unavailable(format!("the store has no space left: {cause}"))
        .with_hint("nothing was committed; make room, as a cleanup does, and then try again")
}

/// The text of the first element with this name in an error document.
pub fn element<'a>(document: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = document.split_once(&format!("<{name}>"))?;
    rest.split(['<', '\n']).next()
}

/// S3's error documents repeat the request, with its key id and session token. Only their code
/// and message are kept.
pub fn without_echo(fault: &str) -> String {
    let Some(start) = fault.find("<?xml").or_else(|| fault.find("<Error")) else {
        return fault.to_owned();
    };
    let kept = ["Code", "Message"].map(|name| element(&fault[start..], name));
    let kept = Vec::from_iter(kept.into_iter().flatten());
    format!("{}{}", &fault[..start], kept.join(": "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_s3_error_keeps_its_cause_and_loses_the_credentials() {
        let fault = "403 Forbidden: <?xml version=\"1.0\"?><Error><Code>InvalidToken</Code>\
            <Message>It is malformed.</Message><Token-0>secret</Token-0></Error>";
        assert_eq!(
            super::without_echo(fault),
            "403 Forbidden: InvalidToken: It is malformed."
        );
    }
}
