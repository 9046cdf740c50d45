//! Every tunable limit, with its default.

mod http;
mod peers;
mod retention;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use http::HttpSettings;
pub use peers::PeerSettings;
pub use retention::Retention;

use crate::text::{at_toml_key, parse_toml};
use crate::{Error, Result};

const MIB: usize = 1 << 20;
const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Limits and timeouts of one store handle. Handles on the same store may differ.
///
/// Start from [`Settings::default`] and assign fields, or use [`Settings::from_toml`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Most writes in one commit. 1, with `horizon = 0`, turns group commit off.
    pub max_batch_writes: usize,
    /// Bytes of rows at which a batch takes no more writes.
    pub max_batch_bytes: usize,
    /// Whether writes of different authors may share a commit.
    pub mix_authors: bool,
    /// Longest wait for acknowledged writers to return, as a share of the last publication's time.
    pub gather_share: f64,
    /// The least time from the start of one commit of a branch to the start of the next. More than
    /// a round trip means fewer requests, and slower answers.
    #[serde(with = "humantime_serde")]
    pub min_commit_interval: Duration,
    /// Most writes queued or in flight on one branch. Further callers wait.
    pub max_queue_entries: usize,
    /// Most bytes of rows queued or in flight on one branch. Further callers wait.
    pub max_queue_bytes: usize,

    /// How many commits' effects are kept for admitting writes that were prepared earlier.
    pub horizon: usize,
    /// Most keys in those effects. Past it, the oldest commits are forgotten early.
    pub max_horizon_keys: usize,
    /// Most keys and values of one table in a footprint. Past it, the whole table counts.
    pub max_footprint_keys: usize,
    /// Refusals after which a write gets a reservation.
    pub refusals_before_reservation: u32,
    /// The least that a first reservation holds other writes back. Each further refusal doubles it.
    #[serde(with = "humantime_serde")]
    pub reservation: Duration,
    /// The limit on a reservation. A write whose last preparation took over half of this gets twice
    /// that preparation's time instead, so that a slow one can still commit.
    #[serde(with = "humantime_serde")]
    pub max_reservation: Duration,

    /// How long a write may wait and retry before it fails uncommitted. The time of its first
    /// `refusals_before_reservation` + 3 preparations does not count.
    #[serde(with = "humantime_serde")]
    pub write_timeout: Duration,
    /// How long to seek the outcome of a failed conditional PUT before answering `in_doubt`.
    #[serde(with = "humantime_serde")]
    pub publish_timeout: Duration,
    /// How long a request to the object store may go without progress.
    #[serde(with = "humantime_serde")]
    pub request_timeout: Duration,
    /// Whether a request that is late is sent a second time. Those to a local folder never are.
    pub hedge: bool,
    /// How long an idempotency key is remembered, by the clock of the handle that records it.
    #[serde(with = "humantime_serde")]
    pub idempotency_ttl: Duration,

    /// How old a cached state may be for a read to skip the probe. At zero, every read is current.
    #[serde(with = "humantime_serde")]
    pub max_staleness: Duration,
    /// Whether each incremental refresh is compared with a full scan. It is on in debug builds.
    pub check_folds: bool,
    /// Most branch actors alive at once. Past it, the least recently used one makes room.
    pub max_actors: usize,
    /// How long an unused branch keeps its actor.
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    /// The longest wait before a branch whose actors keep failing gets another.
    #[serde(with = "humantime_serde")]
    pub max_restart_backoff: Duration,
    /// How long a process asks the others to pause when it keeps losing races to them.
    #[serde(with = "humantime_serde")]
    pub turn: Duration,
    /// The longest turn that it asks for, or waits for.
    #[serde(with = "humantime_serde")]
    pub max_turn: Duration,
    /// The least time between a busy publisher's looks for processes that want a turn.
    #[serde(with = "humantime_serde")]
    pub turn_look_interval: Duration,

    /// Whether a store in a local folder calls fsync. Without it, power loss can lose commits.
    pub fsync: bool,
    /// Most bytes of one table's rows that a catalog version holds. A larger commit stores a data
    /// file first, and so takes two round trips.
    pub max_carried_bytes: usize,
    /// Commits after which a checkpoint is due. At four times as many, writes wait for it.
    pub checkpoint_interval: usize,
    /// Bytes of commits after which a checkpoint is due. At four times as many, writes wait for it.
    pub checkpoint_bytes: usize,
    /// The time after a commit at which a checkpoint is due.
    #[serde(with = "humantime_serde")]
    pub checkpoint_delay: Duration,
    /// Bytes of one operation's rows from which it stages its own fragments.
    pub stage_bytes: usize,
    /// The size at which a fragment is full.
    pub fragment_bytes: usize,
    /// Fragments from which a table is compacted.
    pub compaction_fragments: usize,
    /// Unindexed rows from which an index is brought up to date.
    pub index_lag_rows: usize,
    /// Most rows that one load may set aside.
    pub max_rejects: usize,
    /// Most memory that those rows may take.
    pub max_reject_bytes: usize,
    /// Most bytes that a gzipped or Parquet file may decompress to.
    pub max_decompressed_bytes: u64,

    /// Most conflicts that a merge lists.
    pub max_conflicts: usize,
    /// How often a feed that waits looks for the commits of other processes.
    #[serde(with = "humantime_serde")]
    pub feed_poll_interval: Duration,
    /// Budget for caches, queues, request bodies, queries and results together. By default it is
    /// 40% of what the container, or else the machine, has.
    pub memory_bytes: Option<usize>,
    /// Budget for per-fragment indexes.
    pub index_cache_bytes: usize,
    /// Budget for the filters of large fragments, which take 3.7 bytes for each key and unique value.
    pub filter_cache_bytes: usize,
    /// Budget for the decoded rows of small fragments.
    pub row_cache_bytes: usize,
    /// Budget for the data files that rows are often read from, one by one.
    pub data_cache_bytes: usize,
    /// Budget for the states of recent commits, and again for their catalog versions and for their
    /// tables' manifests.
    pub history_cache_bytes: usize,
    /// Budget for the loaded parts of vector, BTree and full-text indexes.
    pub search_cache_bytes: usize,
    /// Budget for Lance's own metadata cache, which SQL uses.
    pub lance_cache_bytes: usize,

    /// Budget for the sorts, joins and aggregates of all running queries.
    pub sql_memory_bytes: usize,
    /// How long one query may run, and one condition or expression compute.
    #[serde(with = "humantime_serde")]
    pub sql_timeout: Duration,
    /// Most bytes, as Arrow, in the result of one lookup, or of one query that does not stream.
    pub max_result_bytes: usize,

    /// How long the versions of the catalogs and the registry outlive their commits, so that a
    /// writer which is paused for less need not ask. It is fixed when a store is created.
    #[serde(with = "humantime_serde")]
    pub safety_window: Duration,
    /// The history to keep when cleaning up by itself.
    pub retention: Retention,
    /// The limits of the HTTP front.
    pub http: HttpSettings,
    /// How commits are shared with other processes.
    pub peers: PeerSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_batch_writes: 32_768,
            max_batch_bytes: 32 * MIB,
            mix_authors: true,
            gather_share: 0.4,
            min_commit_interval: Duration::ZERO,
            max_queue_entries: 65_536,
            max_queue_bytes: 256 * MIB,
            horizon: 64,
            max_horizon_keys: 1 << 20,
            max_footprint_keys: 16_384,
            refusals_before_reservation: 2,
            reservation: Duration::from_millis(250),
            max_reservation: Duration::from_secs(16),
            write_timeout: Duration::from_secs(60),
            publish_timeout: Duration::from_secs(30),
            request_timeout: Duration::from_secs(30),
            hedge: true,
            idempotency_ttl: DAY,
            max_staleness: Duration::ZERO,
            check_folds: cfg!(debug_assertions),
            max_actors: 1024,
            idle_timeout: Duration::from_secs(300),
            max_restart_backoff: Duration::from_secs(2),
            turn: Duration::from_millis(750),
            max_turn: Duration::from_secs(16),
            turn_look_interval: Duration::from_millis(250),
            fsync: true,
            max_carried_bytes: 4 * MIB,
            checkpoint_interval: 64,
            checkpoint_bytes: 4 * MIB,
            checkpoint_delay: Duration::from_secs(5),
            stage_bytes: MIB,
            fragment_bytes: 32 * MIB,
            compaction_fragments: 16,
            index_lag_rows: 2048,
            max_rejects: 100_000,
            max_reject_bytes: 512 << 20,
            max_decompressed_bytes: 64 << 30,
            max_conflicts: 1000,
            feed_poll_interval: Duration::from_millis(500),
            memory_bytes: None,
            index_cache_bytes: 256 * MIB,
            filter_cache_bytes: 1024 * MIB,
            row_cache_bytes: 32 * MIB,
            data_cache_bytes: 256 * MIB,
            history_cache_bytes: 32 * MIB,
            search_cache_bytes: 512 * MIB,
            lance_cache_bytes: 64 * MIB,
            sql_memory_bytes: 1024 * MIB,
            sql_timeout: Duration::from_secs(120),
            max_result_bytes: 256 * MIB,
            safety_window: HOUR,
            retention: Retention::default(),
            http: HttpSettings::default(),
            peers: PeerSettings::default(),
        }
    }
}

