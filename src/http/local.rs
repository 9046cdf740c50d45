//! Requests that reach the fronts through no socket, for the simulator and the fuzzer.

use std::sync::Arc;

use actix_web::{body, rt, test, web};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::Server;
use super::server::{Front, Service, app};
use crate::Store;

/// Posts to a route of a server of `store` that has no tokens. It gives the answer's status and body,
/// which is empty if it is cut short, or `None` if the server panics.
pub fn post(store: Store, path: String, body: Vec<u8>) -> BoxFuture<'static, Option<(u16, Bytes)>> {
    answer(store, Front::Native, path, body).boxed()
}

/// The same for a route of LanceDB's protocol.
pub fn post_to_lancedb(
    store: Store,
    path: String,
    body: Vec<u8>,
) -> BoxFuture<'static, Option<(u16, Bytes)>> {
    answer(store, Front::LanceDb, path, body).boxed()
}

async fn answer(store: Store, front: Front, path: String, body: Vec<u8>) -> Option<(u16, Bytes)> {
    let (service, (sender, answered)) = (
        Arc::new(Service::new(Server::builder(store), 1)),
        oneshot::channel(),
    );
    let serve = async move || {
        let app = test::init_service(app(web::Data::from(service), front)).await;
        let request = test::TestRequest::post().uri(&path).set_payload(body);
        let response = test::call_service(&app, request.to_request()).await;
        let status = response.status().as_u16();
        sender
            .send((
                status,
                body::to_bytes(response.into_body())
                    .await
                    .unwrap_or_default(),
            ))
            .ok();
    };
    // A server's futures cannot move between threads. A simulation has only one, which its system runs.
    match rt::System::try_current() {
        Some(system) => _ = system.arbiter().spawn_fn(|| drop(rt::spawn(serve()))),
        None => drop(tokio::task::spawn_blocking(|| {
            rt::System::new().block_on(serve())
        })),
    }
    answered.await.ok()
}
