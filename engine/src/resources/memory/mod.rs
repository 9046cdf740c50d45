//! One budget for what a handle keeps in memory.
//!
//! Caches get a fixed part. The rest is a pool that all work takes from while it runs, and of
//! which reads may have only some, so that they never leave writes without any. A small reserve
//! keeps streamed results going, since one that is half sent can no longer be refused.

mod pool;

use std::sync::{Arc, LazyLock};

use ferryline_protocol::Settings;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

pub use pool::{Held, Pool};

use crate::telemetry::{MEMORY_BYTES, MEMORY_LIMIT, Share};

/// The rest is for the program, its stacks, background work and the allocator's slack.
const PERCENT_OF_THE_CONTAINER: usize = 40;
const SHARE_OF_CACHES: usize = 3;
const SHARE_OF_FILTERS: usize = 3;
const SHARE_OF_HEADROOM: usize = 16;
const SHARE_OF_THE_RESERVE: usize = 16;
/// Where the system does not say what it has.
const ASSUMED_BYTES: usize = 4 << 30;

/// The pools of one handle.
pub struct Memory {
    /// Everything but the caches and the reserve.
    pub work: Arc<Pool>,
    /// Queries, searches, exports and their results.
    pub reads: Arc<Pool>,
    /// Counts the sorts, joins and aggregates of queries once more, against their own limit.
    pub(crate) sql: Arc<Pool>,
    /// For streamed results that have begun, while `reads` is full.
    pub(crate) reserve: Arc<Pool>,
    _limits: [Share; 4],
}

impl Memory {
    /// Settles `memory_bytes`, and lowers the budgets of the caches to fit into it.
    pub(crate) fn divide(settings: &mut Settings) -> Self {
        let by_default = || *CONTAINER_BYTES / 100 * PERCENT_OF_THE_CONTAINER;
        let total = *settings.memory_bytes.get_or_insert_with(by_default);
        let reserve = total / SHARE_OF_THE_RESERVE;
        let work = total - reserve - fit_caches(settings, total / SHARE_OF_CACHES);
        let reads = work / 3 * 2;
        let limits = [
            ("work", work),
            ("reads", reads),
            ("sql", settings.sql_memory_bytes),
            ("reserve", reserve),
        ];
        let pool = |setting, (name, limit): (&'static str, usize)| {
            Pool::new(
                setting,
                limit,
                metrics::gauge!(MEMORY_BYTES, "pool" => name),
            )
        };
        let shared = |at: usize| {
            pool("memory_bytes", limits[at]).with_headroom(limits[at].1 / SHARE_OF_HEADROOM)
        };
        let work = Arc::new(shared(0));
        Self {
            reads: Arc::new(shared(1).within(&work)),
            sql: Arc::new(pool("sql_memory_bytes", limits[2])),
            reserve: Arc::new(pool("memory_bytes", limits[3])),
            work,
            _limits: limits.map(|(name, limit)| {
                Share::of(metrics::gauge!(MEMORY_LIMIT, "pool" => name), limit)
            }),
        }
    }
}

/// Shrinks all the caches by the same factor, if they pass `room`. Returns what they then take.
fn fit_caches(settings: &mut Settings, room: usize) -> usize {
    // Few tables need all of this one, so it must not crowd out the others.
    settings.filter_cache_bytes = settings.filter_cache_bytes.min(room / SHARE_OF_FILTERS);
    // The checksums of index files take a sixteenth more, and history has three caches.
    let caches = [
        (&mut settings.index_cache_bytes, 17.0 / 16.0),
        (&mut settings.filter_cache_bytes, 1.0),
        (&mut settings.row_cache_bytes, 1.0),
        (&mut settings.data_cache_bytes, 1.0),
        (&mut settings.history_cache_bytes, 3.0),
        (&mut settings.search_cache_bytes, 1.0),
        (&mut settings.lance_cache_bytes, 1.0),
    ];
    let asked: f64 = caches
        .iter()
        .map(|(bytes, times)| **bytes as f64 * times)
        .sum();
    if asked > room as f64 {
        for (bytes, _) in caches {
            *bytes = (*bytes as f64 * room as f64 / asked) as usize;
        }
    }
    room.min(asked as usize)
}

static CONTAINER_BYTES: LazyLock<usize> =
    LazyLock::new(|| container_bytes().unwrap_or(ASSUMED_BYTES));

/// The tightest limit of this process's control groups, or else the machine's memory.
fn container_bytes() -> Option<usize> {
    let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, nothing);
    let limits = system.process(id).and_then(Process::cgroup_limits);
    let bytes = limits.map_or(system.total_memory(), |limits| limits.total_memory);
    bytes.try_into().ok().filter(|bytes| *bytes > 0)
}
