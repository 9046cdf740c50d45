//! Answers: JSON, Arrow IPC, and errors.

use std::fmt;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use ferryline_protocol::{CommitId, Error, ErrorCode, Result};
use serde::Serialize;
use serde_json::json;

pub const ARROW: &str = "application/vnd.apache.arrow.stream";
/// Names the commit of an answer that is not JSON.
pub const COMMIT_HEADER: &str = "ferryline-commit";
const JSON: &str = "application/json";

pub type Reply = Result<HttpResponse, Failure>;

/// An answer that is encoded, and so can be made off the HTTP threads.
pub struct Encoded {
    content_type: &'static str,
    commit: Option<CommitId>,
    bytes: Vec<u8>,
}

impl Encoded {
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self {
            content_type: JSON,
            commit: None,
            bytes: serde_json::to_vec(value).map_err(Error::internal)?,
        })
    }

    pub fn arrow(commit: CommitId, schema: &Schema, batches: &[RecordBatch]) -> Result<Self> {
        let encode = || {
            let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.into_inner()
        };
        Ok(Self {
            content_type: ARROW,
            commit: Some(commit),
            bytes: encode().map_err(Error::internal)?,
        })
    }

    pub fn into_response(self) -> HttpResponse {
        let mut response = HttpResponse::Ok();
        if let Some(commit) = self.commit {
            response.insert_header((COMMIT_HEADER, commit.to_string()));
        }
        response.content_type(self.content_type).body(self.bytes)
    }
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
        .json(json!({ "error": self.0 }))
    }
}

pub fn too_large(what: &str, setting: &str, limit: impl fmt::Display) -> Error {
    Error::new(
        ErrorCode::TooLarge,
        format!("the request has more than {limit} {what}"),
    )
    .with_hint(format!("send less at a time, or raise http.{setting}"))
}
