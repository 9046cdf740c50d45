//! Checks each answer against the replay, and the replay's order against real time.

use std::collections::BTreeMap;

use ferryline_protocol::{CommitId, LifeId};

use super::replay::Replay;
use super::{Verdict, is_excusable};
use crate::history::{Effect, Record, Told};
use crate::workload::{Op, Place};

/// A catalog version, and a place in its commit. A read comes after all of that.
type Moment = (u64, usize);

/// An operation's place in the serial order of one life.
struct Sighting<'a> {
    record: &'a Record,
    earliest: Moment,
    latest: Moment,
}

/// For one life, how far it had come by each answer.
struct Progress(Vec<(u64, Moment)>);

pub fn check(replay: &Replay, records: &[Record], verdict: &mut Verdict) {
    let mut sightings: BTreeMap<LifeId, Vec<Sighting<'_>>> = BTreeMap::new();
    for record in records {
        if let Err(fault) = check_answer(replay, record) {
            verdict.add(format!("{fault}: {record:?}"));
        }
        for (commit, sighting) in sight(replay, record) {
            sightings.entry(commit.life()).or_default().push(sighting);
        }
    }
    for (life, sightings) in sightings {
        let progress = Progress::of(&sightings);
        for Sighting { record, latest, .. } in &sightings {
            if *latest < progress.before(record.span.0) {
                verdict.add(format!(
                    "it is ordered before an operation that had already ended: {record:?}"
                ));
            }
        }
        check_declines(replay, life, &sightings, &progress, records, verdict);
    }
}

fn check_answer(replay: &Replay, record: &Record) -> Result<(), String> {
    let require = |holds: bool, fault: &str| holds.then_some(()).ok_or_else(|| fault.to_owned());
    match (&record.told, replay.applied.get(&record.id)) {
        (Told::InDoubt(_), _)
        | (
            Told::Tidied
            | Told::Declined
            | Told::HandedOut(..)
            | Told::Traced(..)
            | Told::Consumed(..),
            None,
        ) => Ok(()),
        (Told::Failed(error), None) => require(
            is_excusable(error, record.place),
            "no fault excuses this error",
        ),
        (
            Told::Failed(_)
            | Told::Declined
            | Told::Tidied
            | Told::HandedOut(..)
            | Told::Traced(..)
            | Told::Consumed(..),
            Some(applied),
        ) => Err(format!("it was refused, and is in {}", applied.commit)),
        (Told::Done(commit, effect), Some(applied)) => {
            require(
                *commit == applied.commit,
                &format!("it is in {}", applied.commit),
            )?;
            require(
                *effect == applied.effect,
                &format!("it should have got {:?}", applied.effect),
            )
        }
        (Told::Merged(commit, source), Some(applied)) => {
            let is_as_told = (*commit, Some(*source)) == (applied.commit, applied.source);
            require(
                is_as_told && replay.place_of(*source) == Some(record.place),
                "it merged something else",
            )
        }
        (Told::Merged(commit, source), None) => {
            require(replay.has_merged(*commit, *source), "it merged nothing")
        }
        (Told::Done(commit, effect), None) => {
            let state = replay
                .states
                .get(commit)
                .ok_or("its commit does not exist")?;
            let place = replay.place_of(*commit);
            let is_inherited = matches!(record.place, Place::Side(_)) && place == Some(Place::MAIN);
            require(
                is_inherited || (place == Some(record.place) && record.op != Op::Fork),
                "it read another branch",
            )?;
            require(
                effect.counts == Effect::default().counts,
                "it was acknowledged, and is in no commit",
            )?;
            let (expected, delta) = replay.plan(state, record).unzip();
            require(
                delta
                    .iter()
                    .flatten()
                    .all(|(key, cell)| state.get(*key) == *cell),
                "it should have changed rows",
            )?;
            require(
                expected.as_ref() == Some(effect),
                &format!("it should have got {expected:?}"),
            )
        }
    }
}

/// Where it wrote, and where it read.
fn sight<'a>(replay: &Replay, record: &'a Record) -> Vec<(CommitId, Sighting<'a>)> {
    let between = |commit: CommitId, first, last| {
        let (earliest, latest) = ((commit.version(), first), (commit.version(), last));
        (
            commit,
            Sighting {
                record,
                earliest,
                latest,
            },
        )
    };
    // A branch with no commit of its own names one of `main`'s, which may be old.
    let read = |commit, place| {
        (replay.place_of(commit) == Some(place)).then(|| between(commit, usize::MAX, usize::MAX))
    };
    let written = replay.applied.get(&record.id).map(|applied| {
        between(
            applied.commit,
            applied.position.unwrap_or(0),
            applied.position.unwrap_or(usize::MAX - 1),
        )
    });
    let subject = if record.op == Op::Fork {
        Place::MAIN
    } else {
        record.place
    };
    let seen = match record.told {
        Told::Done(commit, _) | Told::HandedOut(commit, _) | Told::Traced(commit, ..) => {
            [written.or_else(|| read(commit, subject)), None]
        }
        Told::Merged(commit, source) => [
            written.or_else(|| read(commit, Place::MAIN)),
            read(source, record.place),
        ],
        _ => [written, None],
    };
    seen.into_iter().flatten().collect()
}

impl Progress {
    fn of(sightings: &[Sighting<'_>]) -> Self {
        let answered = sightings
            .iter()
            .filter(|sighting| sighting.record.succeeded());
        let mut steps =
            Vec::from_iter(answered.map(|sighting| (sighting.record.span.1, sighting.earliest)));
        steps.sort_unstable();
        let mut furthest = Moment::default();
        for (_, moment) in &mut steps {
            furthest = furthest.max(*moment);
            *moment = furthest;
        }
        Self(steps)
    }

    fn before(&self, tick: u64) -> Moment {
        let answered = &self.0[..self.0.partition_point(|(answer, _)| *answer < tick)];
        answered
            .last()
            .map_or_else(Moment::default, |(_, moment)| *moment)
    }
}

/// A declined operation names no commit. Some state during its call must decline it.
fn check_declines(
    replay: &Replay,
    life: LifeId,
    sightings: &[Sighting<'_>],
    progress: &Progress,
    records: &[Record],
    verdict: &mut Verdict,
) {
    let Some(life) = replay.lives.get(&life) else {
        return;
    };
    // For each call, the oldest version that it or any later call met.
    let mut limits = Vec::from_iter(
        sightings
            .iter()
            .map(|sighting| (sighting.record.span.0, sighting.latest.0)),
    );
    limits.sort_unstable();
    for later in (1..limits.len()).rev() {
        limits[later - 1].1 = limits[later - 1].1.min(limits[later].1);
    }
    for record in records
        .iter()
        .filter(|record| matches!(record.told, Told::Declined) && life.place == Some(record.place))
    {
        let limit = limits
            .get(limits.partition_point(|(call, _)| *call < record.span.1))
            .map_or(u64::MAX, |(_, version)| *version);
        let oldest = progress.before(record.span.0).0;
        let possible = &life.commits[life
            .commits
            .partition_point(|commit| commit.version() < oldest)..];
        let mut possible = possible
            .iter()
            .take_while(|commit| commit.version() <= limit);
        if !possible.any(|commit| replay.plan(&replay.states[commit], record).is_none()) {
            verdict.add(format!(
                "it was declined, and no state during its call declines it: {record:?}"
            ));
        }
    }
}