impl Settings {
    /// Parses a settings file. What it leaves out keeps its default.
    pub fn from_toml(text: &str) -> Result<Self> {
        let settings: Self = parse_toml("settings", text)?;
        settings.check().map_err(|error| {
            let name = error
                .detail("setting")
                .and_then(|name| name.as_str())
                .unwrap_or_default()
                .to_owned();
            at_toml_key(text, &Vec::from_iter(name.split('.')), error)
        })?;
        Ok(settings)
    }

    /// Refuses values that cannot work. Opening a store calls this.
    pub fn check(&self) -> Result<()> {
        self.check_counts()?;
        self.check_times()?;
        require("gather_share", &self.gather_share, &(0.0..=1.0))?;
        self.peers.check()?;
        self.http.check()
    }

    fn check_counts(&self) -> Result<()> {
        // Arrow's 32-bit offsets and the semaphores' 32-bit permits set the upper ends.
        for (name, value, range) in [
            ("max_batch_writes", self.max_batch_writes, 1..=1 << 24),
            ("max_batch_bytes", self.max_batch_bytes, 1..=512 * MIB),
            ("max_queue_entries", self.max_queue_entries, 1..=1 << 24),
            ("max_queue_bytes", self.max_queue_bytes, 1..=4095 * MIB),
            ("max_actors", self.max_actors, 1..=1 << 20),
            ("sql_memory_bytes", self.sql_memory_bytes, 1..=usize::MAX),
            ("max_result_bytes", self.max_result_bytes, 1..=usize::MAX),
            ("max_conflicts", self.max_conflicts, 1..=1 << 20),
            ("horizon", self.horizon, 0..=1 << 16),
            ("max_horizon_keys", self.max_horizon_keys, 1..=1 << 30),
            ("max_footprint_keys", self.max_footprint_keys, 1..=1 << 30),
            ("max_carried_bytes", self.max_carried_bytes, 0..=64 * MIB),
            ("checkpoint_interval", self.checkpoint_interval, 1..=4096),
            ("checkpoint_bytes", self.checkpoint_bytes, 1..=64 * MIB),
            ("stage_bytes", self.stage_bytes, 1..=256 * MIB),
            ("fragment_bytes", self.fragment_bytes, 1024..=512 * MIB),
            (
                "compaction_fragments",
                self.compaction_fragments,
                2..=1 << 24,
            ),
        ] {
            require(name, &value, &range)?;
        }
        if let Some(bytes) = &self.memory_bytes {
            require("memory_bytes", bytes, &(16 * MIB..=1 << 50))?;
        }
        let refusals = &self.refusals_before_reservation;
        require("refusals_before_reservation", refusals, &(1..=1000))
    }

