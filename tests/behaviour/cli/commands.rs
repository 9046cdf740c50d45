//! The `ferryline` command and the example, as real processes.

use serde_json::{Value, json};

use crate::support::*;

fn sample(name: &str) -> String {
    format!("{}/examples/people/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn init(site: &Site) {
    site.cli(&["init", "--schema", &sample("schema.toml")])
        .text();
}

fn request(op: &str, ids: &[&str]) -> String {
    json!({"ops": [{"op": op, "type": "Person", "rows": people(ids)}]}).to_string()
}

on_disk_and_s3!(
    every_command_in_turn,
    w2_racing_processes_leave_three_rows,
    the_example_sends_a_file_as_concurrent_writes,
);

async fn every_command_in_turn(site: Site) {
    init(&site);
    let loaded = site
        .cli(&["load", "Person", &sample("people.csv"), "--json"])
        .json();
    assert_eq!(loaded["inserted"], 4);
    site.cli(&["--author", "ada", "load", "Knows", &sample("knows.jsonl")])
        .text();
    let delete =
        r#"{"ops": [{"op": "delete", "type": "Person", "keys": ["cy"]}], "message": "bye"}"#;
    let receipt = site
        .cli_with_input(&["--json", "write", "-"], delete)
        .json();
    let commit = &receipt["commit"];
    let expected = json!({"commit": commit, "inserted": 0, "updated": 0, "deleted": 2,
        "duplicates": 0, "rejected": 0, "skipped": 0, "replayed": false});
    assert_eq!(receipt, expected);

    let ada = json!({"id": "ada", "email": "ada@example.org", "age": 36});
    let found = site.cli(&["get", "Person", "ada", "cy", "--json"]).json();
    assert_eq!(found, json!({"commit": commit, "rows": [ada, null]}));
    let at = loaded["commit"].as_str().unwrap();
    assert_eq!(
        site.cli(&["get", "Person", "cy", "--at", at, "--json"])
            .json()["rows"][0]["age"],
        52
    );
    for key in [&[r#"["ada", "bo"]"#][..], &["ada", "bo"]] {
        let found = site
            .cli(&[&["--json", "get", "Knows"], key].concat())
            .json();
        assert_eq!(found["rows"][0]["since"], "2021-03-04");
    }

    let query = "SELECT id, age FROM Person JOIN Knows ON id = dst ORDER BY id";
    assert_eq!(
        site.cli(&["sql", query]).text(),
        "id   age\nbo    17\ndi  NULL\n"
    );
    let tables = site.cli(&["tables", "--json"]).json();
    let sizes = |table: &Value| json!([table["name"], table["kind"], table["rows"]]);
    let sizes: Vec<_> = tables["tables"]
        .as_array()
        .unwrap()
        .iter()
        .map(sizes)
        .collect();
    assert_eq!(
        json!(sizes),
        json!([["Person", "node", 3], ["Knows", "edge", 2]])
    );
    let log = site.cli(&["log", "--limit", "2", "--json"]).json()["commits"].take();
    assert_eq!(
        (&log[0]["id"], &log[1]["authors"], &log[2]),
        (commit, &json!({"ada": 1}), &Value::Null)
    );
}

async fn w2_racing_processes_leave_three_rows(site: Site) {
    init(&site);
    for (op, ids, statuses) in [
        ("upsert", ["a", "b", "c"], [0, 0]),
        ("insert", ["d", "e", "f"], [0, 3]),
    ] {
        let mut racers = [(); 2].map(|()| site.spawn(&["write", "-"]));
        racers
            .iter_mut()
            .for_each(|racer| feed(racer, &request(op, &ids)));
        let mut found = racers.map(|racer| Ran::of(racer).status);
        found.sort_unstable();
        assert_eq!(found, statuses);
    }
    assert_eq!(
        site.open().await.ids().await,
        ["a", "b", "c", "d", "e", "f"]
    );
}

async fn the_example_sends_a_file_as_concurrent_writes(site: Site) {
    let Some(example) = example("ingest") else {
        return;
    };
    init(&site);
    let rows: String = (0..300).map(|n| format!("p{n},{n}\n")).collect();
    let file = site.file("people.csv", format!("id,age\n{rows}p0,1\nbad,x\n"));
    let ran = Ran::of(
        site.command(example)
            .args([&site.uri, "Person", &file])
            .spawn()
            .unwrap(),
    );
    assert!(
        ran.text().starts_with("300 inserted, 2 refused"),
        "{}",
        ran.stdout
    );
    let reopened = site.open().await;
    assert_eq!(reopened.ids().await.len(), 300);
    assert!(reopened.batch_sizes().await.len() < 100);
}

#[test]
fn errors_have_their_code_exit_status_and_hint() {
    let site = Site::folder();
    let refusal = |arguments: &[&str]| {
        let (status, error) = site.cli(&[&["--json"], arguments].concat()).error();
        assert!(error["hint"].as_str().is_some_and(|hint| !hint.is_empty()));
        format!("{status} {}", error["code"].as_str().unwrap())
    };
    assert_eq!(refusal(&["tables"]), "1 not_found");
    assert_eq!(
        refusal(&["init", "--schema", &site.file("bad.toml", "[node")]),
        "2 invalid"
    );
    assert!(!site.scratch("store").exists());
    init(&site);
    let twice = site.file("twice.json", request("insert", &["a", "a"]));
    let unknown = site.file("unknown.json", r#"{"ops": [], "expected_heads": "x"}"#);
    let settings = site.file("settings.toml", "max_batch_writes = 0");
    for (arguments, expected) in [
        (
            &["init", "--schema", &sample("schema.toml")][..],
            "3 already_exists",
        ),
        (&["write", &twice], "3 constraint"),
        (&["write", &unknown], "2 invalid"),
        (&["write", "no-such-file"], "2 invalid"),
        (&["load", "Person", &settings], "2 invalid"),
        (&["get", "Nobody", "a"], "1 not_found"),
        (&["get", "Knows", "a"], "2 invalid"),
        (&["log", "--branch", "other"], "1 not_found"),
        (&["log", "--config", &settings], "2 invalid"),
        (&["log", "--limit", "many"], "2 invalid"),
        (&["sim", "--writers", "0"], "2 invalid"),
        (&["serve", "--author", "ada"], "2 invalid"),
        (&["serve", "--branch", "fix"], "2 invalid"),
    ] {
        assert_eq!(refusal(arguments), expected, "{arguments:?}");
    }
}

#[test]
fn rejects_go_to_their_file_and_never_over_the_input() {
    let site = Site::folder();
    init(&site);
    let input = site.file("in.csv", "id,age\nada,36\nbo,old\n");
    let refused = site.cli(&["load", "Person", &input]);
    let expected = format!(
        "error: column age of Person is int64, and \"old\" is not\n  at {input} line 3, column age\nhint: "
    );
    assert!(refused.stderr.starts_with(&expected), "{}", refused.stderr);
    assert_eq!(
        site.cli(&["load", "Person", &input, "--rejects", &input])
            .status,
        2
    );

    let rejects = site.file("rejects.jsonl", "earlier");
    assert_eq!(
        site.cli(&["load", "Nobody", &input, "--rejects", &rejects])
            .status,
        1
    );
    assert_eq!(std::fs::read_to_string(&rejects).unwrap(), "earlier");
    let loaded = site.cli(&["load", "Person", &input, "--rejects", &rejects]);
    assert!(loaded.text().starts_with("1 inserted, 1 rejected at "));
    let reject: Value = serde_json::from_slice(&std::fs::read(rejects).unwrap()).unwrap();
    assert_eq!(
        (&reject["line"], &reject["row"]),
        (&json!(3), &json!({"id": "bo", "age": "old"}))
    );
}

#[test]
fn stored_text_sends_no_control_sequence_to_the_terminal() {
    let site = Site::folder();
    init(&site);
    let hostile = "\u{1b}[2J\u{9b}31m\u{202e}\r";
    let write = request("insert", &[hostile]);
    site.cli_with_input(&["write", "-", "--author", hostile], &write)
        .text();
    let by_sql = site.cli(&["sql", "SELECT id FROM Person", "--json"]);
    assert_eq!(by_sql.json()["rows"][0]["id"], hostile);
    for ran in [
        by_sql,
        site.cli(&["get", "Person", hostile]),
        site.cli(&["log"]),
        site.cli_with_input(&["write", "-"], &write),
    ] {
        let printed = ran.stdout + &ran.stderr;
        assert!(printed.contains("[2J"), "{printed}");
        assert!(
            !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
            "{printed:?}"
        );
    }
}

#[test]
fn sim_reports_its_run_and_leaves_an_existing_store_alone() {
    let site = Site::folder();
    init(&site);
    let before = site.files();
    let arguments = [
        "sim",
        "--store",
        &site.uri,
        "--writers",
        "4",
        "--duration",
        "300ms",
        "--latency",
        "5ms",
        "--json",
    ];
    site.cli(&["sim", "--duration", "100ms", "--writers", "1"])
        .text();
    assert_eq!(
        site.files(),
        before,
        "FERRYLINE_STORE alone leaves it in memory"
    );
    let report = site.cli(&arguments).json();
    assert_eq!(
        (&report["failed"], &report["violations"]),
        (&json!(0), &json!(0))
    );
    for figure in [
        "acked",
        "commits",
        "writes_per_s",
        "p50_ms",
        "p99_ms",
        "min_per_writer",
        "max_per_writer",
    ] {
        assert!(report[figure].as_f64().unwrap() > 0.0, "{figure}");
    }
    assert!(report["rt_ms"].as_f64().unwrap() >= 5.0);
    std::fs::remove_dir_all(report["store"].as_str().unwrap()).unwrap();
    assert_eq!(site.files(), before);
}

#[test]
fn init_refuses_another_branch_than_main() {
    let site = Site::folder();
    let schema = site.file("schema.toml", GRAPH);
    let ran = site.cli(&["init", "--schema", &schema, "--branch", "dev", "--json"]);
    assert_eq!(ran.error().1["code"], "invalid");
    assert!(!std::path::Path::new(&site.uri).exists());
}

#[cfg(unix)]
#[test]
fn no_room_for_a_temporary_copy_is_not_blamed_on_the_file() {
    let site = Site::folder();
    init(&site);
    let file = site.file("people.parquet", "PAR1".repeat(100_000));
    let script = r#"trap '' XFSZ; ulimit -f 8; exec "$0" load Person "$1" --json"#;
    let mut shell = site.command("/bin/sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_ferryline"), &file]);
    let (status, error) = Ran::of(shell.spawn().unwrap()).error();
    assert_eq!((status, &error["code"]), (4, &json!("unavailable")));
    assert!(error["hint"].as_str().unwrap().contains("TMPDIR"));
}

#[test]
fn a_command_refuses_the_common_options_that_it_would_ignore() {
    let site = Site::folder();
    run(async {
        let main = site.create().await;
        main.fork("side").await.write(insert("ada")).await;
    });
    for (arguments, is_taken) in [
        ("usage --branch side", false),
        ("--branch side verify", false),
        ("branch delete side --branch main", false),
        ("tag list --branch side", false),
        ("history Person ada --author ada", false),
        ("changes --author ada", false),
        ("optimize --author ada", false),
        ("tag create v1 --from side --branch main", false),
        ("tables --at side --branch main", false),
        ("tables --at main --branch side", true),
        ("--author ada tables", true),
        ("usage --author ada --log-format json", true),
    ] {
        let ran = site.cli(&Vec::from_iter(arguments.split(' ').chain(["--json"])));
        match is_taken {
            true => drop(ran.json()),
            false => assert_eq!(ran.error().1["code"], "invalid", "{arguments}"),
        }
    }
}
