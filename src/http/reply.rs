//! Answers: whole or streamed, and errors.

use std::fmt;
use std::sync::Arc;

use actix_web::body::SizedStream;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use bytes::Bytes;
use ferryline_engine::{Held, Pool};
use ferryline_protocol::{CommitId, Error, ErrorCode, Result};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::json;

use crate::{Answer, Export, Found, Snapshot};

pub const ARROW: &str = "application/vnd.apache.arrow.stream";
/// Names the commit of an answer that is not JSON.
const COMMIT_HEADER: &str = "ferryline-commit";
pub const JSON: &str = "application/json";
/// This much of a stream is made before the status is sent, so that most errors get their own.
const HEAD_START_BYTES: usize = 1 << 20;

pub type Reply = Result<HttpResponse, Failure>;

/// An answer that is encoded, and so can be made off the HTTP threads.
pub struct Encoded {
    content_type: &'static str,
    commit: Option<CommitId>,
    bytes: Vec<u8>,
    /// What follows those bytes.
    rest: Option<Export>,
    memory: Option<Held>,
}

impl Encoded {
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self {
            content_type: JSON,
            commit: None,
            bytes: serde_json::to_vec(value).map_err(Error::internal)?,
            rest: None,
            memory: None,
        })
    }

    pub async fn answer(snapshot: &Snapshot, answer: Answer, in_arrow: bool) -> Result<Self> {
        let file = ferryline_actors::export_answer(snapshot, answer, in_arrow).await?;
        Self::file(snapshot, if in_arrow { ARROW } else { JSON }, file).await
    }

    pub async fn found(snapshot: &Snapshot, found: Found, in_arrow: bool) -> Result<Self> {
        let file = ferryline_actors::export_found(snapshot, found, in_arrow).await?;
        Self::file(snapshot, if in_arrow { ARROW } else { JSON }, file).await
    }

    pub async fn file(
        snapshot: &Snapshot,
        content_type: &'static str,
        file: Export,
    ) -> Result<Self> {
        let (mut bytes, mut rest) = (Vec::new(), Some(file));
        while let Some(file) = rest.as_mut().filter(|_| bytes.len() < HEAD_START_BYTES) {
            match file.try_next().await? {
                Some(piece) => bytes.extend_from_slice(&piece),
                None => rest = None,
            }
        }
        Ok(Self {
            content_type,
            commit: Some(snapshot.commit()),
            bytes,
            rest,
            memory: None,
        })
    }

    /// Has it keep what `take` gives for as long as it streams, unless it is whole already.
    pub fn holding<T: Send + 'static>(self, take: impl FnOnce() -> Result<T>) -> Result<Self> {
        let rest = self
            .rest
            .map(|file| take().map(|held| ferryline_engine::export_holding(file, held)))
            .transpose()?;
        Ok(Self { rest, ..self })
    }

    /// Has a large answer count in `pool` until the client has taken it.
    pub async fn within(self, pool: &Arc<Pool>) -> Result<Self> {
        let memory = (self.bytes.len() > 2 * HEAD_START_BYTES).then(|| pool.hold());
        if let Some(memory) = &memory {
            memory.grow(self.bytes.len()).await?;
        }
        Ok(Self { memory, ..self })
    }

    pub fn into_response(self) -> HttpResponse {
        self.into_response_until(std::future::pending())
    }

    /// After a fault, or the `end`, the connection is cut, so that no part passes for the whole.
    pub fn into_response_until(self, end: impl Future<Output = Error> + 'static) -> HttpResponse {
        let mut response = HttpResponse::Ok();
        if let Some(commit) = self.commit {
            response.insert_header((COMMIT_HEADER, commit.to_string()));
        }
        response.content_type(self.content_type);
        let (length, start) = (self.bytes.len(), Bytes::from(self.bytes));
        let Some(mut rest) = self.rest else {
            return match self.memory {
                None => response.body(start),
                memory => response.body(SizedStream::new(length as u64, pieces(start, memory))),
            };
        };
        let mut end = Box::pin(end.fuse());
        let rest = stream::poll_fn(move |context| match end.poll_unpin(context) {
            std::task::Poll::Ready(error) => Some(Err(error)).into(),
            std::task::Poll::Pending => rest.poll_next_unpin(context),
        });
        let log = |error: &Error| {
            tracing::warn!(
                code = error.code().as_str(),
                cause = error.message(),
                "cut an answer short"
            )
        };
        response.streaming(pieces(start, self.memory).chain(rest.inspect_err(log)))
    }
}

/// actix copies each piece that it is given, and so must not get all at once.
fn pieces(mut bytes: Bytes, memory: Option<Held>) -> impl Stream<Item = Result<Bytes>> {
    const PIECE_BYTES: usize = 256 << 10;
    stream::iter(std::iter::from_fn(move || {
        let (_held, length) = (&memory, bytes.len().min(PIECE_BYTES));
        (length > 0).then(|| Ok(bytes.split_to(length)))
    }))
}

#[derive(Debug)]
pub struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // The library's hint suggests other names, which the client's token may not cover.
        let names_a_ref = error.detail("branch").or(error.detail("tag")).is_some();
        match error.code() {
            ErrorCode::NotFound if names_a_ref => {
                Self(error.with_hint("GET /v1/branches and /v1/tags list the names"))
            }
            _ => Self(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.code().fmt(f)
    }
}

impl ResponseError for Failure {
    fn status_code(&self) -> StatusCode {
        let status = StatusCode::from_u16(self.0.code().http_status());
        status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self.0.code() {
            ErrorCode::Overloaded | ErrorCode::Unavailable => {
                response.insert_header((header::RETRY_AFTER, "1"))
            }
            ErrorCode::Unauthorized => response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
            _ => &mut response,
        }
        .json(json!({ "error": super::spelling::spell(self.0.clone()) }))
    }
}

pub fn too_large(what: &str, setting: &str, limit: impl fmt::Display) -> Error {
    Error::new(
        ErrorCode::TooLarge,
        format!("the request has more than {limit} {what}"),
    )
    .with_hint(format!("send less at a time, or raise http.{setting}"))
}
