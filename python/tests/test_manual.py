"""The manual's Python, and the example, run as they are written."""

import json
import re
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import printed

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_a_page_runs(start, page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    program = "".join(block for block in blocks if "lancedb.connect" not in block)
    assert "assert" in program
    printed(start(program))


def test_the_web_service_takes_documents_on_several_workers(tmp_path):
    environment = {
        "FERRYLINE_STORE": str(tmp_path / "documents"),
        "HOME": str(tmp_path),
    }
    subprocess.run(
        [sys.executable, ROOT / "examples/documents.py"], env=environment, check=True
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-B",
            "-m",
            "gunicorn",
            "--pythonpath",
            ROOT / "examples",
            "--workers=3",
            "--threads=4",
            f"--bind=fd://{listener.fileno()}",
            "documents:application",
        ]
        server = subprocess.Popen(
            command, env=environment, cwd=tmp_path, pass_fds=[listener.fileno()]
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def send(method, path, text=""):
            url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
            return json.load(
                opener.open(
                    urllib.request.Request(url, text.encode() or None, method=method),
                    timeout=60,
                )
            )

        try:
            with ThreadPoolExecutor(12) as threads:
                puts = threads.map(
                    lambda n: send(
                        "PUT", f"/documents/d{n % 5}", f"ferry\n\nedition{n}"
                    ),
                    range(60),
                )
                assert {put["chunks"] for put in puts} == {2}
            assert sorted(hit["doc"] for hit in send("GET", "/search?q=ferry")) == [
                f"d{n}" for n in range(5)
            ]
        finally:
            server.terminate()
            assert server.wait(60) == 0
