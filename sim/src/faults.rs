//! The faults of one run, drawn from its seed. Each run has only some kinds, so that no kind
//! hides what another would find.

use std::ops::Range;
use std::time::Duration;

use rand::Rng;
use rand::rngs::SmallRng;
use serde::Serialize;

const LARGEST_SKEW_MS: i64 = 10 * 60 * 1000;

/// What befalls one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mishap {
    FailsBefore,
    FailsAfter,
    /// It times out, and takes effect much later.
    LandsLate,
    /// A conditional PUT is told that the object exists, and it does not.
    FalselyExists,
    /// It is told so about its own bytes, as after a retry by the client.
    ExistsAfter,
    /// The store refuses its credentials.
    Refused,
    Slow,
    /// It hangs until it has had a twin, if there is one to spare.
    Stalls,
}

/// What befalls one packet between two coordinators.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Glitch {
    Delayed,
    Dropped,
    Doubled,
    Reset,
}

/// What goes on for a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    Outage,
    Throttling,
    /// None of this coordinator's requests, answers or packets moves.
    Pause(usize),
    /// No packet gets from the first to the second.
    Partition(usize, usize),
    /// It is cut off for good with its callers, and another takes its place.
    Crash(usize),
    /// It closes in good order, and another takes its place.
    Restart(usize),
    /// Its clock is off by these milliseconds.
    Skew(usize, i64),
}

#[derive(Debug, Clone, Serialize)]
pub struct Episode {
    pub trouble: Trouble,
    pub during: Range<Duration>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct FaultPlan {
    /// The chance of each, for every request.
    pub mishaps: Vec<(Mishap, f64)>,
    /// The same for every packet.
    pub glitches: Vec<(Glitch, f64)>,
    /// In the order of their starts.
    pub episodes: Vec<Episode>,
}

impl FaultPlan {
    pub fn draw(mut random: SmallRng, duration: Duration, coordinators: usize) -> Self {
        use Mishap::*;
        let mut plan = Self::default();
        for mishap in [
            FailsBefore,
            FailsAfter,
            LandsLate,
            FalselyExists,
            ExistsAfter,
            Refused,
            Slow,
            Stalls,
        ] {
            if random.random() {
                plan.mishaps
                    .push((mishap, random.random_range(0.002..0.03)));
            }
        }
        for glitch in [
            Glitch::Delayed,
            Glitch::Dropped,
            Glitch::Doubled,
            Glitch::Reset,
        ] {
            if random.random() {
                plan.glitches
                    .push((glitch, random.random_range(0.002..0.03)));
            }
        }
        for _ in 0..random.random_range(1..=6) {
            let victim = random.random_range(0..coordinators);
            let trouble = match random.random_range(0..11) {
                0 => Trouble::Outage,
                1 => Trouble::Throttling,
                2 | 3 => Trouble::Pause(victim),
                4 | 5 => Trouble::Crash(victim),
                8 | 9 => Trouble::Restart(victim),
                6 | 7 => Trouble::Partition(victim, random.random_range(0..coordinators)),
                _ => Trouble::Skew(
                    victim,
                    random.random_range(-LARGEST_SKEW_MS..=LARGEST_SKEW_MS),
                ),
            };
            let start = duration.mul_f64(random.random());
            let longest = match trouble {
                Trouble::Crash(_) | Trouble::Restart(_) => 0.0,
                Trouble::Outage | Trouble::Throttling => 0.15,
                Trouble::Pause(_) | Trouble::Partition(..) | Trouble::Skew(..) => 0.6,
            };
            let during =
                start..duration.min(start + duration.mul_f64(longest * random.random::<f64>()));
            plan.episodes.push(Episode { trouble, during });
        }
        plan.episodes.sort_by_key(|episode| episode.during.start);
        plan
    }

    pub fn mishap(&self, random: &mut SmallRng) -> Option<Mishap> {
        one_of(&self.mishaps, random)
    }

    pub fn glitch(&self, random: &mut SmallRng) -> Option<Glitch> {
        one_of(&self.glitches, random)
    }

    pub fn at(&self, time: Duration) -> impl Iterator<Item = &Episode> {
        self.episodes
            .iter()
            .filter(move |episode| episode.during.contains(&time))
    }
}

fn one_of<T: Copy>(chances: &[(T, f64)], random: &mut SmallRng) -> Option<T> {
    let befalls = |(_, chance): &&(T, f64)| random.random_bool(*chance);
    chances.iter().find(befalls).map(|(fault, _)| *fault)
}
