//! The HTTP client under each cloud's store. It is the only place that sees an answer's status
//! and headers, so it says what a failure means.

use async_trait::async_trait;
use ferryline_protocol::text::quoted;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    SpawnedReqwestConnector,
};
use tokio::runtime::Handle;

use crate::store::storage::failure::{Diagnosed, Failure, element};

/// Its connections live on this runtime.
#[derive(Debug)]
pub struct Connector(pub Handle);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // The client's own timeout would cover a whole transfer, however well that goes.
        let options = options.clone().with_timeout_disabled();
        let client = SpawnedReqwestConnector::new(self.0.clone()).connect(&options)?;
        Ok(HttpClient::new(Diagnosing(client)))
    }
}

#[derive(Debug)]
struct Diagnosing(HttpClient);

#[async_trait]
impl HttpService for Diagnosing {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.0.execute(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let document = String::from_utf8_lossy(&body);
        let header = |name| head.headers.get(name)?.to_str().ok();
        let code = element(&document, "Code").or(header("x-ms-error-code"));
        let Some(failure) = failure_of(head.status.as_u16(), code.unwrap_or_default()) else {
            return Ok(HttpResponse::from_parts(head, body.into()));
        };
        let status = head.status.to_string();
        let words = [Some(&*status), code, element(&document, "Message")];
        let mut text = Vec::from_iter(words.into_iter().flatten()).join(": ");
        let region = header("x-amz-bucket-region").or(element(&document, "Region"));
        let is_elsewhere = head.status.is_redirection()
            || matches!(code, Some("AuthorizationHeaderMalformed" | "InvalidRegion"));
        let hint = region.filter(|_| is_elsewhere).map(|region| {
            text += &format!(" (the bucket is in the region {})", quoted(region));
            format!("set AWS_REGION to {}", quoted(region))
        });
        let known = Diagnosed {
            failure,
            text,
            hint,
        };
        Err(HttpError::new(HttpErrorKind::Unknown, known))
    }
}

/// `None` for an answer about the object, which object_store understands.
fn failure_of(status: u16, code: &str) -> Option<Failure> {
    Some(match (status, code) {
        (404, "NoSuchBucket" | "ContainerNotFound") => Failure::Refused,
        (304 | 404 | 409 | 412 | 416, _) => return None,
        (429 | 503, _) => Failure::Throttled,
        (507, _) => Failure::Full,
        (400 | 403, _) if code.contains("QuotaExceeded") => Failure::Full,
        (400, "RequestTimeout" | "IncompleteBody" | "BadDigest" | "XAmzContentSHA256Mismatch")
        | (408 | 499, _) => Failure::Transient,
        (300..=499 | 501, _) => Failure::Refused,
        _ => Failure::Transient,
    })
}
