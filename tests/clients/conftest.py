"""LanceDB's own clients against a real server, whose command is in FERRYLINE_COMMAND.

Some calls of those clients dial outside hosts, so this runs only in a network namespace that has
nothing but loopback: unshare --map-root-user --net python -m pytest tests/clients
"""

import fcntl
import hashlib
import json
import os
import socket
import struct
import subprocess

import lancedb
import pytest

SET_FLAGS, UP = 0x8914, 1


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("run this in a network namespace that has only loopback")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))


class Site:
    """A new store, and the servers on it."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.command = [os.environ["FERRYLINE_COMMAND"], "--json"]
        self.command += ["--store", str(folder / "store")]
        self.run("init")

    def run(self, *arguments, stdin=None):
        ran = subprocess.run(
            [*self.command, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        return json.loads(ran.stdout or ran.stderr)

    def serve(self, settings="", tokens=()):
        """Each token is its author's name, with its branches and its actions."""
        (self.folder / "settings.toml").write_text(settings)
        options = ["--config", self.folder / "settings.toml"]
        if tokens:
            (self.folder / "tokens.toml").write_text(
                "".join(
                    f"[[token]]\nauthor = '{name}'\nbranches = {branches}\nactions = {actions}\n"
                    f"sha256 = '{hashlib.sha256(name.encode()).hexdigest()}'\n"
                    for name, branches, actions in tokens
                )
            )
            options += ["--tokens", self.folder / "tokens.toml"]
        ports = ["--listen", "127.0.0.1:0", "--lancedb-listen", "127.0.0.1:0"]
        process = subprocess.Popen(
            [*self.command, "serve", *ports, *options], stdout=subprocess.PIPE
        )
        self.processes.append(process)
        return Server(**json.loads(process.stdout.readline()))

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()


class Server:
    def __init__(self, url, lancedb_url):
        self.url, self.lancedb_url = url, lancedb_url

    def connect(self, branch="main", token="none", **options):
        return lancedb.connect(
            f"db://{branch}", api_key=token, host_override=self.lancedb_url, **options
        )


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.close()


@pytest.fixture
def db(site):
    return site.serve().connect()


@pytest.fixture
def embedded(tmp_path):
    return lancedb.connect(tmp_path / "embedded")
