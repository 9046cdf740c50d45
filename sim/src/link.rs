//! One coordinator's connection to the store, with the run's delays and faults.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, PutPayload, Result};
use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::SmallRng;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::Workload;
use crate::faults::Mishap::{self, *};
use crate::faults::Trouble;
use crate::store::{Interceptor, Request, Verb};
use crate::world::World;

/// How many times its latency a slow or throttled request may take.
const SLOWDOWN: u32 = 10;
const STALL: u32 = 40;

#[derive(Debug)]
pub struct Link {
    pub world: Arc<World>,
    pub coordinator: usize,
    pub crashed: CancellationToken,
    pub random: Mutex<SmallRng>,
    /// Whether it leads to the place for backups, and not to the store.
    pub is_to_backup: bool,
}

fn failure(cause: &str) -> Error {
    Error::Generic {
        store: "simulated",
        source: cause.into(),
    }
}

/// A fault of the connection, after which the request is worth sending again.
fn broken(kind: HttpErrorKind, cause: &str) -> Error {
    Error::Generic {
        store: "simulated",
        source: HttpError::new(kind, std::io::Error::other(cause.to_owned())).into(),
    }
}

fn refused(request: &Request) -> Error {
    Error::PermissionDenied {
        path: request.path.to_string(),
        source: "a simulated fault".into(),
    }
}

fn already_exists(request: &Request) -> Error {
    Error::AlreadyExists {
        path: request.path.to_string(),
        source: "a simulated fault".into(),
    }
}

impl Link {
    fn up_to(&self, longest: Duration) -> Duration {
        match longest.is_zero() {
            true => longest,
            false => self.random.lock().random_range(Duration::ZERO..=longest),
        }
    }

    /// One of those that can befall a request at this step.
    fn mishap(&self, request: &Request, possible: &[Mishap]) -> Option<Mishap> {
        self.world
            .load_time()
            .filter(|_| self.world.options.faults)?;
        let needs_a_create = |mishap: &Mishap| matches!(mishap, FalselyExists | ExistsAfter);
        let drawn = self.world.plan.mishap(&mut self.random.lock());
        let mishap = drawn.filter(|mishap| {
            possible.contains(mishap) && (request.verb == Verb::Create || !needs_a_create(mishap))
        });
        mishap.inspect(|mishap| self.world.coverage.reach("request", mishap))
    }

    async fn delay(&self, length: Duration) {
        if !length.is_zero() {
            sleep(length).await;
        }
    }

    async fn lag(&self) {
        self.delay(self.up_to(self.world.options.round_trip() * SLOWDOWN))
            .await;
    }

    /// Holds or fails a request, or its answer, as the episodes of the moment demand.
    async fn weather(&self) -> Result<()> {
        if let Some(now) = self.world.load_time() {
            for episode in self.world.plan.at(now) {
                if matches!(episode.trouble, Trouble::Outage | Trouble::Throttling)
                    || episode.trouble == Trouble::Pause(self.coordinator)
                {
                    self.world.coverage.reach("episode", episode.trouble);
                }
                match episode.trouble {
                    Trouble::Outage => return Err(failure("connection refused")),
                    Trouble::Throttling if self.random.lock().random_bool(0.2) => {
                        return Err(failure("503 SlowDown"));
                    }
                    Trouble::Throttling => self.lag().await,
                    Trouble::Pause(victim) if victim == self.coordinator => {
                        sleep(episode.during.end - now).await
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn require_alive(&self) -> Result<()> {
        match self.crashed.is_cancelled() {
            true => Err(failure("the coordinator has crashed")),
            false => Ok(()),
        }
    }

    fn trace(&self, Request { verb, path, .. }: &Request) {
        if self.world.options.virtual_time {
            let time = self.world.time_of(Instant::now());
            self.world
                .trace
                .lock()
                .push(format!("{time:?} {} {verb:?} {path}", self.coordinator));
        }
    }
}

#[async_trait]
impl Interceptor for Link {
    // All of the latency comes first. Two half delays would be rounded up twice.
    async fn before(&self, request: &Request) -> Result<()> {
        let options = &self.world.options;
        self.require_alive()?;
        self.trace(request);
        self.world.requests.fetch_add(1, Ordering::Relaxed);
        self.delay(options.latency + self.up_to(options.jitter))
            .await;
        self.weather().await?;
        match self.mishap(
            request,
            &[FailsBefore, Refused, FalselyExists, Slow, Stalls],
        ) {
            Some(FailsBefore) => {
                return Err(broken(HttpErrorKind::Connect, "no connection"));
            }
            Some(Refused) => return Err(refused(request)),
            Some(FalselyExists) => {
                return Err(already_exists(request));
            }
            Some(Slow) => self.lag().await,
            Some(Stalls) => self.delay(self.world.options.round_trip() * STALL).await,
            _ => {}
        }
        // What was on its way at a crash may or may not arrive.
        self.require_alive().or_else(|crashed| {
            self.random
                .lock()
                .random::<bool>()
                .then_some(())
                .ok_or(crashed)
        })
    }

    async fn after(&self, request: &Request) -> Result<()> {
        self.weather().await?;
        match self.mishap(request, &[FailsAfter, ExistsAfter, Slow, Stalls]) {
            Some(FailsAfter) => {
                return Err(broken(HttpErrorKind::Interrupted, "the answer was lost"));
            }
            Some(ExistsAfter) => {
                return Err(already_exists(request));
            }
            Some(Slow) => self.lag().await,
            Some(Stalls) => self.delay(self.world.options.round_trip() * STALL).await,
            _ => {}
        }
        self.require_alive()
    }

    fn postponement(&self, request: &Request) -> Option<Duration> {
        let left = self.world.options.duration - self.world.load_time()?;
        // Squared, so that both the next round trips and the far future are met often.
        let share = || self.random.lock().random::<f64>().powi(2);
        self.mishap(request, &[LandsLate])
            .map(|_| left.mul_f64(share()))
    }

    fn stored(&self, path: &Path, body: PutPayload) {
        if self.is_to_backup {
            return;
        }
        if self.world.options.virtual_time {
            self.world
                .stamps
                .lock()
                .insert(path.clone(), self.world.now());
        }
        if self.world.options.workload == Workload::Mixed {
            self.world
                .archive
                .lock()
                .entry(path.clone())
                .or_insert(body);
        }
    }

    fn written_at(&self, object: &ObjectMeta) -> SystemTime {
        let stamp = self
            .world
            .stamps
            .lock()
            .get(&object.location)
            .copied()
            .filter(|_| !self.is_to_backup);
        stamp.unwrap_or_else(|| object.last_modified.into())
    }
}
