//! The name and meaning of every metric. Labels come from fixed sets, never from users' names.

macro_rules! metrics {
    ($($describe:ident $constant:ident $name:literal $meaning:literal;)*) => {
        $(#[doc = $meaning] pub const $constant: &str = concat!("ferryline_", $name);)*

        /// Gives the installed recorder each metric's help text.
        pub fn describe() {
            $(metrics::$describe!($constant, $meaning);)*
        }
    };
}

metrics! {
    describe_counter WRITES "writes_total" "Writes, loads, transactions, schema changes and branch deletes answered, by outcome.";
    describe_counter PREPARES "prepares_total" "Times that a write, a load or a transaction was prepared.";
    describe_counter COMMITS "commits_total" "Commits published, by kind.";
    describe_counter REFUSALS "refusals_total" "Entries sent back to be prepared again, by reason.";
    describe_counter RESERVATIONS "reservations_total" "Reservations given to refused entries.";
    describe_counter AUTHOR_CUTS "batches_cut_by_author_total" "Batches that left writes waiting because of their author.";
    describe_counter LOST_RACES "lost_races_total" "Publications that another process beat.";
    describe_counter TURNS "turns_total" "Turns between processes that were asked for, waited for or expired, by event.";
    describe_counter PUBLISH_RETRIES "publish_retries_total" "Conditional PUTs that failed and were read back.";
    describe_counter COMPLETIONS "completed_objects_total" "Missing objects put in place from a carried copy.";
    describe_counter REFRESHES "projection_refreshes_total" "Catalog states read from storage, by path.";
    describe_counter EVICTIONS "evictions_total" "Branch actors stopped, by reason.";
    describe_counter TABLE_OPENS "table_opens_total" "Table manifests decoded.";
    describe_counter INDEX_LOADS "index_loads_total" "Per-fragment indexes built from stored files.";
    describe_counter COMPACTIONS "compactions_total" "Background compactions, by outcome.";
    describe_counter STORE_REQUESTS "store_requests_total" "Requests to the object store, by operation.";
    describe_gauge ACTORS "actors" "Live branch actors.";
    describe_gauge ACTORS_AWAITED "actors_awaited" "Branches that wait for room among the actors, or for a back-off to end.";
    describe_gauge QUEUE_ENTRIES "queue_entries" "Writes queued or in flight.";
    describe_gauge QUEUE_BYTES "queue_bytes" "Bytes of rows queued or in flight.";
    describe_gauge HORIZON_KEYS "horizon_keys" "Keys held in effect logs.";
    describe_gauge CACHE_BYTES "cache_bytes" "Bytes held, by cache.";
    describe_gauge COMPACTION_BACKLOG "compaction_backlog" "Fragments in compactions that have not landed.";
    describe_histogram WRITE_DURATION "write_duration_seconds" "Time from a write's call to its answer.";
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
