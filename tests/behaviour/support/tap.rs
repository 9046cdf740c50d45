//! Records a handle's requests, and holds or fails the ones that a test picks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use async_trait::async_trait;
use ferryline::object_store::{Error, Result};
use ferryline::sim::store::Interceptor;
pub use ferryline::sim::store::{Request, Verb};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Timeline;

/// Whether the store has acted on the request yet.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum When {
    Before,
    After,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    TimeOut,
    AlreadyExists,
    /// The credentials are refused.
    Refused,
    /// The file system gives this error.
    Io(std::io::ErrorKind),
    Panic,
}

struct Rule {
    when: When,
    picks: Box<dyn Fn(&Request) -> bool + Send + Sync>,
    /// Without one, the request is held.
    fault: Option<Fault>,
    hits: watch::Sender<usize>,
    lifted: watch::Receiver<()>,
}

/// A rule that is in force until this is dropped.
#[must_use]
pub struct Gate {
    hits: watch::Receiver<usize>,
    _lift: watch::Sender<()>,
}

impl Gate {
    pub async fn reached(&mut self, requests: usize) {
        self.hits.wait_for(|hits| *hits >= requests).await.unwrap();
    }

    pub fn hits(&self) -> usize {
        *self.hits.borrow()
    }

    pub fn open(self) {}
}

#[derive(Default)]
pub struct Tap {
    requests: Mutex<Vec<Request>>,
    rules: Mutex<Vec<Arc<Rule>>>,
    time: Arc<Timeline>,
}

pub trait Picks: Fn(&Request) -> bool + Send + Sync + 'static {}
impl<F: Fn(&Request) -> bool + Send + Sync + 'static> Picks for F {}

impl Tap {
    pub fn new(time: Arc<Timeline>) -> Self {
        Self {
            time,
            ..Self::default()
        }
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock())
    }

    /// The verbs of the requests since the last call, sorted.
    pub fn take_verbs(&self) -> Vec<Verb> {
        let mut verbs: Vec<Verb> = self.take().iter().map(|request| request.verb).collect();
        verbs.sort();
        verbs
    }

    pub fn hold(&self, when: When, picks: impl Picks) -> Gate {
        self.add(when, None, picks)
    }

    pub fn fail(&self, when: When, fault: Fault, picks: impl Picks) -> Gate {
        self.add(when, Some(fault), picks)
    }

    fn add(&self, when: When, fault: Option<Fault>, picks: impl Picks) -> Gate {
        let ((hits_sender, hits), (_lift, lifted)) = (watch::channel(0), watch::channel(()));
        self.rules.lock().push(Arc::new(Rule {
            when,
            picks: Box::new(picks),
            fault,
            hits: hits_sender,
            lifted,
        }));
        Gate { hits, _lift }
    }

    async fn apply(&self, when: When, request: &Request) -> Result<()> {
        // A held request also meets the rules that are added while it waits.
        let rules = (0..).map_while(|position| self.rules.lock().get(position).cloned());
        for rule in rules {
            let in_force = rule.when == when && rule.lifted.has_changed().is_ok();
            if !in_force || !(rule.picks)(request) {
                continue;
            }
            rule.hits.send_modify(|hits| *hits += 1);
            let (path, source) = (request.path.to_string(), "injected time-out".into());
            match rule.fault {
                None => drop(rule.lifted.clone().changed().await),
                Some(Fault::TimeOut) => {
                    return Err(Error::Generic {
                        store: "tap",
                        source,
                    });
                }
                Some(Fault::AlreadyExists) => return Err(Error::AlreadyExists { path, source }),
                Some(Fault::Refused) => return Err(Error::PermissionDenied { path, source }),
                Some(Fault::Io(kind)) => {
                    let (store, source) = ("tap", std::io::Error::from(kind).into());
                    return Err(Error::Generic { store, source });
                }
                Some(Fault::Panic) => panic!("injected panic"),
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tap")
    }
}

#[async_trait]
impl Interceptor for Tap {
    async fn before(&self, request: &Request) -> Result<()> {
        self.requests.lock().push(request.clone());
        self.apply(When::Before, request).await
    }

    async fn after(&self, request: &Request) -> Result<()> {
        self.apply(When::After, request).await
    }

    fn written_at(&self, object: &ferryline::object_store::ObjectMeta) -> SystemTime {
        self.time.shows(object.last_modified.into())
    }
}

pub fn everything(_: &Request) -> bool {
    true
}

/// The conditional PUT that decides a commit.
pub fn commits(request: &Request) -> bool {
    request.verb == Verb::Create && request.path.as_ref().starts_with("__manifest/")
}

pub fn puts(request: &Request) -> bool {
    matches!(request.verb, Verb::Put | Verb::Create)
}

/// The PUT of a table's data file.
pub fn data_puts(request: &Request) -> bool {
    let path = request.path.as_ref();
    request.verb == Verb::Put && path.starts_with("tables/") && path.contains("/data/")
}

/// The conditional PUT that changes the branches or the tags.
pub fn registry_edits(request: &Request) -> bool {
    request.verb == Verb::Create && request.path.extension() == Some("json")
}

/// Any request about the markers by which processes take turns.
pub fn turn_markers(request: &Request) -> bool {
    request.path.as_ref().contains("/_turns")
}

/// Any request about the object that a handle's first creates race for.
pub fn create_checks(request: &Request) -> bool {
    request.path.as_ref().starts_with("_cleanup/check-")
}

pub fn gets(request: &Request) -> bool {
    request.verb == Verb::Get
}

pub fn table_gets(request: &Request) -> bool {
    gets(request) && request.path.as_ref().starts_with("tables/")
}

/// Only some of the requests that `picks` picks, by their position among them.
pub fn nth(
    wanted: impl Fn(usize) -> bool + Send + Sync + 'static,
    picks: impl Picks,
) -> impl Picks {
    let seen = AtomicUsize::new(0);
    move |request: &Request| picks(request) && wanted(seen.fetch_add(1, Ordering::SeqCst))
}

pub fn first(picks: impl Picks) -> impl Picks {
    nth(|position| position == 0, picks)
}

/// The conditional PUT that stores a table version as plain Lance.
pub fn materializations(request: &Request) -> bool {
    request.verb == Verb::Create && request.path.as_ref().starts_with("tables/")
}

pub fn table_puts(request: &Request) -> bool {
    puts(request) && request.path.as_ref().starts_with("tables/")
}

/// Runs `work` up to a gate, then `meanwhile`, and then the rest of `work`.
pub async fn paused_at<T>(
    mut gate: Gate,
    work: impl IntoFuture<Output = T>,
    meanwhile: impl Future<Output = ()>,
) -> T {
    let mut work = std::pin::pin!(work.into_future());
    tokio::select! {
        _ = &mut work => panic!("it never reached the gate"),
        () = gate.reached(1) => meanwhile.await,
    }
    gate.open();
    work.await
}
