//! What the server says about itself.

use std::time::Duration;

use actix_web::HttpResponse;
use ferryline_protocol::{Error, ErrorCode};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::http::call::Call;
use crate::http::prometheus::scrape_response;
use crate::http::reply::Reply;
use crate::http::tokens::Action;
use crate::{Status, Store};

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

/// Says what this server is doing on each of the token's branches. It answers even if the store does not.
#[utoipa::path(
    get,
    path = "/v1/status",
    responses((status = 200, description = "The status", body = Status)),
)]
pub async fn status(call: Call) -> Reply {
    let (access, ()) = (call.may(Action::Read)?, call.no_options()?);
    let store = access.store.clone();
    let mut status = call
        .service
        .runtime
        .spawn(async move { store.status().await })
        .await
        .map_err(Error::internal)?;
    status.branches.retain(|branch| access.covers(&branch.name));
    Ok(HttpResponse::Ok().json(status))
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
    responses((status = 200, description = "Ready")),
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

/// Gives the metrics in Prometheus's text format. Any token will do, and is shown the names of its own branches alone.
#[utoipa::path(
    get,
    path = "/metrics",
    responses((status = 200, description = "The metrics", body = String, content_type = "text/plain")),
)]
pub async fn metrics(call: Call) -> Reply {
    call.no_options()?;
    let absent = || {
        Error::new(ErrorCode::NotFound, "this server has no metrics recorder")
            .with_hint("give its builder one")
    };
    let metrics = call.service.metrics.as_ref().ok_or_else(absent)?;
    let named = call
        .service
        .named_metrics
        .render(|branch| call.sees(branch))
        .await;
    Ok(scrape_response(metrics.render() + &named))
}

/// Gives this document. Any token will do.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1")))]
pub async fn openapi(call: Call) -> Reply {
    call.no_options()?;
    Ok(HttpResponse::Ok().json(super::document()))
}
