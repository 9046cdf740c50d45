//! An exhaustive check of forwarding and of the handover: three processes on one branch, each with
//! the real scheduler. Any call or answer may come arbitrarily late, which covers a frozen publisher,
//! and a sender may give up on a call that still arrives.

mod process;
mod world;

use stateright::{Checker, HasDiscoveries, Model};

use world::{Rule, Script, World};

/// Process 0 is the publisher at first.
const SCRIPTS: [Script; 3] = [
    Script {
        writes: [true, true, false],
        closes: false,
        time_outs: 2,
    },
    Script {
        writes: [false, true, true],
        closes: false,
        time_outs: 2,
    },
    Script {
        writes: [false, true, true],
        closes: true,
        time_outs: 1,
    },
];

#[test]
fn every_write_takes_effect_once_whoever_publishes_it() {
    for script in SCRIPTS {
        let checked = World::new(script, None).checker().spawn_dfs().join();
        checked.assert_properties();
        println!("{script:?}: {} states", checked.unique_state_count());
    }
}

#[test]
fn every_rule_of_forwarding_is_needed() {
    for rule in [Rule::OneRun, Rule::Search, Rule::FillASlot] {
        let checker = World::new(SCRIPTS[0], Some(rule)).checker();
        let checked = checker
            .finish_when(HasDiscoveries::AnyFailures)
            .spawn_dfs()
            .join();
        assert!(
            checked.discovery("no write takes effect twice").is_some(),
            "{rule:?}"
        );
    }
}