    fn check_times(&self) -> Result<()> {
        for (name, value) in [
            ("reservation", self.reservation),
            ("write_timeout", self.write_timeout),
            ("publish_timeout", self.publish_timeout),
            ("request_timeout", self.request_timeout),
            ("idle_timeout", self.idle_timeout),
            ("max_restart_backoff", self.max_restart_backoff),
            ("checkpoint_delay", self.checkpoint_delay),
            ("turn", self.turn),
            ("feed_poll_interval", self.feed_poll_interval),
            ("sql_timeout", self.sql_timeout),
        ] {
            require(name, &value, &(Duration::from_millis(1)..=DAY))?;
        }
        require(
            "max_reservation",
            &self.max_reservation,
            &(self.reservation..=DAY),
        )?;
        require("max_turn", &self.max_turn, &(self.turn..=DAY))?;
        for (name, value) in [
            ("max_staleness", self.max_staleness),
            ("turn_look_interval", self.turn_look_interval),
        ] {
            require(name, &value, &(Duration::ZERO..=DAY))?;
        }
        let intervals = Duration::ZERO..=self.write_timeout / 4;
        require("min_commit_interval", &self.min_commit_interval, &intervals)?;
        require(
            "safety_window",
            &self.safety_window,
            &(Duration::from_secs(1)..=365 * DAY),
        )?;
        require(
            "retention.interval",
            &self.retention.interval,
            &(Duration::from_millis(1)..=365 * DAY),
        )?;
        let ttls = Duration::from_millis(1)..=3650 * DAY;
        require("idempotency_ttl", &self.idempotency_ttl, &ttls)
    }
}

fn require<T>(name: &str, value: &T, range: &std::ops::RangeInclusive<T>) -> Result<()>
where
    T: PartialOrd + std::fmt::Debug,
{
    if range.contains(value) {
        return Ok(());
    }
    let (least, most) = (range.start(), range.end());
    Err(
        Error::invalid(format!("the setting {name} cannot be {value:?}"))
            .with_hint(format!("give a value from {least:?} to {most:?}"))
            .with("setting", name),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_changes_only_what_it_names() {
        let expected = Settings {
            horizon: 0,
            write_timeout: Duration::from_millis(1500),
            ..Settings::default()
        };
        let text = "horizon = 0\nwrite_timeout = '1s 500ms'";
        assert_eq!(Settings::from_toml(text), Ok(expected));
    }

    #[test]
    fn nonsense_is_refused_by_name() {
        for (text, name) in [
            ("max_batch_writes = 0", "max_batch_writes"),
            ("gather_share = nan", "gather_share"),
            ("write_timeout = '0s'", "write_timeout"),
            ("horizen = 3", "horizen"),
            ("horizon = 1000000", "horizon"),
            ("reservation = '1m'", "max_reservation"),
            ("min_commit_interval = '1m'", "min_commit_interval"),
            ("max_actors = 0", "max_actors"),
            ("turn = '1m'", "max_turn"),
            ("peers.listen = '7422'", "peers.listen"),
            ("peers.advertise = 'http://a:1'", "peers.advertise"),
            ("idempotency_ttl = '0s'", "idempotency_ttl"),
        ] {
            let error = Settings::from_toml(text).unwrap_err();
            assert!(error.message().contains(name), "{error}");
        }
    }
}
