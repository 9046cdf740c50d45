"""64 closed-loop writers through LanceDB's client: clients.py add|merge_insert URI [HOST].

With a host they write to Ferryline, and otherwise to an embedded LanceDB. It follows figures/drive.rs,
and prints the writes a second, the calls that failed or had no answer, and the rows that are doubled.
"""

import asyncio
import collections
import itertools
import json
import os
import sys
import time
from typing import Any

import lancedb
import pyarrow as pa

WRITERS, WARM_UP, WINDOW, GRACE = 64, 2, 20, 3
SCHEMA = pa.schema([("id", pa.string()), ("n", pa.int64()), ("note", pa.string())])


async def write(table: Any, call: str, number: int) -> str:
    """Every eighth key of a merge_insert is wanted by two writers at about the same time."""
    key = f"{number - (call != 'add' and number % 8 == 1):032x}"
    row = pa.table([[key], [number], [f"reading {number}"]], schema=SCHEMA)
    if call == "add":
        await table.add(row)
    else:
        merge = table.merge_insert("id").when_matched_update_all()
        await merge.when_not_matched_insert_all().execute(row)
    return key


async def main(call: str, uri: str, host: str | None = None) -> None:
    remote: dict[str, Any] = {"api_key": "none", "host_override": host} if host else {}
    db = await lancedb.connect_async(uri, **remote)
    await db.create_table(call, schema=SCHEMA)
    tables = [await db.open_table(call) for _ in range(WRITERS)]
    opens, numbers = time.monotonic() + WARM_UP, itertools.count()
    acknowledged: list[tuple[str, float]] = []

    async def loop(table: Any) -> None:
        while time.monotonic() < opens + WINDOW:
            try:
                key = await write(table, call, next(numbers))
            except (OSError, RuntimeError, ValueError):
                continue
            acknowledged.append((key, time.monotonic() - opens))

    tasks = [asyncio.create_task(loop(table)) for table in tables]
    await asyncio.wait(tasks, timeout=WARM_UP + WINDOW + GRACE)
    done, sent = list(acknowledged), next(numbers)
    stored = await (await db.open_table(call)).query().select(["id"]).to_arrow()
    copies = collections.Counter(stored["id"].to_pylist())
    rate = sum(0 <= at < WINDOW for _, at in done) / WINDOW
    print(json.dumps([rate, sent - len(done), len(stored) - len(copies)]), flush=True)
    # Starved writers would keep the process alive.
    os._exit(0 if all(key in copies for key, _ in done) else 1)


asyncio.run(main(*sys.argv[1:]))
