"""The same program gives the same answers on an embedded LanceDB and on Ferryline."""

import os
import subprocess
from pathlib import Path

import pytest
from programs import Program

SEEDS = int(os.environ.get("FERRYLINE_TEST_SEEDS", "6"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_python(site, embedded, seed):
    # Checkpoints and compactions come all the time.
    server = site.serve("checkpoint_interval = 3\ncompaction_fragments = 3")
    programs = (Program(db, seed).run(60) for db in (server.connect(), embedded))
    for step, (ours, theirs) in enumerate(zip(*programs, strict=True)):
        assert ours == theirs, step


def test_node(site, tmp_path):
    script = Path(__file__).with_name("differential.cjs")
    ran = subprocess.run(
        ["node", script, site.serve().lancedb_url, tmp_path / "embedded"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (ran.returncode, ran.stdout) == (0, "compared 200 answers\n"), ran.stderr
