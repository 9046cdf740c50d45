"""`ferryline serve` on a free loopback port, over a new store in a local folder."""

import http.client
import json
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

TIMEOUT_SECONDS = 150  # Longer than the server's own limit on a query.


class Refusal(Exception):
    """The server answered with an error."""

    def __init__(self, status: int, body: str):
        super().__init__(f"{status} {body}")
        self.status, self.body = status, body

    def message(self) -> str:
        try:
            return json.loads(self.body)["error"]["message"]
        except (ValueError, KeyError):
            return self.body


class Server:
    def __init__(self, connection: http.client.HTTPConnection):
        self.connection = connection

    def call(self, route: str, body: dict | bytes | None, method: str = "POST", **options) -> dict:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            self.connection.request(method, f"/v1/{route}?{urlencode(options)}", data)
            response = self.connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            self.connection.close()
            raise Refusal(599, f"no answer: {error!r}") from error
        if response.status >= 300:
            # The server may hang up after an error, if it has not read the whole body.
            self.connection.close()
            raise Refusal(response.status, text)
        return json.loads(text)

    def sql(self, branch: str, query: str, params: list | None = None) -> list[list]:
        answer = self.call("sql", {"query": query, "params": params or []}, branch=branch)
        return [list(row.values()) for row in answer["rows"]]

    def write(self, branch: str, operation: dict) -> dict:
        return self.call("write", {"ops": [operation]}, branch=branch)

    def upsert(self, branch: str, type: str, file: bytes, **options) -> dict:
        options |= {"branch": branch, "type": type, "format": "arrow", "mode": "upsert"}
        return self.call("load", file, **options)

    def fork(self, name: str, start: str) -> None:
        self.call("branches", {"name": name, "from": start})


@contextmanager
def serve(binary: Path, folder: Path, schema: str) -> Iterator[Server]:
    (folder / "schema.toml").write_text(schema)
    command = [str(binary), "--json", "--store", str(folder / "store")]
    init = [*command, "init", "--schema", str(folder / "schema.toml")]
    subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
    listen = [*command, "serve", "--listen", "127.0.0.1:0"]
    with (
        open(folder / "server.log", "w") as log,
        subprocess.Popen(listen, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            assert process.stdout
            started = process.stdout.readline()
            if not started:
                raise RuntimeError(f"the server did not start: {Path(log.name).read_text()}")
            port = urlsplit(json.loads(started)["url"]).port
            with closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT_SECONDS)) as link:
                yield Server(link)
        finally:
            # Every acknowledged write is durable, so there is nothing to wait for.
            process.kill()
