//! What the command makes durable on a local disk, as seen by a library in front of the C one.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

/// Prints what each call is for. A file is synced under a temporary name, `name#n`.
const SPY: &str = r#"
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0) dprintf(2, "%s\n", path);
    return syscall(SYS_fsync, file);
}
"#;

const WRITE: &str = r#"{"ops": [{"op": "insert", "type": "Person", "rows": [{"id": "bo"}]}]}"#;

/// The files that a command made, and the files and folders that it synced.
fn made_and_synced(site: &Site, arguments: &[&str]) -> (Vec<PathBuf>, BTreeSet<PathBuf>) {
    let (spy, before) = (site.scratch("spy.so"), site.files());
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", &site.file("spy.c", SPY), "-o"]);
    assert!(compiler.arg(&spy).status().unwrap().success());
    let mut command = site.command(env!("CARGO_BIN_EXE_ferryline"));
    let ran = Ran::of(
        command
            .env("LD_PRELOAD", spy)
            .args(arguments)
            .spawn()
            .unwrap(),
    );
    ran.text();
    let made = site
        .files()
        .into_iter()
        .filter(|file| !before.contains(file));
    let synced = ran.stderr.lines().filter_map(|line| line.split('#').next());
    (
        made.map(|file| file.canonicalize().unwrap()).collect(),
        synced.map(PathBuf::from).collect(),
    )
}

#[test]
fn a_write_syncs_each_of_its_files_and_their_folders_unless_fsync_is_off() {
    for is_on in [true, false] {
        let site = Site::folder();
        run(site.create());
        let settings = site.file("settings.toml", format!("fsync = {is_on}"));
        let request = site.file("write.json", WRITE);
        let (made, synced) = made_and_synced(&site, &["write", &request, "--config", &settings]);
        // Its commit, and its checkpoint's data file, manifest and commit.
        assert_eq!(made.len(), 4);
        for file in made {
            assert_eq!(synced.contains(&file), is_on, "{file:?}");
            assert_eq!(synced.contains(file.parent().unwrap()), is_on, "{file:?}");
        }
    }
}

#[test]
fn building_on_the_commit_of_another_process_syncs_the_folders_of_its_files() {
    let site = Site::folder().with(|settings| settings.fsync = false);
    let main = run(site.create());
    let before = site.files();
    run(main.write(insert("ada")));
    run(main.table("Person"));
    let theirs = Vec::from_iter(
        site.files()
            .into_iter()
            .filter(|file| !before.contains(file) && file.extension() != Some("handed".as_ref())),
    );
    let (_, synced) = made_and_synced(&site, &["tag", "create", "v1"]);
    assert_eq!(theirs.len(), 3);
    for file in theirs {
        assert!(
            synced.contains(file.canonicalize().unwrap().parent().unwrap()),
            "{file:?}"
        );
    }
}
