"""These tests run on an installed wheel: python/test."""

import os
import subprocess
import sys
import textwrap

import pytest

import ferryline

SCHEMA = """
node.Doc = { key = ['id'], columns = { id = 'int64', text = 'string?', v = 'vector<2>?' } }
node.Account = { columns = { balance = 'int64' }, checks = { covered = 'balance >= 0' } }
"""


@pytest.fixture
def location(tmp_path):
    ferryline.create(tmp_path / "store", SCHEMA).close()
    return tmp_path / "store"


@pytest.fixture
def store(location):
    with ferryline.open(location) as opened:
        yield opened


@pytest.fixture
def main(store):
    return store.branch("main")


@pytest.fixture
def start(location, tmp_path):
    """Starts a program in a new interpreter, with the store's folder as `location`."""
    started = []

    def start(code):
        script = tmp_path / f"program{len(started)}.py"
        script.write_text(
            f"import ferryline\nlocation = {str(location)!r}\n{textwrap.dedent(code)}"
        )
        path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(
            subprocess.Popen(
                [sys.executable, "-u", script],
                text=True,
                cwd=tmp_path,
                env={"PATH": path},
                **pipes,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def printed(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return output


def ids(branch):
    return [
        row["id"] for row in branch.snapshot().sql("SELECT id FROM Doc ORDER BY id")
    ]
