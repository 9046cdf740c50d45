//! Random concurrent transactions, through two handles, give what a serial model gives.
//!
//! The log's messages reveal the order of those that changed rows. Each of the others must fit a
//! state that the branch was in while it ran.

mod model;
mod script;

use ferryline::{CommitId, Settings};
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::*;
use model::{Model, Outcome};
use script::{Answer, Script};

const SEEDS: u64 = 8;
const ROUNDS: usize = 12;
const SCRIPTS_PER_ROUND: usize = 12;

fn random_settings(rng: &mut StdRng, settings: &mut Settings) {
    let mut pick = |choices: &[usize]| *choices.choose(rng).unwrap();
    settings.horizon = pick(&[1, 2, 64, 64]);
    settings.max_footprint_keys = pick(&[3, 1000, 1000]);
    settings.stage_bytes = pick(&[1, 1 << 20, 1 << 20]);
    settings.compaction_fragments = pick(&[2, 16]);
    settings.row_cache_bytes = pick(&[0, 1 << 20]);
}

fn outcome(answer: &Answer) -> Outcome {
    match answer {
        Ok((read, receipt)) => Ok((read.clone(), counts(receipt))),
        Err(error) => Err(error.code()),
    }
}

/// Runs scripts at once. One with a key is sent twice.
async fn run_round(rng: &mut StdRng, handles: &[Handle; 2], round: usize) -> Vec<(Script, Answer)> {
    let mut running = Vec::new();
    let blocker = handles[0].block().await;
    for number in 0..SCRIPTS_PER_ROUND {
        let script = Script::random(rng, format!("{round}.{number}"));
        for script in vec![script.clone(); 1 + usize::from(script.is_keyed)] {
            let branch = handles[usize::from(rng.random_bool(0.2))].main.clone();
            let answer = tokio::spawn(script.clone().run(branch));
            running.push(async { (script, answer.await.unwrap()) });
        }
    }
    tokio::join!(join_all(running), blocker.release()).0
}

/// Plays the round's commits on the model. Returns each state, with its commit.
async fn replay(
    handle: &Handle,
    start: (CommitId, Model),
    answers: &mut Vec<(Script, Answer)>,
) -> Vec<(CommitId, Model)> {
    let log = handle.log(2 * SCRIPTS_PER_ROUND).await;
    let commits: Vec<_> = log
        .iter()
        .take_while(|commit| commit.id != start.0)
        .collect();
    let (mut model, mut states) = (start.1.clone(), vec![start]);
    for commit in commits.into_iter().rev() {
        for name in &commit.messages {
            let mut all = answers.iter();
            let position = all.position(|(script, answer)| script.name == *name && answer.is_ok());
            let (script, answer) = answers.remove(position.expect("it was acknowledged"));
            let (expected, next) = model.run(&script.ops);
            assert_eq!(outcome(&answer), expected, "{script:?} at {model:?}");
            assert_eq!(answer.unwrap().1.commit, commit.id);
            model = next;
        }
        states.push((commit.id, model.clone()));
    }
    states
}

/// Checks each replay against its twin, and leaves it out.
fn without_replays(answers: Vec<(Script, Answer)>) -> Vec<(Script, Answer)> {
    let is_replay = |(_, answer): &(Script, Answer)| answer.as_ref().is_ok_and(|a| a.1.replayed);
    let (replays, rest): (Vec<_>, Vec<_>) = answers.into_iter().partition(is_replay);
    for (script, replay) in replays {
        let (_, first) = rest
            .iter()
            .find(|(twin, _)| twin.name == script.name)
            .unwrap();
        assert_eq!(outcome(&replay), outcome(first));
        assert_eq!(replay.unwrap().1.commit, first.as_ref().unwrap().1.commit);
    }
    for (position, (script, _)) in rest.iter().enumerate().filter(|(_, (_, a))| a.is_ok()) {
        let twice = rest[..position]
            .iter()
            .any(|(s, a)| s.name == script.name && a.is_ok());
        assert!(!twice, "{script:?} took effect twice");
    }
    rest
}

fn assert_fits_a_state(script: &Script, answer: &Answer, states: &[(CommitId, Model)]) {
    let fits = |(commit, model): &(CommitId, Model)| {
        answer
            .as_ref()
            .ok()
            .is_none_or(|(_, receipt)| receipt.commit == *commit)
            && model.run(&script.ops) == (outcome(answer), model.clone())
    };
    assert!(
        states.iter().any(fits),
        "{script:?} gave {answer:?}, at none of {states:#?}"
    );
}

async fn check_seed(seed: u64) -> Vec<u64> {
    let mut rng = StdRng::seed_from_u64(seed);
    let site = Site::memory().with(|settings| random_settings(&mut rng, settings));
    let handles = [site.create().await, site.open().await];
    let mut state = (handles[0].head().await, Model::default());
    for round in 0..ROUNDS {
        let mut answers = without_replays(run_round(&mut rng, &handles, round).await);
        let mut states = replay(&handles[0], state, &mut answers).await;
        for (script, answer) in &answers {
            assert_fits_a_state(script, answer, &states);
        }
        state = states.pop().unwrap();
    }
    let fresh = site.open().await;
    let people = fresh.sql("SELECT * FROM Person ORDER BY id").await;
    let edges = fresh.sql("SELECT * FROM Knows ORDER BY src, dst").await;
    assert_eq!([people, edges], state.1.rows());
    fresh.batch_sizes().await
}

#[test]
fn results_receipts_and_errors_equal_a_serial_models() {
    let seeds = seeds(SEEDS);
    let check = |seed| {
        println!("seed {seed}");
        run(check_seed(seed))
    };
    let batches: Vec<u64> = (0..seeds).flat_map(check).collect();
    let shared = batches.iter().filter(|writes| **writes > 1).count();
    assert!(
        shared as u64 >= seeds,
        "only {shared} commits held several writes"
    );
}
