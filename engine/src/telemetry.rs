//! The name and meaning of every metric. Labels come from fixed sets, never from users' names.

macro_rules! metrics {
    ($($describe:ident $constant:ident $name:literal $meaning:literal;)*) => {
        $(#[doc = $meaning] pub const $constant: &str = concat!("ferryline_", $name);)*

        /// Gives the installed recorder each metric's help text.
        pub fn describe() {
            $(metrics::$describe!($constant, $meaning);)*
        }

        /// Makes the series exist at zero, so that a rate sees their first step.
        pub fn register() {
            $(for labels in known_labels($constant) {
                register!($describe, $constant, labels);
            })*
        }
    };
}

macro_rules! register {
    (describe_counter, $name:expr, $labels:expr) => {
        drop(metrics::counter!($name, $labels))
    };
    (describe_gauge, $name:expr, $labels:expr) => {
        drop(metrics::gauge!($name, $labels))
    };
    (describe_histogram, $name:expr, $labels:expr) => {
        drop(metrics::histogram!($name, $labels))
    };
}

/// The labels of the series that dashboards and alerts rest on. Others appear on first use.
fn known_labels(metric: &str) -> Vec<Vec<metrics::Label>> {
    let (label, values) = match metric {
        WRITES => (
            "outcome",
            "ok overloaded unavailable in_doubt corrupt misconfigured internal",
        ),
        COMMITS => ("kind", "write maintenance"),
        REFUSALS => ("reason", "batch commit horizon"),
        TURNS => ("event", "asked waited expired"),
        FORWARDS => ("outcome", "answered returned unsent lost"),
        PEER_REFUSALS => ("reason", "handshake unknown lapsed malformed full"),
        REFRESHES => ("path", "incremental full"),
        EVICTIONS => ("reason", "idle capacity failed_refresh in_doubt panic"),
        CLEANUPS | INDEX_UPDATES | CHECKPOINTS => ("outcome", "ok failed"),
        COMPACTIONS => ("outcome", "landed failed"),
        STORE_REQUESTS | STORE_REQUEST_DURATION => ("op", "get head put create list"),
        STORE_FAILURES => ("kind", "throttled refused full other"),
        HEDGES => ("outcome", "won lost"),
        MEMORY_BYTES | MEMORY_LIMIT => ("pool", "work reads sql reserve"),
        CACHE_BYTES => ("cache", "index filters rows commits versions tables sums"),
        HTTP_REQUESTS | HTTP_REQUEST_DURATION => return Vec::new(),
        _ => return vec![Vec::new()],
    };
    let series = |value| vec![metrics::Label::new(label, value)];
    values.split(' ').map(series).collect()
}

metrics! {
    describe_counter WRITES "writes_total" "Writes, loads, transactions and other changes to a branch answered, by outcome.";
    describe_counter PREPARES "prepares_total" "Times that a write, a load or a transaction was prepared.";
    describe_counter COMMITS "commits_total" "Commits published, by kind.";
    describe_counter REFUSALS "refusals_total" "Entries sent back to be prepared again, by reason.";
    describe_counter RESERVATIONS "reservations_total" "Reservations given to refused entries.";
    describe_counter AUTHOR_CUTS "batches_cut_by_author_total" "Batches that left writes waiting because of their author.";
    describe_counter LOST_RACES "lost_races_total" "Publications that another process beat.";
    describe_counter TURNS "turns_total" "Turns between processes that were asked for, waited for or expired, by event.";
    describe_counter FORWARDS "forwards_total" "Writes sent to a branch's publisher, by outcome.";
    describe_counter STAND_BACKS "stand_backs_total" "Times that this process paused a branch for one commit of another.";
    describe_counter PEER_FAILURES "peer_failures_total" "Times that a publisher could not be reached, or fell silent.";
    describe_counter PEER_REFUSALS "peer_refusals_total" "Connections from other processes that were refused or cut, by reason.";
    describe_counter PUBLISH_RETRIES "publish_retries_total" "Conditional PUTs that failed and were read back.";
    describe_counter COMPLETIONS "completed_objects_total" "Missing objects of a commit of format 1 that were put in place.";
    describe_counter REFRESHES "projection_refreshes_total" "Catalog states read from storage, by path.";
    describe_counter EVICTIONS "evictions_total" "Branch actors stopped, by reason.";
    describe_counter TABLE_OPENS "table_opens_total" "Table manifests decoded.";
    describe_counter INDEX_WAITS "index_waits_total" "Commits that waited for a search index to catch up.";
    describe_counter INDEX_BLOCKS "index_blocks_total" "Blocks read of the stored indexes of keys and unique values.";
    describe_counter INDEX_LOADS "index_loads_total" "Per-fragment indexes built from stored files.";
    describe_counter CHECKPOINTS "checkpoints_total" "Checkpoints that were cut, by outcome.";
    describe_counter CHECKPOINT_WAITS "checkpoint_waits_total" "Commits that waited for a checkpoint, because the tail was at its limit.";
    describe_counter MATERIALIZATIONS "materializations_total" "Table versions stored as plain Lance, for a checkpoint or to be handed out.";
    describe_counter COMPACTIONS "compactions_total" "Background compactions, by outcome.";
    describe_counter INDEX_UPDATES "index_updates_total" "Background builds of a segment of a search index, by outcome.";
    describe_counter CLEANUPS "cleanups_total" "Cleanups that ended, by outcome.";
    describe_counter CLEANED_OBJECTS "cleaned_objects_total" "Objects that cleanups removed.";
    describe_counter CLEANED_BYTES "cleaned_bytes_total" "Bytes that cleanups removed.";
    describe_counter STORE_REQUESTS "store_requests_total" "Requests to the object store, by operation.";
    describe_counter STORE_FAILURES "store_failures_total" "Requests to the object store that failed, by kind.";
    describe_counter STORE_RETRIES "store_retries_total" "Requests that failed and were sent again.";
    describe_counter HEDGES "hedges_total" "Twins sent for late requests, by whether the twin won.";
    describe_counter MEMORY_REFUSALS "memory_refusals_total" "Times that work got no room in a memory budget.";
    describe_counter HTTP_REQUESTS "http_requests_total" "HTTP requests answered, by route and status.";
    describe_gauge STORE_UNWRITABLE "store_unwritable" "Stores whose latest writes failed.";
    describe_gauge MEMORY_BYTES "memory_bytes" "Bytes of the memory budget in use, by pool.";
    describe_gauge MEMORY_LIMIT "memory_limit_bytes" "The size of the memory budget, by pool.";
    describe_gauge QUERIES "queries" "Queries and searches that have not ended.";
    describe_gauge HTTP_CONNECTIONS "http_connections" "Open HTTP connections.";
    describe_gauge PEER_CONNECTIONS "peer_connections" "Open connections to and from other processes.";
    describe_gauge HTTP_HELD_BYTES "http_held_bytes" "Bytes of request bodies that are held.";
    describe_gauge HTTP_STREAMS "http_streams" "Loads and exports that are streaming.";
    describe_gauge ACTORS "actors" "Live branch actors.";
    describe_gauge ACTORS_AWAITED "actors_awaited" "Branches that wait for room among the actors, or for a back-off to end.";
    describe_gauge QUEUE_ENTRIES "queue_entries" "Writes queued or in flight.";
    describe_gauge QUEUE_BYTES "queue_bytes" "Bytes of rows queued or in flight.";
    describe_gauge QUEUE_WAITERS "queue_waiters" "Callers that wait for room in a queue.";
    describe_gauge HORIZON_KEYS "horizon_keys" "Keys held in effect logs.";
    describe_gauge CACHE_BYTES "cache_bytes" "Bytes held, by cache.";
    describe_gauge TAIL_BYTES "tail_bytes" "Bytes of commits since the last checkpoint, over the branches that have an actor.";
    describe_gauge COMPACTION_BACKLOG "compaction_backlog" "Fragments in compactions that have not landed.";
    describe_gauge INDEX_BUILDS "index_builds" "Segments of search indexes that are being built or wait for their turn.";
    describe_gauge UNINDEXED_ROWS "unindexed_rows" "Rows that a search index does not cover yet, over the branches that are being written.";
    describe_histogram WRITE_DURATION "write_duration_seconds" "Time from a write's call to its answer.";
    describe_histogram HTTP_REQUEST_DURATION "http_request_duration_seconds" "Time from an HTTP request to the start of its answer, by route.";
    describe_histogram QUEUE_WAIT "queue_wait_seconds" "Time from an entry's arrival to its admission.";
    describe_histogram PUBLISH_DURATION "publish_duration_seconds" "Time from a batch's admission to its outcome.";
    describe_histogram BATCH_WRITES "batch_writes" "Writes in each commit.";
    describe_histogram STORE_REQUEST_DURATION "store_request_duration_seconds" "Time that store requests take, by operation.";
}

/// One holder's part of a gauge that many add to. Dropping it takes that part away.
pub struct Share {
    gauge: metrics::Gauge,
    amount: usize,
}

impl Share {
    /// Adds `amount` to the gauge.
    pub fn of(gauge: metrics::Gauge, amount: usize) -> Self {
        gauge.increment(amount as f64);
        Self { gauge, amount }
    }

    /// Changes this holder's part.
    pub fn set(&mut self, amount: usize) {
        self.gauge.increment(amount as f64 - self.amount as f64);
        self.amount = amount;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
