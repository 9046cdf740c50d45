"""A web service that takes in documents, from several worker processes that share commits.

export FERRYLINE_STORE=documents        # a folder, or s3://bucket/prefix
python examples/documents.py            # creates the store
gunicorn --pythonpath examples --workers 4 --threads 16 documents:application

curl -T README.md localhost:8000/documents/readme
curl 'localhost:8000/search?q=atomic+commit'
"""

import json
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import parse_qs

import ferryline

SCHEMA = "node.Chunk = { key = ['doc', 'n'], columns = { doc = 'string', n = 'int32', text = 'string' } }"
MAX_BYTES = 1 << 20
opening = threading.Lock()


@cache
def open_main() -> ferryline.Branch[ferryline.Blocking]:
    """Runs at a worker's first request, and so after its fork. Port 0 gives each worker its own."""
    settings = {"peers.listen": "127.0.0.1:0"}
    return ferryline.open(os.environ["FERRYLINE_STORE"], settings=settings).branch(
        "main"
    )


def put(main: ferryline.Branch[ferryline.Blocking], doc: str, text: str) -> Any:
    """Replaces a document's chunks. No reader sees some of the old with some of the new."""
    paragraphs = filter(str.strip, text.replace("\r\n", "\n").split("\n\n"))
    chunks = [{"doc": doc, "n": n, "text": text} for n, text in enumerate(paragraphs)]
    write = ferryline.Write().delete("Chunk", where="doc = $1", params=[doc])
    return {
        "commit": main.write(write.insert("Chunk", chunks)).commit,
        "chunks": len(chunks),
    }


def answer(request: dict[str, Any]) -> tuple[str, Any]:
    with opening:
        main = open_main()
    method, path = (
        request["REQUEST_METHOD"],
        request["PATH_INFO"].encode("latin-1").decode(),
    )
    if method == "PUT" and path.startswith("/documents/"):
        body = request["wsgi.input"].read(MAX_BYTES + 1)
        if len(body) > MAX_BYTES:
            return "413 Content Too Large", {"error": "a document has at most 1 MiB"}
        return "200 OK", put(
            main, path.removeprefix("/documents/"), body.decode("utf-8-sig")
        )
    if (method, path) == ("GET", "/search"):
        words = parse_qs(request["QUERY_STRING"]).get("q", [""])[0]
        return "200 OK", main.snapshot().search("Chunk", "text", text=words).to_pylist()
    return "404 Not Found", {"error": "use PUT /documents/NAME or GET /search?q=WORDS"}


def application(request: dict[str, Any], respond: Callable[..., object]) -> list[bytes]:
    try:
        status, body = answer(request)
    except (ferryline.Invalid, UnicodeDecodeError) as error:
        status, body = "400 Bad Request", {"error": str(error)}
    except ferryline.Error as error:
        # Putting a document twice does no harm, so the client may always try again.
        status, body = "503 Service Unavailable", {"error": str(error)}
    respond(status, [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]


if __name__ == "__main__":
    with ferryline.create(os.environ["FERRYLINE_STORE"], SCHEMA) as store:
        store.branch("main").create_index("Chunk", "doc", "btree")
        store.branch("main").create_index("Chunk", "text", "fts")
