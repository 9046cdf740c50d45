//! What runs beside the writers of `mixed`. Each chore makes one call at a time.

use ferryline_protocol::OnConflict;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use crate::history::{History, Told};
use crate::workload::{Op, Place};

/// How many of the latest calls a revert or a restore chooses from.
const RECENT: usize = 24;

/// Chooses a chore's next call.
pub type Chore = fn(&mut SmallRng, &History) -> Op;

/// Besides these, each coordinator hands out tables.
pub const CHORES: [Chore; 5] = [clean, reshape, undo, |_, _| Op::Backup, |_, _| Op::Consume];

fn clean(random: &mut SmallRng, _: &History) -> Op {
    Op::Cleanup {
        keep: random.random_range(1..8),
    }
}

fn reshape(random: &mut SmallRng, _: &History) -> Op {
    match random.random_range(0..8) {
        0 | 1 => Op::Optimize,
        2..4 => Op::Reshape,
        4..7 => Op::CreateIndex {
            of_text: random.random(),
        },
        _ => Op::DropIndex {
            of_text: random.random(),
        },
    }
}

fn undo(random: &mut SmallRng, history: &History) -> Op {
    let records = history.records.lock();
    let recent = records
        .iter()
        .rev()
        .take(RECENT)
        .filter(|record| record.place == Place::MAIN && record.op != Op::OpenAccounts);
    let written = Vec::from_iter(recent.filter_map(|record| match &record.told {
        Told::Done(commit, effect) if effect.counts != [0; 3] => Some((*commit, record.author)),
        _ => None,
    }));
    let sides = [OnConflict::Fail, OnConflict::Source, OnConflict::Target];
    match written.choose(random).copied() {
        None => Op::Audit,
        Some((commit, _)) if random.random_ratio(1, 5) => Op::Restore { commit },
        Some((commit, author)) => Op::Revert {
            commit,
            only: author.filter(|_| random.random_ratio(2, 3)),
            on_conflict: sides[random.random_range(0..sides.len())],
        },
    }
}
