//! What pandas, Polars, DuckDB and pyarrow write by default goes through `schema infer` and `load`.

use crate::support::*;

#[test]
fn every_value_of_their_files_arrives_intact() {
    let Some(python) = optional(
        "FERRYLINE_TEST_PYTHON",
        "a Python with pandas, Polars and DuckDB",
    ) else {
        return;
    };
    let site = Site::folder();
    let mut matrix = site.command(python);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers");
    matrix
        .args(["-B", script, env!("CARGO_BIN_EXE_ferryline")])
        .arg(site.scratch("files"));
    let ran = Ran::of(matrix.spawn().unwrap());
    assert!(
        ran.status == 0 && ran.stdout.contains(" 0 failed"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
}
