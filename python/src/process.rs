//! What one process has one of: its threads, and the queue of what Python has yet to hear.

use std::fmt::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};
use ferryline::http::Prometheus;
use ferryline::{Error, Result};
use pyo3::prelude::*;
use tokio::runtime::Runtime;
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::boundary::without_gil;
use crate::call::raise;

/// Further lines are dropped while Python is this far behind.
const MAX_WAITING_LINES: usize = 10_000;

static RUNTIME: LazyLock<Result<(Runtime, Prometheus)>> = LazyLock::new(start);
static EVENTS: LazyLock<(Sender<Event>, Receiver<Event>)> =
    LazyLock::new(crossbeam_channel::unbounded);
static WAITING_LINES: AtomicUsize = AtomicUsize::new(0);
static LOGS_DEBUG: AtomicBool = AtomicBool::new(false);

/// A call that has ended by its token, or a line for the log with its level, or neither.
type Event = (Option<u64>, Option<(u8, String)>);

fn start() -> Result<(Runtime, Prometheus)> {
    let lines = Lines.with_filter(filter_fn(is_wanted));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines))
        .map_err(Error::internal)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("ferryline-calls")
        .enable_all()
        .build();
    let runtime =
        runtime.map_err(|fault| Error::unavailable(format!("cannot start threads: {fault}")))?;
    Ok((runtime, Prometheus::install()?))
}

pub fn runtime() -> Result<&'static Runtime> {
    Ok(&RUNTIME.as_ref().map_err(Clone::clone)?.0)
}

pub fn log_debug(wanted: bool) {
    LOGS_DEBUG.store(wanted, Relaxed);
}

pub fn announce(token: u64) {
    EVENTS.0.send((Some(token), None)).ok();
}

/// Waits for one event at least, and returns all that there are.
#[pyfunction]
pub fn events(py: Python<'_>) -> Vec<Event> {
    let events = without_gil(py, || {
        Vec::from_iter(EVENTS.1.recv().into_iter().chain(EVENTS.1.try_iter()))
    });
    WAITING_LINES.fetch_sub(
        events.iter().filter(|(_, line)| line.is_some()).count(),
        Relaxed,
    );
    events
}

/// Ends a wait for events.
#[pyfunction]
pub fn wake() {
    EVENTS.0.send((None, None)).ok();
}

#[pyfunction]
pub fn metrics() -> PyResult<String> {
    Ok(RUNTIME
        .as_ref()
        .map_err(|error| raise(error.clone()))?
        .1
        .render())
}

/// Below a warning, other libraries log whole requests, credentials included.
fn is_wanted(line: &Metadata<'_>) -> bool {
    let level = if line.target().starts_with("ferryline") {
        Level::DEBUG
    } else {
        Level::WARN
    };
    *line.level() <= if line.is_event() { level } else { Level::WARN }
}

struct Lines;

/// The fields of a span, such as the branch that the work is for.
struct SpanFields(String);

fn add_field(line: &mut String, field: &Field, value: &dyn std::fmt::Debug) {
    _ = match field.name() {
        "message" => write!(line, "{value:?}"),
        name => write!(line, " {name}={value:?}"),
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = String::new();
        attributes.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            add_field(&mut fields, field, value)
        });
        context
            .span(id)
            .inspect(|span| span.extensions_mut().insert(SpanFields(fields.clone())));
    }

    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ if LOGS_DEBUG.load(Relaxed) => 10,
            _ => return,
        };
        if WAITING_LINES.load(Relaxed) < MAX_WAITING_LINES {
            let mut line = String::new();
            event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
                add_field(&mut line, field, value)
            });
            for span in context.event_scope(event).into_iter().flatten() {
                line.extend(
                    span.extensions()
                        .get::<SpanFields>()
                        .map(|fields| &*fields.0),
                );
            }
            WAITING_LINES.fetch_add(1, Relaxed);
            EVENTS.0.send((None, Some((level, line)))).ok();
        }
    }
}
