//! Settings that bring rare paths within reach of a short run.

use std::time::Duration;

use ferryline_protocol::Settings;
use rand::Rng;
use rand::rngs::SmallRng;

/// Draws small limits, and timeouts in proportion to a `round_trip`.
pub fn vary(mut settings: Settings, mut random: SmallRng, round_trip: Duration) -> Settings {
    let mut pick = |choices: &[usize]| choices[random.random_range(0..choices.len())];
    let trips = |count: usize| round_trip * count as u32;
    settings.max_batch_writes = pick(&[3, 1024, 1024]) as _;
    settings.horizon = pick(&[1, 4, 64]) as _;
    settings.max_footprint_keys = pick(&[2, 16_384, 16_384]) as _;
    settings.max_carried_bytes = pick(&[0, 4096, 1 << 20, 1 << 20]) as _;
    settings.checkpoint_interval = pick(&[1, 2, 8, 64]) as _;
    settings.checkpoint_bytes = pick(&[2048, 4 << 20, 4 << 20]);
    settings.checkpoint_delay = trips(pick(&[4, 3000]));
    settings.stage_bytes = pick(&[1, 1024, 1024, 1 << 20]) as _;
    settings.fragment_bytes = pick(&[4096, 32 << 20]) as _;
    settings.compaction_fragments = pick(&[2, 4, 16]) as _;
    settings.index_lag_rows = pick(&[1, 4, 8192]) as _;
    // Only with fragments this small do the writers outrun an index.
    if (settings.fragment_bytes, settings.index_lag_rows) == (4096, 4) {
        settings.fragment_bytes = 1024;
    }
    settings.max_actors = pick(&[2, 1024, 1024]) as _;
    settings.check_folds = pick(&[0, 0, 0, 1]) == 1;
    settings.mix_authors = pick(&[0, 1]) == 1;
    settings.hedge = pick(&[0, 1, 1, 1]) == 1;
    settings.memory_bytes = Some(pick(&[16 << 20, 1 << 30]));
    settings.request_timeout = trips(pick(&[20, 3000]));
    settings.publish_timeout = trips(pick(&[5, 50]));
    settings.write_timeout = trips(pick(&[100, 1000]));
    settings.idle_timeout = trips(pick(&[10, 3000]));
    settings.safety_window = Duration::from_secs(pick(&[1, 1, 3600]) as u64);
    (
        settings.turn,
        settings.max_turn,
        settings.turn_look_interval,
    ) = (trips(8), trips(64), trips(4));
    (settings.reservation, settings.max_reservation) = (trips(4), trips(64));
    settings.peers.timeout = trips(pick(&[4, 30]));
    settings.max_restart_backoff = trips(20);
    settings
}
