//! An exhaustive check of the commit protocol: two processes and one cleanup on one branch, with
//! every request delayed, lost or answered late, and any of them stopped anywhere.
//!
//! Each process runs the real [`Scheduler`](crate::scheduler::Scheduler). The model is what is around
//! it: the store, the cleanup, and the requests of a publication.

mod process;
mod world;

use stateright::{Checker, HasDiscoveries, Model};

use world::{Goal, Rule, World};

const PAIRS: [[Goal; 2]; 4] = [
    [Goal::Increment, Goal::Increment],
    [Goal::Increment, Goal::Stage],
    [Goal::Increment, Goal::Delete],
    [Goal::Stage, Goal::Delete],
];

#[test]
fn no_order_of_events_breaks_a_promise() {
    for goals in PAIRS {
        let checked = World::new(goals, None).checker().spawn_dfs().join();
        checked.assert_properties();
        println!("{goals:?}: {} states", checked.unique_state_count());
    }
}

#[test]
fn every_rule_is_needed() {
    for (rule, goals, promise) in [
        (Rule::ReadSet, PAIRS[0], "no increment is lost"),
        (Rule::ReadBack, PAIRS[0], "a refused write is absent"),
        (Rule::Tail, PAIRS[0], "retained versions are whole"),
        (Rule::Tombstone, PAIRS[2], "nothing follows a tombstone"),
        (Rule::Fence, PAIRS[1], "retained versions are whole"),
        (
            Rule::PausedWriterGuard,
            PAIRS[0],
            "an acknowledged write is present",
        ),
    ] {
        let checker = World::new(goals, Some(rule)).checker();
        let checked = checker
            .finish_when(HasDiscoveries::AnyFailures)
            .spawn_dfs()
            .join();
        assert!(checked.discovery(promise).is_some(), "{rule:?}");
    }
}
