//! What clients hold of the server: connections and streams, each within a budget.

use std::any::Any;
use std::sync::Arc;

use ferryline_engine::telemetry::Share;
use ferryline_protocol::{Error, ErrorCode, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::server::Service;

pub struct Budget {
    setting: &'static str,
    gauge: &'static str,
    free: Arc<Semaphore>,
}

/// One place in a budget, until it is dropped.
pub struct Taken {
    _permit: OwnedSemaphorePermit,
    _counted: Share,
}

impl Budget {
    pub fn new(setting: &'static str, size: usize, gauge: &'static str) -> Self {
        let free = Arc::new(Semaphore::new(size));
        Self {
            setting,
            gauge,
            free,
        }
    }

    /// It refuses at once, since a client that waited here would hold even more.
    pub fn take(&self) -> Result<Taken> {
        let permit = self.free.clone().try_acquire_owned().map_err(|_| {
            let message = format!("the server is at its limit, http.{}", self.setting);
            Error::new(ErrorCode::Overloaded, message)
        })?;
        Ok(Taken {
            _permit: permit,
            _counted: Share::of(metrics::gauge!(self.gauge), 1),
        })
    }
}

/// How many connections to serve, and how many more to accept only in order to refuse them. Both
/// leave the store enough descriptors for its own files and sockets.
pub fn capacity(max_connections: usize) -> (usize, usize) {
    const MOST_SPARED: usize = 2048;
    let descriptors = descriptor_limit();
    let spared = (descriptors / 2).min(MOST_SPARED);
    let served = max_connections.min(descriptors - spared);
    if served < max_connections {
        tracing::info!(
            served,
            descriptors,
            "the limit on open files lowers http.max_connections"
        );
    }
    (served, spared / 4)
}

#[cfg(unix)]
fn descriptor_limit() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().ok();
    (limit.and_then(|limit| limit.try_into().ok())).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn descriptor_limit() -> usize {
    usize::MAX
}

/// One open connection. Past the limit, its first request gets the error.
pub struct Connection(pub Result<Taken>);

impl Connection {
    pub fn open(socket: &dyn Any, service: &Service) -> Self {
        if let Some(socket) = socket.downcast_ref() {
            limit_unread_time(socket, service);
        }
        Self(service.connections.take())
    }
}

/// actix never gives up on a client that stops reading its answer, but Linux can.
#[cfg(target_os = "linux")]
fn limit_unread_time(socket: &tokio::net::TcpStream, service: &Service) {
    let timeout = Some(service.limits().client_timeout);
    if let Err(fault) = socket2::SockRef::from(socket).set_tcp_user_timeout(timeout) {
        tracing::debug!(%fault, "a connection has no limit on unread answers");
    }
}

#[cfg(not(target_os = "linux"))]
fn limit_unread_time(_: &tokio::net::TcpStream, _: &Service) {}
