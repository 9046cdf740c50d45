//! What every request passes before its route: the connection limit, and a token or else the
//! checks that keep web pages out. It also counts and logs the answer.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::body::BoxBody;
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::http::header::{self, HeaderMap, HeaderValue};
use actix_web::http::uri::Authority;
use actix_web::middleware::Next;
use actix_web::{HttpMessage, web};
use ferryline_engine::telemetry::{HTTP_REQUEST_DURATION, HTTP_REQUESTS};
use ferryline_protocol::{Error, ErrorCode, Result};
use futures::{FutureExt, StreamExt, stream};

use super::connection::Connection;
use super::reply::Failure;
use super::server::{Front, Service};
use super::tokens::Grant;
use super::{Tokens, lancedb};

const REFUSAL_LEAVES_WITHIN: Duration = Duration::from_secs(5);
const OPEN_ROUTES: [&str; 2] = ["/healthz", "/readyz"];

pub async fn screen(
    service: web::Data<Service>,
    front: web::Data<Front>,
    mut request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let started = Instant::now();
    let chunked = hold_if_chunked(&mut request);
    let admitted = admit(&service, **front, &request);
    let mut response = match admitted.and_then(|grant| refuse_stray_body(&request).map(|()| grant))
    {
        Ok(grant) => {
            request.extensions_mut().insert(grant);
            next.call(request).await?
        }
        Err(error) => {
            let mut refusal = request.error_response(Failure(error));
            // Neither its unread body nor its connection is worth keeping.
            let head = refusal.response_mut().head_mut();
            head.set_connection_type(actix_web::http::ConnectionType::Close);
            refusal
        }
    };
    if let Some(body) = chunked.filter(|_| !response.status().is_success()) {
        let hold = tokio::time::sleep(REFUSAL_LEAVES_WITHIN);
        actix_web::rt::spawn(hold.map(|()| drop(body)));
    }
    let error = response
        .response()
        .error()
        .and_then(|error| error.as_error())
        .map(|Failure(error)| error.clone());
    if *front.get_ref() == Front::LanceDb {
        lancedb::finish(&mut response, error.as_ref());
    }
    let headers = response.headers_mut();
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    report(&response, error.as_ref(), started);
    Ok(response)
}

/// actix reads a chunked body that was dropped to its end, however long that takes. If the body is
/// still held once the answer has left, it closes the connection instead.
fn hold_if_chunked(request: &mut ServiceRequest) -> Option<Rc<RefCell<Payload>>> {
    if request.chunked().is_ok_and(|is_chunked| !is_chunked) {
        return None;
    }
    let body = Rc::new(RefCell::new(request.take_payload()));
    let lent = body.clone();
    let lent = stream::poll_fn(move |context| lent.borrow_mut().poll_next_unpin(context));
    request.set_payload(Payload::from(lent.boxed_local()));
    Some(body)
}

fn admit(service: &Service, front: Front, request: &ServiceRequest) -> Result<Option<Arc<Grant>>> {
    if let Some(Connection(Err(error))) = request.conn_data() {
        return Err(error.clone());
    }
    match &service.tokens {
        None => require_local(request.headers()).map(|()| None),
        Some(_) if front == Front::Native && OPEN_ROUTES.contains(&request.path()) => Ok(None),
        Some(tokens) => authenticate(tokens, front, request.headers()).map(Some),
    }
}

/// No such route reads one, and it may hold a condition that the sender counts on. Some clients send
/// `{}` or `null`, which are too short for that.
fn refuse_stray_body(request: &ServiceRequest) -> Result<()> {
    let length = request.headers().get(header::CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
    let has_body = length > Some("null".len()) || request.chunked().unwrap_or(true);
    match has_body && request.method() == Method::DELETE {
        true => Err(Error::invalid("a DELETE has no body")
            .with_hint("give its options in the query string")),
        false => Ok(()),
    }
}

fn authenticate(tokens: &Tokens, front: Front, headers: &HeaderMap) -> Result<Arc<Grant>> {
    let header = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let bearer = (header.and_then(|header| header.split_once(' ')))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let refuse = |fault| Error::new(ErrorCode::Unauthorized, fault);
    let key = headers
        .get("x-api-key")
        .filter(|_| front == Front::LanceDb)
        .and_then(|key| key.to_str().ok());
    let token = key.or(bearer.map(|(_, token)| token));
    let token = token.ok_or_else(|| refuse("the request has no bearer token"))?;
    tokens
        .grant(token.trim())
        .ok_or_else(|| refuse("the token is unknown"))
}

/// A page can make a browser send a request to loopback, directly or by pointing its own host name
/// there. It cannot make the browser hide that.
fn require_local(headers: &HeaderMap) -> Result<()> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = text("host").unwrap_or("localhost");
    let is_own_origin = |origin: &str| origin.strip_prefix("http://") == Some(host);
    let foreign = if !is_loopback(host) {
        "Host"
    } else if !text("origin").is_none_or(is_own_origin)
        || !matches!(text("sec-fetch-site"), None | Some("none" | "same-origin"))
    {
        "Origin"
    } else {
        return Ok(());
    };
    let message = format!("a server without tokens refuses a foreign {foreign}");
    Err(Error::new(ErrorCode::Forbidden, message)
        .with_hint("call it as localhost or 127.0.0.1 from a program, or start it with --tokens"))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// The log gets the route, never the client's own path, query or headers: a token may be there.
fn report(response: &ServiceResponse, error: Option<&Error>, started: Instant) {
    let (request, status) = (response.request(), response.status().as_u16());
    let route = request
        .match_pattern()
        .unwrap_or_else(|| "other".to_owned());
    let labels = [("route", route.clone()), ("status", status.to_string())];
    metrics::counter!(HTTP_REQUESTS, &labels).increment(1);
    metrics::histogram!(HTTP_REQUEST_DURATION, &labels[..1]).record(started.elapsed());

    let grant = request
        .extensions()
        .get::<Option<Arc<Grant>>>()
        .cloned()
        .flatten();
    let author = grant.as_ref().map(|grant| &grant.author);
    match error {
        None => tracing::debug!(route, status, author, took = ?started.elapsed(), "answered"),
        Some(error) if error.code().http_status() < 500 => {
            tracing::info!(
                route,
                status,
                author,
                code = error.code().as_str(),
                "refused"
            );
        }
        Some(error) => tracing::warn!(
            route,
            status,
            author,
            branch = branch_of(request),
            error = error.message(),
            "failed"
        ),
    }
}

/// Only for a request that the server failed, by when its branch has been accepted as a name.
fn branch_of(request: &actix_web::HttpRequest) -> Option<String> {
    let of_lancedb = request
        .headers()
        .get("x-lancedb-database")
        .and_then(|name| Some(name.to_str().ok()?.to_owned()));
    let mut options = url::form_urlencoded::parse(request.query_string().as_bytes());
    of_lancedb.or_else(|| {
        options
            .find(|(name, _)| name == "branch")
            .map(|(_, branch)| branch.into_owned())
    })
}
