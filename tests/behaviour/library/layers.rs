//! The source keeps to its layers, and the library to its own words.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A module's path in its crate.
type Module = Vec<String>;

/// Each file of a crate, without its comments.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(folder)
        .join("src");
    let files = glob::glob(&format!(
        "{}/**/*.rs",
        glob::Pattern::escape(root.to_str().unwrap())
    ));
    let read = |file: PathBuf| {
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        (
            file.strip_prefix(&root).unwrap().to_owned(),
            Vec::from_iter(code).join("\n"),
        )
    };
    let sources = Vec::from_iter(files.unwrap().map(|file| read(file.unwrap())));
    assert!(sources.len() > 10, "{folder}");
    sources
}

fn module_of(file: &Path) -> Module {
    let parts = file.with_extension("");
    let parts = parts.iter().map(|part| part.to_str().unwrap().to_owned());
    parts.filter(|part| part != "mod").collect()
}

/// The paths that start at `crate` or `super`, as far as they name modules plainly.
fn imports(module: &Module, code: &str) -> Vec<Module> {
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let paths = code.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    let resolve = |path: &str| {
        let mut parts = path.split("::").peekable();
        let mut target = match parts.next_if_eq(&"crate") {
            Some(_) => Vec::new(),
            None => (parts.peek() == Some(&"super")).then(|| module.clone())?,
        };
        while parts.next_if_eq(&"super").is_some() {
            target.pop();
        }
        target.extend(parts.map(str::to_owned));
        Some(target)
    };
    paths
        .filter(|path| path.contains("::"))
        .filter_map(resolve)
        .collect()
}

/// The imports that go up the order of the `mod` lines in `lib.rs`, and the modules `depth` levels
/// down that are in a circle or lead to one.
fn faults(sources: &[(PathBuf, String)], depth: usize) -> Vec<String> {
    let (root, files): (Vec<_>, Vec<_>) = sources
        .iter()
        .partition(|(file, _)| file == Path::new("lib.rs"));
    let layers = root[0].1.lines().filter_map(|line| {
        line.trim_start_matches("pub ")
            .strip_prefix("mod ")?
            .strip_suffix(';')
    });
    let layers = Vec::from_iter(layers);
    let layer = |module: &Module| {
        layers
            .iter()
            .position(|layer| Some(*layer) == module.first().map(String::as_str))
    };
    let unit = |module: &Module| Vec::from_iter(module.iter().take(depth).cloned()).join("::");
    let units = BTreeSet::from_iter(files.iter().map(|(file, _)| unit(&module_of(file))));
    let (mut faults, mut needs) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for (file, code) in files {
        let module = module_of(file);
        for target in imports(&module, code) {
            let is_loose = units.contains(&target[0])
                && !sources.iter().any(|(file, _)| file.starts_with(&target[0]));
            if layer(&target).is_none_or(|at| Some(at) > layer(&module))
                || !(is_loose || units.contains(&unit(&target)))
            {
                faults.push(format!("{} imports {}", file.display(), target.join("::")));
            } else if unit(&target) != unit(&module) {
                needs
                    .entry(unit(&module))
                    .or_default()
                    .insert(unit(&target));
            }
        }
    }
    while let Some(leaf) =
        (needs.iter()).find(|(_, needed)| !needed.iter().any(|unit| needs.contains_key(unit)))
    {
        needs.remove(&leaf.0.clone());
    }
    faults.extend(
        needs
            .into_keys()
            .map(|unit| format!("{unit} leads to a circle")),
    );
    faults
}

#[test]
fn no_import_goes_up_the_layers_or_round_in_a_circle() {
    assert_eq!(faults(&sources("engine"), 2), [""; 0]);
    assert_eq!(faults(&sources("actors"), 1), [""; 0]);
}

#[test]
fn the_check_finds_an_upward_import_a_circle_and_one_through_the_root() {
    let files = [
        ("lib.rs", "mod low;\nmod high;"),
        ("low/a.rs", "use crate::high::b::B; use crate::Snapshot;"),
        ("high/b.rs", "use super::c::C;"),
        ("high/c/mod.rs", "fn f() { crate::high::b::g() }"),
    ];
    let expected = [
        "low/a.rs imports high::b::B",
        "low/a.rs imports Snapshot",
        "high::b leads to a circle",
        "high::c leads to a circle",
    ];
    assert_eq!(
        faults(&files.map(|(file, code)| (file.into(), code.into())), 2),
        expected
    );
}

/// A method that an upper layer adds to a type could be called from below with no import.
#[test]
fn the_shared_types_get_methods_only_in_their_own_modules() {
    for (file, code) in sources("engine") {
        for (name, home) in [
            ("Snapshot", "state/snapshot"),
            ("Engine", "state/engine"),
            ("Table", "tables/table"),
        ] {
            assert!(
                !code.contains(&format!("impl {name} {{")) || file.starts_with(home),
                "{file:?}"
            );
        }
    }
}

#[test]
fn each_part_keeps_clear_of_what_it_must_not_know() {
    let libraries = ["protocol", "formats", "engine", "actors"];
    let rules: [(&[&str], &str, &[&str]); 3] = [
        (
            &["actors"],
            "scheduler",
            &[
                "actix",
                "tokio",
                "ferryline_engine",
                "metrics::",
                "async ",
                ".elapsed(",
            ],
        ),
        (&["formats"], "", &["lance", "ferryline_engine"]),
        (
            &libraries,
            "",
            &[
                "doc(hidden)",
                "`ferryline ",
                "pass --",
                "give --",
                "with --",
            ],
        ),
    ];
    for (crates, folder, words) in rules {
        for (file, code) in crates
            .iter()
            .flat_map(|name| sources(name))
            .filter(|(file, _)| file.starts_with(folder))
        {
            assert_eq!(
                words.iter().find(|word| code.contains(**word)),
                None,
                "{file:?}"
            );
        }
    }
}
