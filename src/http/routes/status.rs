//! What the server says about itself.

use std::time::Duration;

use actix_web::HttpResponse;
use ferryline_protocol::{Error, ErrorCode};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::ErrorBody;
use crate::Store;
use crate::http::call::Call;
use crate::http::reply::Reply;

const READY_WITHIN: Duration = Duration::from_secs(5);

/// The last check of the store, and when it began. Anyone may ask, so callers share checks.
#[derive(Default)]
pub struct Readiness(Mutex<Option<(Instant, bool)>>);

impl Readiness {
    async fn of(&self, store: &Store) -> bool {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((_, is_ready)) = last.filter(|(began, _)| *began >= asked) {
            return is_ready;
        }
        let (began, checked) = (Instant::now(), store.check().await);
        if let Err(error) = &checked {
            tracing::warn!(error = error.message(), "the store is not ready");
        }
        last.insert((began, checked.is_ok())).1
    }
}

/// Says that the process is alive. It needs no token.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "Alive")))]
pub async fn healthz(call: Call) -> Reply {
    call.no_options()?;
    Ok(HttpResponse::Ok().json(json!({"status": "ok"})))
}

/// Says whether the process takes work and the store answers. It needs no token.
#[utoipa::path(
    get,
    path = "/readyz",
    security(()),
    responses(
        (status = 200, description = "Ready"),
        (status = "default", description = "An error", body = ErrorBody),
    ),
)]
pub async fn readyz(call: Call) -> Reply {
    call.no_options()?;
    let service = call.service.clone();
    // The check passes through every set of threads, and the timer is on none of them.
    let checking = async move { service.readiness.of(&service.store).await };
    let checking = AbortOnDropHandle::new(call.service.runtime.spawn(checking));
    match timeout(READY_WITHIN, checking).await {
        Ok(Ok(true)) => Ok(HttpResponse::Ok().json(json!({"status": "ok"}))),
        _ => Err(
            Error::unavailable("the server or its store does not answer")
                .with_hint("see the server's log")
                .into(),
        ),
    }
}

/// Gives the metrics in Prometheus's text format. Any token will do.
#[utoipa::path(
    get,
    path = "/metrics",
    responses(
        (status = 200, description = "The metrics", body = String, content_type = "text/plain"),
        (status = "default", description = "An error", body = ErrorBody),
    ),
)]
pub async fn metrics(call: Call) -> Reply {
    call.no_options()?;
    let absent = || {
        Error::new(ErrorCode::NotFound, "this server has no metrics recorder")
            .with_hint("give its builder one")
    };
    Ok(call.service.metrics.as_ref().ok_or_else(absent)?.response())
}

/// Gives this document. Any token will do.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1")))]
pub async fn openapi(call: Call) -> Reply {
    call.no_options()?;
    Ok(HttpResponse::Ok().json(super::document()))
}
