//! An exhaustive check of the commit protocol: two writers and one collector on one branch, with
//! every request delayed, lost or answered late, and any of them stopped anywhere.

mod protocol;

use protocol::{Goal, Protocol, Rule};
use stateright::{Checker, Model};

const PAIRS: [[Goal; 2]; 4] = [
    [Goal::Carry, Goal::Carry],
    [Goal::Carry, Goal::Stage],
    [Goal::Carry, Goal::Delete],
    [Goal::Stage, Goal::Delete],
];

#[test]
fn no_order_of_events_breaks_a_promise() {
    for goals in PAIRS {
        let checked = Protocol {
            goals,
            without: None,
        }
        .checker()
        .spawn_dfs()
        .join();
        checked.assert_properties();
        println!("{goals:?}: {} states", checked.unique_state_count());
    }
}

#[test]
fn every_rule_is_needed() {
    for (rule, goals, promise) in [
        (Rule::ReadBack, PAIRS[0], "a refused write is absent"),
        (Rule::Completion, PAIRS[0], "retained versions are whole"),
        (Rule::Tombstone, PAIRS[2], "nothing follows a tombstone"),
        (Rule::Fence, PAIRS[1], "retained versions are whole"),
        (
            Rule::PausedWriterGuard,
            PAIRS[0],
            "an acknowledged write is present",
        ),
    ] {
        let checker = Protocol {
            goals,
            without: Some(rule),
        }
        .checker();
        let checked = checker
            .finish_when(stateright::HasDiscoveries::AnyFailures)
            .spawn_dfs()
            .join();
        assert!(checked.discovery(promise).is_some(), "{rule:?}");
    }
}
