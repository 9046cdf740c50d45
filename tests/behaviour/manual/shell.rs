//! Runs each page's shell examples, from top to bottom, in a folder with the files that they name.

use std::net::TcpListener;

use serde_json::json;

use super::*;
use crate::support::*;

/// Lines that build, install or test the project, listen beyond this machine or need a LanceDB, and so cannot run
/// inside its tests.
const NOT_RUN: [&str; 10] = [
    "ferryline import",
    "ferryline serve --listen 0.0.0.0",
    "cargo test",
    "cargo install",
    "cargo package",
    ".ci/",
    "benches/run",
    "pip install",
    "python/test",
    "python tests/differential",
];

/// What a test cannot afford, and what it runs in its place.
const STAND_INS: [(&str, &str); 7] = [
    (":7421", ":0"),
    ("cargo run --", "ferryline"),
    ("--duration 3s", ""),
    ("ferryline sim", "ferryline sim --duration 500ms"),
    ("--seeds 10000", "--seeds 20"),
    // So few seeds cannot reach every rare path, and the option would rightly fail them.
    (" --coverage", ""),
    ("s3://", "./"),
];

const PRELUDE: &str = r#"
set -euo pipefail
trap 'jobs -p | xargs -r kill || true; wait' EXIT
curl() { command curl --silent --fail --noproxy '*' --retry 30 --retry-delay 1 --retry-connrefused "$@"; }
"#;

const PEOPLE: &str = "
ferryline init --schema examples/people/schema.toml
cp examples/people/people.csv .
";

/// What a page takes for granted.
fn setting_of(page: &str) -> String {
    let more = match page {
        "README.md" | "docs/tutorial.md" => return "unset FERRYLINE_STORE\n".to_owned(),
        "docs/lancedb.md" => return String::new(),
        "docs/search.md" => {
            return "ferryline init --schema docs.toml\nferryline load Doc docs.jsonl\n".to_owned();
        }
        "docs/branches.md" => "mv people.csv new.csv",
        "docs/history.md" => {
            r#"
            ferryline load Person people.csv
            head_of() { ferryline tables --at "$1" --json | cut -d '"' -f 4; }
            shown=$(head_of main)
            ferryline branch create team/fix
            echo '{"ops": [{"op": "update", "type": "Person", "keys": ["ada"], "set": {"age": 37}}]}' |
                ferryline write - --branch team/fix
            reviewed=$(head_of team/fix)"#
        }
        _ => "",
    };
    format!("{PEOPLE}{more}\n")
}

/// A page's commands, and the lines that it shows them printing.
fn examples(text: &str) -> (String, Vec<&str>) {
    let (mut script, mut printed) = (String::new(), Vec::new());
    for (language, block) in blocks(text, &["sh", "console"]) {
        for line in block.lines() {
            match line
                .strip_prefix("$ ")
                .or(Some(line).filter(|_| language == "sh"))
            {
                Some(command) if NOT_RUN.iter().any(|start| command.starts_with(start)) => {}
                Some(command) => script += &format!("{command}\n"),
                None => printed.push(line),
            }
        }
    }
    (script, printed)
}

/// Figures and ids differ from run to run.
fn shape(line: &str) -> String {
    let words = line.split_whitespace();
    String::from_iter(words.map(|word| {
        if word.contains(|c: char| c.is_ascii_digit()) {
            "#"
        } else {
            word
        }
    }))
}

/// Only ids and times are left out, so its figures must be right.
fn without_ids(line: &str) -> String {
    let varies = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_hexdigit()) && word.matches(['-', ':']).count() >= 2
    };
    Vec::from_iter(line.split_whitespace().filter(|word| !varies(word))).join(" ")
}

fn run_script(page: &str, script: &str) -> Ran {
    let site = Site::folder();
    std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), site.scratch("examples")).unwrap();
    let columns =
        "id = 'int64', title = 'string', body = 'string', year = 'int32', embedding = 'vector<3>'";
    site.file(
        "docs.toml",
        format!("node.Doc = {{ key = ['id'], columns = {{ {columns} }} }}"),
    );
    let doc = json!({"id": 1, "title": "Crossings", "body": "the night ferry", "year": 2024, "embedding": [0, 1, 0]});
    site.file("docs.jsonl", doc.to_string());
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let script = STAND_INS
        .iter()
        .fold(script.to_owned(), |script, (real, cheap)| {
            script.replace(real, cheap)
        });
    let script = script.replace("127.0.0.1:7420", &address).replace(
        "ferryline serve",
        &format!("ferryline serve --listen {address}"),
    );
    let programs = Path::new(env!("CARGO_BIN_EXE_ferryline"))
        .parent()
        .unwrap()
        .display();
    let mut bash = site.command("bash");
    bash.env(
        "PATH",
        format!("{programs}:{}", std::env::var("PATH").unwrap()),
    )
    .env("FERRYLINE_STORE", "graph")
    .current_dir(site.scratch(""))
    .args([
        "-c",
        &format!("{PRELUDE}{}set -x\n{script}", setting_of(page)),
    ]);
    Ran::of(bash.spawn().unwrap())
}

#[test]
fn every_example_succeeds_and_prints_what_its_page_shows() {
    if ["curl", "openssl", "sha256sum"].iter().any(|tool| {
        std::process::Command::new(tool)
            .arg("--help")
            .output()
            .is_err()
    }) {
        return leave_out("curl, openssl and sha256sum");
    }
    let mut commands = 0;
    for page in pages() {
        let text = read(&page);
        let (script, shown) = examples(&text);
        if script.is_empty() {
            continue;
        }
        let ran = run_script(&page, &script);
        let printed = Vec::from_iter(ran.text().lines().map(shape));
        for line in &shown {
            assert!(
                printed.contains(&shape(line)),
                "{page}: {line}\n{}",
                ran.stdout
            );
        }
        if page == "docs/tutorial.md" {
            let mut printed = ran.text().lines().map(without_ids);
            for line in shown {
                assert!(
                    printed.any(|next| next == without_ids(line)),
                    "out of order or wrong: {line}\n{}",
                    ran.stdout
                );
            }
        }
        commands += ran.stderr.matches("+ ferryline ").count();
    }
    assert!(commands >= 30, "{commands}");
}
