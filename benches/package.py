"""The Python package beside its peers: package.py SYSTEM URI WRITERS PROCESSES, or package.py load URI FILE.

Closed-loop writers follow figures/drive.rs, and it prints the writes a second and how many were not
acknowledged. A load of an Arrow table prints its seconds.
"""

import asyncio
import collections
import itertools
import json
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

import ferryline

# The peers take seconds to start.
START, WARM_UP, WINDOW, GRACE = 5, 2, 10, 3
COLUMNS = pa.schema([("id", pa.string()), ("n", pa.int64()), ("note", pa.string())])
Writer = Callable[[dict[str, Any]], Any]


def row(n: int) -> dict[str, Any]:
    key = (n + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128
    return {
        "id": f"{key:032x}",
        "n": n,
        "note": f"reading {n // 1000} of sensor {n % 1000}",
    }


def table(*rows: dict[str, Any]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), COLUMNS)


def create(system: str, uri: str) -> Callable[[], Any]:
    """Returns what reads the stored numbers."""
    if system in ("threads", "asyncio"):
        ferryline.create(
            uri, ferryline.Schema.from_arrow("T", COLUMNS, key="id")
        ).close()
        return lambda: ferryline.open(uri).snapshot().lance("T").to_table()["n"]
    if system == "delta":
        import deltalake

        deltalake.DeltaTable.create(uri, COLUMNS)
        return lambda: pa.table(deltalake.DeltaTable(uri).scan())["n"]
    import lance

    lance.write_dataset(table(), f"{uri}/T.lance")
    return lambda: lance.dataset(f"{uri}/T.lance").to_table()["n"]


def writer(system: str, uri: str) -> Writer:
    if system == "threads":
        main = ferryline.open(uri, settings={"peers.listen": "127.0.0.1:0"}).branch()
        return lambda one: main.insert("T", one)
    if system == "delta":
        import deltalake

        return lambda one: deltalake.write_deltalake(uri, table(one), mode="append")
    if system == "lancedb":
        import lancedb

        opened = lancedb.connect(uri).open_table("T")
        return lambda one: opened.add(table(one))
    import lance

    return lambda one: lance.write_dataset(table(one), f"{uri}/T.lance", mode="append")


class Run:
    """One process's writers. Each number maps to when it was acknowledged, if it was."""

    def __init__(self, opens: float, first: int) -> None:
        self.opens, self.numbers = opens, itertools.count(first)
        self.sent: dict[int, float | None] = {}

    def turns(self) -> Iterator[int]:
        while time.monotonic() < self.opens + WINDOW:
            n = next(self.numbers)
            self.sent[n] = None
            yield n

    def blocking(self, write: Writer) -> None:
        for n in self.turns():
            try:
                write(row(n))
            except Exception:  # noqa: BLE001, S112 (It stays unacknowledged, and is counted as such.)
                continue
            self.sent[n] = time.monotonic() - self.opens

    async def awaited(self, uri: str, writers: int) -> None:
        main = (await ferryline.open_async(uri)).branch()

        async def loop() -> None:
            for n in self.turns():
                await main.insert("T", row(n))
                self.sent[n] = time.monotonic() - self.opens

        await asyncio.gather(*(loop() for _ in range(writers)))


def work(
    system: str, uri: str, writers: int, opens: float, first: int, results: Any
) -> None:
    run = Run(opens, first)
    if system == "asyncio":
        asyncio.run(run.awaited(uri, writers))
    else:
        write = writer(system, uri)
        threads = [
            threading.Thread(target=run.blocking, args=[write], daemon=True)
            for _ in range(writers)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, opens + WINDOW + GRACE - time.monotonic()))
    results.put(dict(run.sent))
    # The other workers may still forward to this one. It is ended from outside.
    threading.Event().wait()


def race(system: str, uri: str, writers: int, processes: int) -> tuple[float, int]:
    stored, context = create(system, uri), multiprocessing.get_context("spawn")
    opens, results = time.monotonic() + START + WARM_UP, context.Queue()
    workers = [
        context.Process(
            target=work,
            args=(system, uri, writers // processes, opens, n << 32, results),
        )
        for n in range(processes)
    ]
    for worker in workers:
        worker.start()
    try:
        sent = {n: at for _ in workers for n, at in results.get(timeout=120).items()}
    finally:
        for worker in workers:
            worker.kill()
    copies = collections.Counter(stored().to_pylist())
    acknowledged = {n: at for n, at in sent.items() if at is not None}
    if any(copies[n] != 1 for n in acknowledged):
        sys.exit("an acknowledged row is not stored once")
    return sum(0 <= at < WINDOW for at in acknowledged.values()) / WINDOW, len(
        sent
    ) - len(acknowledged)


def load(uri: str, file: str) -> float:
    with pa.OSFile(file) as source:
        rows = pa.ipc.open_stream(source).read_all()
    began = time.monotonic()
    with ferryline.open(uri) as store:
        if store.branch().load("Row", rows).inserted != len(rows):
            sys.exit("rows are missing")
    return time.monotonic() - began


if __name__ == "__main__":
    system, uri, *more = sys.argv[1:]
    print(
        json.dumps(
            load(uri, *more) if system == "load" else race(system, uri, *map(int, more))
        ),
        flush=True,
    )
    os._exit(0)
