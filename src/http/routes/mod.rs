//! The routes. Each is declared once, and both the router and `/openapi.json` are made from that.

mod consumers;
mod diff;
mod history;
mod load;
mod merge;
mod read;
mod refs;
mod schema;
mod search;
mod status;
mod write;

use actix_web::http::Method;
use actix_web::{HttpRequest, HttpResponse, Route, web};
use ferryline_protocol::{Error, ErrorCode};
use serde_json::json;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, HttpMethod, Ref, ResponseBuilder};
use utoipa::{OpenApi, Path, ToSchema};

pub use status::Readiness;

use super::reply::{JSON, Reply};

macro_rules! routes {
    ($($module:ident::$handler:ident $declared:ident,)*) => {
        #[derive(OpenApi)]
        #[openapi(
            info(title = "Ferryline"),
            paths($($module::$handler),*),
            components(schemas(ErrorBody)),
            security(("bearer" = []), ()),
        )]
        struct Api;

        fn all() -> Vec<(String, Method, Route)> {
            vec![$(route::<$module::$declared>(web::to($module::$handler))),*]
        }
    };
}

routes! {
    write::write __path_write,
    load::load __path_load,
    read::get __path_get,
    read::sql __path_sql,
    read::export __path_export,
    read::tables __path_tables,
    search::search __path_search,
    search::create_index __path_create_index,
    search::drop_index __path_drop_index,
    search::list_indexes __path_list_indexes,
    history::log __path_log,
    history::commit __path_commit,
    history::history __path_history,
    diff::diff __path_diff,
    diff::branch_diff __path_branch_diff,
    diff::changes __path_changes,
    consumers::list_consumers __path_list_consumers,
    consumers::commit_consumer __path_commit_consumer,
    consumers::delete_consumer __path_delete_consumer,
    merge::merge __path_merge,
    merge::revert __path_revert,
    merge::restore __path_restore,
    refs::create_branch __path_create_branch,
    refs::delete_branch __path_delete_branch,
    refs::list_branches __path_list_branches,
    refs::create_tag __path_create_tag,
    refs::delete_tag __path_delete_tag,
    refs::list_tags __path_list_tags,
    schema::show_schema __path_show_schema,
    schema::apply_schema __path_apply_schema,
    status::status __path_status,
    status::healthz __path_healthz,
    status::readyz __path_readyz,
    status::metrics __path_metrics,
    status::openapi __path_openapi,
}

fn route<Declared: Path>(handler: Route) -> (String, Method, Route) {
    let method = match Declared::methods().first() {
        Some(HttpMethod::Post) => Method::POST,
        Some(HttpMethod::Put) => Method::PUT,
        Some(HttpMethod::Delete) => Method::DELETE,
        _ => Method::GET,
    };
    (Declared::path(), method.clone(), handler.method(method))
}

pub fn register(config: &mut web::ServiceConfig) {
    let mut routes = all();
    while let Some((path, ..)) = routes.first() {
        let path = path.clone();
        let (mut resource, mut methods) = (web::resource(&path), Vec::new());
        for (_, method, route) in routes.extract_if(.., |(other, ..)| *other == path) {
            resource = resource.route(route);
            methods.push(method.to_string());
        }
        let allowed = methods.join(", ");
        let wrong_method = move || std::future::ready(wrong_method(&allowed));
        config.service(resource.default_service(web::to(wrong_method)));
    }
    config.default_service(web::to(no_route));
}

fn wrong_method(allowed: &str) -> HttpResponse {
    let error = Error::invalid("the route does not take this method");
    let error = error.with_hint(format!("use {allowed}"));
    let mut response = HttpResponse::MethodNotAllowed();
    response
        .insert_header(("allow", allowed))
        .json(json!({ "error": error }))
}

async fn no_route(_: HttpRequest) -> Reply {
    let error = Error::new(ErrorCode::NotFound, "there is no such route");
    Err(error.with_hint("/openapi.json lists the routes").into())
}

fn document() -> utoipa::openapi::OpenApi {
    let mut document = Api::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("bearer", bearer);
    add_error_responses(&mut document);
    document
}

/// The routes declare only their success, since they all fail in the same way.
fn add_error_responses(document: &mut utoipa::openapi::OpenApi) {
    const ALWAYS_ANSWERED: [&str; 2] = ["/healthz", "/openapi.json"];
    let body = Content::new(Some(Ref::from_schema_name("ErrorBody")));
    let error = ResponseBuilder::new()
        .description("An error")
        .content(JSON, body)
        .build();
    let paths = document.paths.paths.iter_mut();
    for (_, item) in paths.filter(|(path, _)| !ALWAYS_ANSWERED.contains(&path.as_str())) {
        let operations = [
            &mut item.get,
            &mut item.post,
            &mut item.put,
            &mut item.delete,
        ];
        for operation in operations.into_iter().flatten() {
            let responses = &mut operation.responses.responses;
            responses.insert("default".to_owned(), error.clone().into());
        }
    }
}

/// What any status but 200 comes with.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes how an `Error` serializes")]
struct ErrorBody {
    #[schema(inline)]
    error: ErrorFields,
}

/// It may have more fields, such as `type`, `key`, `line` and `column`.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes how an `Error` serializes")]
struct ErrorFields {
    code: String,
    message: String,
    hint: String,
    /// The commit that is in doubt.
    commit: Option<String>,
}
