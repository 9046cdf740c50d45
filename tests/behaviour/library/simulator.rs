//! The simulator: a fixed set of seeds with faults, replay, and its reports.

use std::time::Duration;

use ferryline::sim::{Report, Simulation, Workload};
use serde_json::json;

use crate::support::*;

fn simulation(workload: Workload) -> Simulation {
    let latency = Duration::from_millis(10);
    let simulation = Simulation::default()
        .workload(workload)
        .writers(8)
        .latency(latency);
    simulation
        .duration(Duration::from_secs(1))
        .virtual_time(true)
}

/// What the soak in `docs/testing.md` runs.
fn rough(workload: Workload, seed: u64) -> Simulation {
    let simulation = simulation(workload)
        .coordinators(3)
        .authors(3)
        .front(ferryline::http::post)
        .jitter(Duration::from_millis(10));
    simulation
        .duration(Duration::from_secs(3))
        .faults(true)
        .vary_settings(true)
        .seed(seed)
}

fn clean(simulation: Simulation) -> Report {
    let report = run(async { simulation.run(drop).await.unwrap() });
    assert_eq!(report.examples, [""; 0], "seed {}", report.seed);
    report
}

fn history(simulation: Simulation) -> String {
    let mut bytes = Vec::new();
    clean(simulation).write_history(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn every_workload_is_sound_under_faults() {
    let reports = (0..)
        .zip(Workload::ALL)
        .map(|(seed, (_, workload))| clean(rough(workload, seed).branches(2).authors(2)));
    let totals = reports.fold([0; 3], |[acked, failed, declined], report| {
        [
            acked + report.acked,
            failed + report.failed,
            declined + report.declined,
        ]
    });
    assert!(totals.iter().all(|total| *total > 20), "{totals:?}");
}

#[test]
fn a_fixed_set_of_mixed_seeds_is_sound() {
    let in_doubt: u64 = (0..10)
        .map(|seed| clean(rough(Workload::Mixed, seed)).in_doubt)
        .sum();
    assert!(in_doubt > 0);
}

/// A seed's history moves with the code, so each fault also has a test that forces it: a connection that
/// fails in one direction (17, 59), a revert at a stale head (64), a load with old defaults (91), a
/// checker that knew no conflict over a replaced column (7052), and a first backup whose failure left its
/// place unusable (the rest).
#[test]
fn the_seeds_that_have_found_a_fault_are_sound() {
    for seed in [17, 59, 64, 91, 2816, 5311, 5347, 5518, 7052, 8321] {
        clean(rough(Workload::Mixed, seed));
    }
}

#[test]
fn a_soak_that_misses_a_fault_fails_and_says_which() {
    let soak = "sim --json --workload mixed --writers 8 --coordinators 2 --duration 1s --virtual-time --coverage --seeds 2";
    let ran = Site::folder().cli(&Vec::from_iter(soak.split(' ')));
    let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        (
            ran.status,
            &report["violations"],
            &report["reached"]["episode crash"]
        ),
        (1, &json!(0), &json!(0))
    );
    for reached in [
        "done put",
        "done consume",
        "commits write",
        "forwards answered",
    ] {
        assert!(report["reached"][reached].as_u64() > Some(0), "{reached}");
    }
}

#[test]
fn on_a_virtual_clock_a_seed_replays_every_call_answer_and_request() {
    let [first, again, other] = [3, 3, 11].map(|seed| history(rough(Workload::Mixed, seed)));
    assert!(first.matches("\"request\"").count() > 500);
    assert_eq!(
        first
            .lines()
            .zip(again.lines())
            .find(|(one, other)| one != other),
        None
    );
    assert!(first == again && first != other);
}

#[test]
fn an_open_loop_counts_latency_from_when_a_write_was_due() {
    let open = simulation(Workload::Insert).writers(2).rate(200.0);
    let (on, off) = (clean(open.clone()), clean(open.without_group_commit()));
    assert_eq!((on.acked, off.acked, off.commits), (200, 200, 200));
    // At half the rate that is offered, the last write waits as long as the load took.
    assert!(on.p99_ms < 40.0 && off.p99_ms > 900.0, "{on:?} {off:?}");
}

#[test]
fn faults_in_real_time_on_s3_leave_a_sound_store() {
    let Some(site) = Site::s3() else { return };
    let arguments =
        "sim --json --workload mixed --writers 6 --coordinators 2 --duration 2s --faults --seed 3";
    let report = site.cli(&Vec::from_iter(arguments.split(' '))).json();
    assert_eq!(report["violations"], json!(0));
    assert!(report["acked"].as_u64() > Some(0));
}

#[test]
fn the_command_compares_and_writes_a_page_that_needs_no_other_file() {
    let site = Site::folder();
    let [page, history] = ["run.html", "history.jsonl"].map(|name| site.file(name, ""));
    let report = site
        .cli(&[
            "sim",
            "--json",
            "--writers",
            "4",
            "--duration",
            "300ms",
            "--compare",
            "--report",
            &page,
            "--history",
            &history,
        ])
        .json();
    assert_eq!(report["baseline"]["acked"], report["baseline"]["commits"]);
    let [page, history] = [page, history].map(|file| std::fs::read_to_string(file).unwrap());
    assert_eq!(page.matches("<svg").count(), 2);
    assert!(page.contains("group commit off") && !page.contains("src=") && !page.contains("href="));
    assert_eq!(
        history.matches("\"measured\":true").count() as u64,
        report["acked"].as_u64().unwrap()
    );
}

#[test]
fn a_minimum_interval_spaces_the_commits_and_still_serves_every_writer() {
    let commits = |interval: &str| {
        let settings =
            ferryline::Settings::from_toml(&format!("min_commit_interval = '{interval}'"));
        let report = clean(simulation(Workload::Insert).settings(settings.unwrap()));
        assert!(report.failed == 0 && report.min_per_writer >= 5);
        report.commits
    };
    assert!((5..=7).contains(&commits("200ms")) && commits("0s") > 50);
}
