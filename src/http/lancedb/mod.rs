//! LanceDB's remote protocol, whose paths end in a slash, and Lance's namespace, whose paths do not.

mod columns;
mod dialect;
mod indexes;
mod namespace;
mod query;
mod ranking;
mod table;
mod tables;
mod upload;
mod versions;
mod writes;

use actix_web::dev::ServiceResponse;
use actix_web::http::header::{self, HeaderName, HeaderValue};
use actix_web::http::{ConnectionType, StatusCode};
use actix_web::{HttpRequest, HttpResponse, web};
use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, ErrorCode};
use lance_namespace::error::ErrorCode as NamespaceCode;
use serde_json::json;

use super::reply::Reply;
use crate::lancedb::unsupported;

/// Below this release of LanceDB's own server, a client reduces a text query to its words. From the
/// next on, it sends a write in parts.
const PROTOCOL: &str = "0.3.0";

pub fn register(config: &mut web::ServiceConfig) {
    let post = web::post;
    let of_a_table = [
        ("create/", post().to(tables::create)),
        ("describe/", post().to(tables::describe)),
        ("rename/", post().to(tables::rename)),
        ("drop/", post().to(tables::remove)),
        ("add_columns/", post().to(columns::add)),
        ("alter_columns/", post().to(columns::alter)),
        ("drop_columns/", post().to(columns::remove)),
        (
            "update_field_metadata/",
            post().to(columns::update_metadata),
        ),
        ("insert/", post().to(writes::insert)),
        ("merge_insert/", post().to(writes::merge_insert)),
        ("update/", post().to(writes::update)),
        ("delete/", post().to(writes::delete)),
        ("query/", post().to(query::query)),
        ("count_rows/", post().to(query::count)),
        ("create_index/", post().to(indexes::create)),
        ("index/list/", post().to(indexes::list)),
        ("index/{index}/stats/", post().to(indexes::stats)),
        ("index/{index}/drop/", post().to(indexes::remove)),
        ("version/list/", post().to(versions::list)),
        ("restore/", post().to(versions::restore)),
        ("tags/list/", post().to(versions::list_tags)),
        ("tags/version/", post().to(versions::find_tag)),
        ("tags/create/", post().to(versions::create_tag)),
        ("tags/update/", post().to(versions::move_tag)),
        ("tags/delete/", post().to(versions::delete_tag)),
        ("describe", post().to(namespace::describe)),
        ("exists", post().to(namespace::exists)),
        ("version/list", post().to(namespace::newest_version)),
        ("version/describe", post().to(namespace::version)),
    ];
    for (action, route) in of_a_table {
        config.route(&format!("/v1/table/{{table}}/{action}"), route);
    }
    config
        .route("/v1/table/", web::get().to(tables::list))
        .route(
            "/v1/namespace/{namespace}/table/list",
            web::get().to(tables::list),
        )
        .route(
            "/v1/namespace/{namespace}/list",
            web::get().to(namespace::children),
        )
        .default_service(web::to(no_route));
}

/// Not 404, which a client takes for a missing table.
async fn no_route(request: HttpRequest) -> Reply {
    let hint = "the manual's page on LanceDB lists what works";
    Err(unsupported(format!("the call {}", quoted(request.path())), hint).into())
}

/// Gives an answer the form that these clients expect.
pub fn finish(response: &mut ServiceResponse, error: Option<&Error>) {
    if let Some(error) = error {
        let closes = response.response().head().connection_type() == ConnectionType::Close;
        *response.response_mut() = failure(error);
        if closes {
            response
                .response_mut()
                .head_mut()
                .set_connection_type(ConnectionType::Close);
        }
    }
    response.headers_mut().insert(
        HeaderName::from_static("phalanx-version"),
        HeaderValue::from_static(PROTOCOL),
    );
}

/// Clients send a request again on 409, 429, 500, 502, 503 and 504. So those are only for a change that
/// was not made, and that may yet succeed.
fn failure(error: &Error) -> HttpResponse {
    use ErrorCode::*;
    let is_about = |what| error.detail(what).is_some();
    let (status, code) = match error.code() {
        InDoubt => (StatusCode::FAILED_DEPENDENCY, NamespaceCode::Internal),
        NotFound if is_about("tag") => (StatusCode::BAD_REQUEST, NamespaceCode::TableTagNotFound),
        NotFound if is_about("type") => (StatusCode::NOT_FOUND, NamespaceCode::TableNotFound),
        NotFound => (StatusCode::NOT_FOUND, NamespaceCode::NamespaceNotFound),
        Expired | BranchReplaced => (StatusCode::GONE, NamespaceCode::TableVersionNotFound),
        Unauthorized => (StatusCode::UNAUTHORIZED, NamespaceCode::Unauthenticated),
        Forbidden => (StatusCode::FORBIDDEN, NamespaceCode::PermissionDenied),
        TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, NamespaceCode::InvalidInput),
        Conflict => (StatusCode::CONFLICT, NamespaceCode::ConcurrentModification),
        Overloaded => (StatusCode::TOO_MANY_REQUESTS, NamespaceCode::Throttling),
        Unavailable => (
            StatusCode::SERVICE_UNAVAILABLE,
            NamespaceCode::ServiceUnavailable,
        ),
        Corrupt | Misconfigured | Unsupported | Internal => {
            (StatusCode::INTERNAL_SERVER_ERROR, NamespaceCode::Internal)
        }
        _ => (StatusCode::BAD_REQUEST, NamespaceCode::InvalidInput),
    };
    let mut response = HttpResponse::build(status);
    if matches!(error.code(), Overloaded | Unavailable) {
        response.insert_header((header::RETRY_AFTER, "1"));
    }
    let text = format!("{}: {}; {}", error.code(), error.message(), error.hint());
    response.json(json!({"error": text, "code": code.as_u32(), "commit": error.commit()}))
}
