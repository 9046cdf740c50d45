//! The files that commands write keep the mode and the links of those that they replace.

#![cfg(unix)]

use std::fs::{Permissions, read_to_string, set_permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

#[test]
fn a_private_file_stays_private_and_a_link_stays_a_link() {
    let site = Site::folder();
    run(async { site.create().await.write(insert("ada")).await });
    let (rows, link) = (site.file("rows.csv", "id\nada\n"), site.scratch("link"));
    let (private, path) = (site.file("private", "old"), link.to_str().unwrap());
    set_permissions(&private, Permissions::from_mode(0o600)).unwrap();
    symlink("private", &link).unwrap();
    for command in [
        &["export", "Person", "-o", path][..],
        &["load", "Person", &rows, "--rejects", path],
    ] {
        std::fs::write(&private, "old").unwrap();
        site.cli(command).text();
        assert!(link.is_symlink());
        assert!(read_to_string(&private).unwrap().contains("ada"));
        assert_eq!(link.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
