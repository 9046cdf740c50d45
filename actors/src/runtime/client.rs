//! How a caller reaches a branch's actor, whichever one that is by now.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use actix::Addr;
use ferryline_engine::{Engine, Error, Result, Snapshot};
use ferryline_protocol::text::quoted;
use ferryline_protocol::{ErrorCode, check_ref_name};
use parking_lot::RwLock;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::activity::{Activities, Activity};
use super::link::{Lease, Link};
use super::supervisor::Find;
use super::{Reply, Supervisor, closed};
use crate::peers::Peers;
use crate::scheduler::Question;

/// How many actors one call tries before it gives up.
pub const MAX_EVICTIONS: usize = 8;

/// What all the calls of one store share.
pub struct Runtime {
    pub engine: Arc<Engine>,
    pub peers: Arc<Peers>,
    pub supervisor: Addr<Supervisor>,
    pub activities: Arc<Activities>,
    arrivals: AtomicU64,
}

impl Runtime {
    pub fn new(
        engine: Arc<Engine>,
        peers: Arc<Peers>,
        supervisor: Addr<Supervisor>,
        activities: Arc<Activities>,
    ) -> Self {
        let arrivals = AtomicU64::new(0);
        Self {
            engine,
            peers,
            supervisor,
            activities,
            arrivals,
        }
    }

    /// A new write's place in the order of arrival.
    pub fn next_sequence(&self) -> u64 {
        self.arrivals.fetch_add(1, Ordering::Relaxed)
    }
}

pub struct BranchClient {
    pub runtime: Arc<Runtime>,
    pub name: Arc<str>,
    /// The actor that was last used, so that a write need not ask the supervisor.
    link: RwLock<Weak<Link>>,
    activity: OnceLock<Arc<Activity>>,
}

impl BranchClient {
    pub fn new(runtime: Arc<Runtime>, name: Arc<str>) -> Self {
        let link = RwLock::default();
        Self {
            runtime,
            name,
            link,
            activity: OnceLock::new(),
        }
    }

    pub fn activity(&self) -> &Activity {
        self.activity
            .get_or_init(|| self.runtime.activities.of(&self.name))
    }

    /// A state that was the head less than `max_age` ago.
    pub async fn read(&self, max_age: Duration) -> Result<Snapshot> {
        for _ in 0..MAX_EVICTIONS {
            let lease = self.lease().await?;
            if let Some(recent) = lease.inbox.head_within(max_age) {
                return Ok(recent);
            }
            match lease.ask(Question::CurrentState).await {
                Reply::State(state) => return Ok(state),
                Reply::Failed(error) => return Err(error.into()),
                _ => {}
            }
        }
        Err(self.keeps_stopping())
    }

    /// A hold on the branch's running actor.
    pub async fn lease(&self) -> Result<Lease> {
        let known = self.link.read().upgrade();
        match known.and_then(|link| link.lease()) {
            Some(lease) => Ok(lease),
            None => Box::pin(self.find_actor()).await,
        }
    }

    async fn find_actor(&self) -> Result<Lease> {
        check_ref_name(&self.name)?;
        let (caller, found) = oneshot::channel();
        self.runtime
            .supervisor
            .do_send(Find(self.name.clone(), caller));
        let found = timeout(self.runtime.engine.settings.write_timeout, found).await;
        let lease = found.map_err(|_| no_room())?.map_err(|_| closed())??;
        *self.link.write() = Arc::downgrade(&lease);
        Ok(lease)
    }

    pub fn keeps_stopping(&self) -> Error {
        let branch = quoted(&self.name);
        Error::unavailable(format!("the actor of branch {branch} keeps being evicted"))
    }
}

fn no_room() -> Error {
    Error::new(
        ErrorCode::Overloaded,
        "the branch got no actor before the deadline",
    )
    .with_hint("nothing was committed; try again later, or raise max_actors")
}
