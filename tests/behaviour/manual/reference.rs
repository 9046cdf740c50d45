//! The tables of settings, commands and routes against the code. That of metrics is checked beside
//! the endpoint's other tests.

use std::collections::BTreeSet;

use ferryline::Settings;
use serde_json::Value;

use super::*;
use crate::http::client::Served;
use crate::support::*;

/// The cells of each row of the tables whose header starts so.
fn rows<'a>(text: &'a str, header: &str) -> Vec<Vec<&'a str>> {
    let tables = text.split("\n\n").filter(|part| part.starts_with(header));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    rows.map(|row| {
        row.trim_matches(['|', ' '])
            .split(" |")
            .map(str::trim)
            .collect()
    })
    .collect()
}

fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn options(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    words
        .filter(|word| {
            word.strip_prefix("--")
                .is_some_and(|name| name.starts_with(char::is_alphabetic))
        })
        .collect()
}

/// A default as a settings file would give it, unless it is no single value.
fn as_toml(default: &str) -> Option<String> {
    let number = |text: &str| text.replace(',', "");
    Some(match default.split_once(' ') {
        _ if ["None", "On in debug builds"].contains(&default) => return None,
        Some((count, "MiB")) => (count.parse::<u64>().unwrap() << 20).to_string(),
        Some((count, "GiB")) => (count.parse::<u64>().unwrap() << 30).to_string(),
        _ if ["`true`", "`false`"].contains(&default) => default.replace('`', ""),
        _ => number(default).replace('`', "'"),
    })
}

#[test]
fn every_setting_is_listed_with_its_default() {
    let (own, http) = (read("docs/settings.md"), read("docs/http.md"));
    let mut listed = BTreeSet::new();
    for (table, page) in [("", &own), ("http.", &http)] {
        for row in rows(page, "| Setting | Default |") {
            let name = format!("{table}{}", row[0].trim_matches('`'));
            if let Some(value) = as_toml(row[1]) {
                assert_eq!(
                    Settings::from_toml(&format!("{name} = {value}")),
                    Ok(Settings::default()),
                    "{name}"
                );
            }
            listed.insert(name);
        }
    }
    let all = serde_json::to_value(Settings::default()).unwrap();
    let names = all
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(name, value)| match value {
            Value::Object(table) => table.keys().map(|key| format!("{name}.{key}")).collect(),
            _ => vec![name.clone()],
        });
    assert_eq!(listed, names.collect());
}

#[test]
fn every_command_and_option_is_in_the_manual_and_the_table_invents_none() {
    // The test of the help keeps this current.
    let help = read("tests/behaviour/cli/snapshots/behaviour__cli__terminal__help.snap");
    let (page, manual) = (
        read("docs/commands.md"),
        String::from_iter(pages().iter().map(read)),
    );
    let table = rows(&page, "| Command |");
    let usages = Vec::from_iter(table.iter().flat_map(|row| code_spans(row[0])));
    let mut found = 0;
    for section in help
        .split("$ ferryline ")
        .skip(2)
        .filter(|section| !section.contains("\nCommands:"))
    {
        let command = section.split(" --help").next().unwrap();
        let usage = usages
            .iter()
            .find(|usage| format!("{usage} ").starts_with(&format!("{command} ")));
        let (listed, real) = (options(usage.expect(command)), options(section));
        assert!(listed.is_subset(&real), "{command}: {:?}", &listed - &real);
        found += 1;
    }
    assert_eq!(found, usages.len());
    assert_eq!(&options(&help) - &options(&manual), BTreeSet::new());
}

#[test]
fn the_table_of_routes_is_that_of_the_openapi_document_which_has_not_changed() {
    let site = Site::folder();
    let mut document = run(async {
        Served::new(&site, "")
            .await
            .call("GET /openapi.json")
            .await
            .ok()
    });
    let (page, mut listed) = (read("docs/http.md"), BTreeSet::new());
    for row in rows(&page, "| Route |") {
        let words = Vec::from_iter(code_spans(row[0]).flat_map(|span| span.split(' ')));
        let (paths, methods): (Vec<&str>, _) = words.iter().partition(|word| word.starts_with('/'));
        for path in paths.iter().filter_map(|path| path.split('?').next()) {
            listed.extend(
                methods
                    .iter()
                    .map(|method| format!("{} {path}", method.to_lowercase())),
            );
        }
    }
    let paths = document["paths"].as_object().unwrap().iter();
    let served = paths.flat_map(|(path, item)| {
        item.as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{method} {path}"))
    });
    assert_eq!(listed, served.collect());
    document["info"]["version"].take();
    insta::assert_snapshot!("openapi", serde_json::to_string_pretty(&document).unwrap());
}
