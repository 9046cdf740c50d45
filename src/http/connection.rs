//! What clients hold of the server: connections, bytes and streams, each within a budget.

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

/// Part of a budget, until it is dropped.
pub struct Taken {
    permits: OwnedSemaphorePermit,
    counted: Share,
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
    pub fn take(&self, amount: usize) -> Result<Taken> {
        Ok(Taken {
            permits: self.permits(amount)?,
            counted: Share::of(metrics::gauge!(self.gauge), amount),
        })
    }

    pub fn take_more(&self, taken: &mut Taken, amount: usize) -> Result<()> {
        taken.permits.merge(self.permits(amount)?);
        taken.counted.set(taken.permits.num_permits());
        Ok(())
    }

    fn permits(&self, amount: usize) -> Result<OwnedSemaphorePermit> {
        let acquire = |amount| self.free.clone().try_acquire_many_owned(amount).ok();
        u32::try_from(amount).ok().and_then(acquire).ok_or_else(|| {
            let message = format!("the server is at its limit, http.{}", self.setting);
            Error::new(ErrorCode::Overloaded, message)
        })
    }
}

/// One open connection. Past the limit, its first request gets the error.
pub struct Connection(pub Result<Taken>);

impl Connection {
    pub fn open(socket: &dyn Any, service: &Service) -> Self {
        if let Some(socket) = socket.downcast_ref() {
            limit_unread_time(socket, service);
        }
        Self(service.connections.take(1))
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
