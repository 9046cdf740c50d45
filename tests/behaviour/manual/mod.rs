//! The README and the pages under `docs/` say what the product does.

mod reference;
mod rust;
#[cfg(unix)]
mod shell;

use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each page's path from the root of the project.
fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let pages = docs.filter(|name| name.ends_with(".md"));
    pages
        .chain(["README.md", "CONTRIBUTING.md"].map(String::from))
        .collect()
}

fn read(page: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap()
}

/// The fenced blocks in one of these languages, each with its language.
fn blocks<'a>(text: &'a str, languages: &[&str]) -> Vec<(&'a str, &'a str)> {
    let fenced = text.split("```").skip(1).step_by(2);
    let fenced = fenced.filter_map(|block| block.split_once('\n'));
    fenced
        .filter(|(language, _)| languages.contains(language))
        .collect()
}

fn anchors(text: &str) -> impl Iterator<Item = String> {
    let headings = text.lines().filter_map(|line| {
        line.trim_start_matches('#')
            .strip_prefix(' ')
            .filter(|_| line.starts_with('#'))
    });
    headings.map(|heading| {
        let plain = heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        plain.to_lowercase().replace(' ', "-")
    })
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    for page in pages() {
        let text = read(&page);
        let targets = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = match file {
                "" => PathBuf::from(&page),
                file => Path::new(&page).with_file_name(file),
            };
            assert!(Path::new(ROOT).join(&file).exists(), "{page}: {target}");
            assert!(
                anchor.is_empty() || anchors(&read(file)).any(|own| own == anchor),
                "{page}: {target}"
            );
        }
        assert!(
            page == "README.md" || read("README.md").contains(&format!("]({page})")),
            "{page}"
        );
    }
}
