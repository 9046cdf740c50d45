//! What people see of the commands. After a deliberate change, run with `INSTA_UPDATE=always`.

use std::io::{BufRead, BufReader, Write};

use crate::support::*;

/// Ids and times differ from run to run. Their lengths do not, so tables stay aligned.
fn masked(text: &str) -> String {
    let mask = |word: &str| {
        let bare = word.trim_end_matches([' ', ',', '\n']);
        let is_id = bare.len() >= 32
            && bare
                .chars()
                .all(|c| c.is_ascii_hexdigit() || "-".contains(c));
        let is_time = bare.starts_with("20") && bare.contains('-') && !bare.starts_with("2024")
            || bare.matches(':').count() == 2;
        match is_id || is_time {
            true => word.replace(|c: char| c.is_ascii_hexdigit(), "#"),
            false => word.to_owned(),
        }
    };
    text.split_inclusive([' ', '\n']).map(mask).collect()
}

/// Runs each line, whose words `|` separates, in a folder with these files.
fn transcript(files: &[(&str, &str)], lines: &[&str]) -> String {
    let site = Site::folder();
    for (name, content) in [("schema.toml", GRAPH)].iter().chain(files) {
        site.file(name, content);
    }
    site.cli(&[
        "init",
        "--schema",
        &site.scratch("schema.toml").to_string_lossy(),
    ])
    .text();
    let run = |line: &&str| {
        let mut command = site.command(env!("CARGO_BIN_EXE_ferryline"));
        let ran = Ran::of(
            command
                .args(line.split('|'))
                .current_dir(site.scratch(""))
                .spawn()
                .unwrap(),
        );
        let shown = format!(
            "$ ferryline {}\n{}{}[exit {}]\n\n",
            line.replace('|', " "),
            ran.stdout,
            ran.stderr,
            ran.status
        );
        masked(&shown.replace(&site.uri, "STORE"))
    };
    lines.iter().map(run).collect()
}

#[test]
fn output() {
    let files = [
        ("people.csv", "Id;Age\nada;36\nbo;7\n\u{1b}[2Jcy;\n"),
        (
            "change.json",
            r#"{"ops": [{"op": "update", "type": "Person", "keys": ["bo"], "set": {"age": 8}}]}"#,
        ),
    ];
    let shown = transcript(
        &files,
        &[
            "schema|infer|people.csv",
            "load|Person|people.csv|--author|me|--message|the first people",
            "get|Person|ada|nobody",
            "sql|SELECT * FROM Person ORDER BY id",
            "branch|create|fix",
            "write|change.json|--branch|fix",
            "diff|main|fix",
            "merge|fix",
            "tag|create|v1",
            "branch|list",
            "log|--limit|2",
            "export|Knows|--format|csv",
            "schema|apply|schema.toml|--dry-run",
            "optimize",
        ],
    );
    insta::assert_snapshot!(shown);
}

#[test]
fn errors() {
    let files = [
        ("ages.csv", "id,age\nada,36\nbo,old\n"),
        ("header.csv", "id,emial\n"),
        ("knows.csv", "src,dst\nada,bo\n"),
        (
            "type.toml",
            "[node.A.columns]\nname = 'string'\nage = 'int46'\n",
        ),
        ("field.toml", "[node.A]\nkey = ['id']\nuniqe = []\n"),
        (
            "key.toml",
            "[node.A]\ncolumns = { name = 'string' }\nkey = ['naem']\n",
        ),
        (
            "edge.toml",
            "[node.Person]\n\n[edge.Knows]\nfrom = 'Person'\nto = 'Persn'\n",
        ),
        ("name.toml", "fsync = true\nhorizen = 3\n"),
        ("range.toml", "fsync = true\n[http]\nmax_rows = 0\n"),
    ];
    let shown = transcript(
        &files,
        &[
            "load|Person|ages.csv",
            "load|Person|ages.csv|--json",
            "load|Person|header.csv",
            "load|Knows|knows.csv",
            "load|Persn|ages.csv",
            "load|Person|absent.csv",
            "load|Person|ages.csv|--no-header",
            "schema|apply|type.toml",
            "schema|apply|field.toml",
            "schema|apply|key.toml",
            "schema|apply|edge.toml",
            "log|--config|name.toml",
            "log|--config|range.toml",
            "log|--branch|mian",
            "sql|SELECT agee FROM Person",
            "branch|create|main",
            "exprot",
        ],
    );
    insta::assert_snapshot!(shown);
}

/// The help of a command and of all those under it.
fn help(site: &Site, command: &[&str]) -> String {
    let text = site
        .cli(&[command, &["--help"]].concat())
        .text()
        .replace(&site.uri, "");
    let listed = text
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let under: String = names
        .filter(|name| !["", "help"].contains(name))
        .map(|name| help(site, &[command, &[name]].concat()))
        .collect();
    assert!(
        !under.is_empty() || text.contains("Example"),
        "{command:?} has no example"
    );
    let own = text
        .split("\n\n")
        .filter(|part| command.is_empty() || !part.starts_with("Common options:"));
    format!(
        "$ ferryline {}\n{}\n{under}",
        [command, &["--help"]].concat().join(" "),
        Vec::from_iter(own).join("\n\n")
    )
}

#[test]
fn every_command_has_help_with_an_example() {
    insta::assert_snapshot!("help", help(&Site::folder(), &[]));
}

#[test]
fn a_shell_can_complete_the_options() {
    let site = Site::folder();
    let script = site.file("complete.bash", site.cli(&["completions", "bash"]).text());
    let ask = format!(
        "source {script}; COMP_WORDS=(ferryline export --spr); COMP_CWORD=2; _ferryline ferryline --spr export; echo $COMPREPLY"
    );
    assert_eq!(
        Ran::of(site.command("bash").args(["-c", &ask]).spawn().unwrap()).text(),
        "--spreadsheet-safe\n"
    );
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let site = Site::folder();
    run(async { site.create().await.write(numbered(0..20_000, 1)).await });
    for arguments in [&["export", "Person"][..], &["sql", "SELECT * FROM Person"]] {
        let mut child = site.spawn(arguments);
        BufReader::new(child.stdout.take().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        let ran = Ran::of(child);
        assert_eq!((ran.status, &*ran.stderr), (0, ""), "{arguments:?}");
    }
}

#[test]
fn ctrl_c_during_a_load_leaves_the_store_whole_and_no_draft_behind() {
    let site = Site::folder();
    run(site.create());
    let rejects = site.scratch("out/rejects.jsonl");
    std::fs::create_dir(site.scratch("out")).unwrap();
    let mut child = site.spawn(&["load", "Note", "-", "--rejects", &rejects.to_string_lossy()]);
    let mut input = child.stdin.take().unwrap();
    // It is far more than a pipe holds, so the load is under way when this returns.
    input
        .write_all(format!("text\n{}", "a line of some length\n".repeat(100_000)).as_bytes())
        .unwrap();
    let interrupt = format!("kill -INT {}", child.id());
    Ran::of(
        site.command("bash")
            .args(["-c", &interrupt])
            .spawn()
            .unwrap(),
    )
    .text();
    assert_eq!(Ran::of(child).status, 130);
    assert_eq!(std::fs::read_dir(site.scratch("out")).unwrap().count(), 0);
    site.cli(&["verify"]).text();
    assert_eq!(run(async { site.open().await.table("Note").await.rows }), 0);
}
