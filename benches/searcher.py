"""LanceDB, embedded, with its default index: searcher.py URI VECTORS LENGTH ROWS.

VECTORS has the rows and then the queries, as little-endian floats. It follows figures/nearest.rs, and
prints the ids that each query finds and its time, at rest and beside 64 writers.
"""

import itertools
import json
import os
import sys
import threading
import time
from datetime import timedelta
from typing import Any

import lancedb
import numpy as np
import pyarrow as pa

WRITERS, K, FRESH = 64, 10, 1 << 40
WARM_UP_SECONDS, WRITING_SECONDS = 2, 10


def rows_of(first: int, vectors: Any) -> Any:
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"n": np.arange(first, first + len(vectors)), "embedding": column})


def searches(table: Any, queries: Any) -> dict[str, list[Any]]:
    found, micros = [], []
    for query in queries:
        began = time.perf_counter()
        rows = table.search(query).limit(K).select(["n", "_distance"]).to_arrow()
        micros.append(round(1e6 * (time.perf_counter() - began)))
        found.append(rows["n"].to_pylist())
    return {"found": found, "micros": micros}


def write(
    table: Any,
    vectors: Any,
    numbers: Any,
    acknowledged: list[int],
    stop: threading.Event,
) -> None:
    while not stop.is_set():
        number = next(numbers)
        try:
            table.add(rows_of(FRESH + number, -vectors[number : number + 1]))
            acknowledged.append(number)
        except (OSError, RuntimeError):
            continue


def main(uri: str, path: str, length: str, count: str) -> None:
    vectors, queries = np.split(
        np.fromfile(path, "<f4").reshape(-1, int(length)), [int(count)]
    )
    # Every search sees every acknowledged write, as Ferryline's do.
    table = lancedb.connect(uri, read_consistency_interval=timedelta(0)).create_table(
        "rows", rows_of(0, vectors)
    )
    table.create_index(vector_column_name="embedding")
    warm_up, at_rest, busy = np.split(queries, [800, 950])
    searches(table, warm_up)
    report: dict[str, Any] = {"at_rest": searches(table, at_rest)}
    stop, numbers, began = threading.Event(), itertools.count(), time.monotonic()
    acknowledged: list[int] = []
    for _ in range(WRITERS):
        threading.Thread(
            target=write,
            args=(table, vectors, numbers, acknowledged, stop),
            daemon=True,
        ).start()
    threading.Timer(WRITING_SECONDS, stop.set).start()
    time.sleep(WARM_UP_SECONDS)
    report["busy"] = searches(
        table, itertools.takewhile(lambda _: not stop.is_set(), busy)
    )
    stop.wait()
    print(
        json.dumps(report | {"rate": len(acknowledged) / (time.monotonic() - began)}),
        flush=True,
    )
    os._exit(0)


main(*sys.argv[1:])
