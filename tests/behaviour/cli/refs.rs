//! The `branch`, `tag` and `schema` commands, and the options that name a commit.

use serde_json::{Value, json};

use crate::schema::changes::{ADD_CITY, DROP_NOTE};
use crate::support::*;

/// Runs a command with `--json`. Its arguments hold no spaces.
fn answer(site: &Site, line: &str) -> Value {
    ran(site, line).json()
}

fn ran(site: &Site, line: &str) -> Ran {
    site.cli(&line.split(' ').chain(["--json"]).collect::<Vec<_>>())
}

fn init(site: &Site) {
    site.cli(&["init", "--schema", &site.file("schema.toml", GRAPH)])
        .text();
}

fn add_person(site: &Site, branch: &str, id: &str) -> Value {
    let request = json!({"ops": [{"op": "insert", "type": "Person", "rows": people([id])}]});
    let arguments = ["write", "-", "--json", "--branch", branch];
    site.cli_with_input(&arguments, &request.to_string()).json()["commit"].take()
}

on_disk_and_s3!(b3_a_branch_its_child_and_one_named_like_a_command_each_work_by_themselves);

async fn b3_a_branch_its_child_and_one_named_like_a_command_each_work_by_themselves(site: Site) {
    init(&site);
    let mut listed = Vec::new();
    for name in ["merge", "team", "team/fix"] {
        assert_eq!(
            answer(&site, &format!("branch create {name}"))["name"],
            name
        );
        listed.push(json!({"name": name, "head": add_person(&site, name, name)}));
    }
    assert_eq!(
        answer(&site, "branch list --prefix team"),
        json!({"branches": listed[1..]})
    );
    assert_eq!(answer(&site, "branch delete team"), listed[1]);
    assert_eq!(
        ran(&site, "log --branch team").error().1["code"],
        "not_found"
    );
    for name in ["merge", "team/fix"] {
        let rows = site.cli(&["sql", "SELECT id FROM Person", "--at", name]);
        assert_eq!(rows.text(), format!("id\n{name}\n"));
    }
    assert_eq!(
        site.open().await.branch_names().await,
        ["main", "merge", "team/fix"]
    );
}

#[test]
fn tags_pages_and_conditions() {
    let site = Site::folder();
    init(&site);
    let [first, second] = ["ada", "bo"].map(|id| add_person(&site, "main", id));
    let [older, newer] = [&first, &second].map(|commit| commit.as_str().unwrap());
    let tag = json!({"name": "v1", "head": first});
    assert_eq!(answer(&site, &format!("tag create v1 --from {older}")), tag);
    assert_eq!(answer(&site, "tag list"), json!({"tags": [tag]}));
    assert_eq!(
        answer(&site, "get Person bo --at v1")["rows"],
        json!([null])
    );
    assert_eq!(answer(&site, "branch create old --from v1")["head"], first);
    let page = answer(&site, &format!("log --limit 1 --before {newer}"));
    assert_eq!(
        page,
        json!({"commits": [answer(&site, &format!("commit {older}"))]})
    );

    for (line, status, code) in [
        (
            &*format!("branch delete old --expected-head {newer}"),
            3,
            "head_moved",
        ),
        ("branch create old", 3, "already_exists"),
        ("branch create a..b", 2, "invalid"),
        ("branch create new --from nowhere", 1, "not_found"),
        ("branch delete main", 2, "invalid"),
        ("tag delete old", 1, "not_found"),
    ] {
        let (found, error) = ran(&site, line).error();
        assert_eq!((found, &error["code"]), (status, &json!(code)), "{line}");
    }
    assert_eq!(
        site.cli(&["tag", "delete", "v1"]).text(),
        "deleted tag v1\n"
    );
}

#[test]
fn a_schema_is_shown_planned_and_applied() {
    let site = Site::folder();
    init(&site);
    let shown = site.cli(&["schema", "show"]);
    let again = site.cli_with_input(&["schema", "apply", "-"], shown.text());
    assert!(again.text().starts_with("the schema is already this one"));

    let file = site.file("new.toml", graph_with(&[ADD_CITY, DROP_NOTE]));
    let plan = "add column Person.city\ndrop type Note\n";
    assert_eq!(
        site.cli(&["schema", "apply", &file, "--dry-run"]).text(),
        format!("{plan}nothing was committed; applying it needs --allow-drop\n")
    );
    assert_eq!(site.cli(&["schema", "apply", &file]).status, 2);
    let applied = site.cli(&["schema", "apply", &file, "--allow-drop"]);
    assert!(applied.text().starts_with(&format!("{plan}applied at ")));
    let columns = &answer(&site, "schema show")["schema"]["node"]["Person"]["columns"];
    assert_eq!(columns["city"], "string?");
    assert_eq!(
        answer(&site, "log")["commits"][0]["types"],
        json!(["Note", "Person"])
    );
}

#[test]
fn a_load_takes_a_mode_a_key_and_an_expected_head_and_sql_takes_params() {
    let site = Site::folder();
    init(&site);
    let stale = add_person(&site, "main", "ada");
    let file = site.file("in.csv", "id,age\nbo,17\ncy,52\n");
    let load = |options: &[&str]| {
        site.cli(
            &[
                &["--json", "load", "Person", &file, "--mode", "overwrite"],
                options,
            ]
            .concat(),
        )
    };
    let receipt = load(&["--idempotency-key", "k"]).json();
    assert_eq!(
        (&receipt["inserted"], &receipt["deleted"]),
        (&json!(2), &json!(1))
    );
    let replay = load(&["--idempotency-key", "k"]).json();
    assert_eq!(
        (&replay["commit"], &replay["replayed"]),
        (&receipt["commit"], &json!(true))
    );
    let (status, error) = load(&["--expected-head", stale.as_str().unwrap()]).error();
    assert_eq!((status, &error["code"]), (3, &json!("head_moved")));
    let adults = site.cli(&[
        "sql",
        "SELECT id FROM Person WHERE age >= $1",
        "--params",
        "[18]",
    ]);
    assert_eq!(adults.text(), "id\ncy\n");
}
