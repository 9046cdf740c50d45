"""Closed-loop writers on delta-rs or SlateDB: peers.py PEER URI WRITERS SECONDS.

It follows figures/drive.rs, and prints the writes a second and how many were not acknowledged.
"""

import asyncio
import collections
import itertools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

WARM_UP, GRACE = 2, 3


def row(n):
    key = (n + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128
    return {"id": f"{key:032x}", "n": n, "note": f"reading {n // 1000} of sensor {n % 1000}"}


async def delta(uri, writers):
    import pyarrow
    from deltalake import DeltaTable, write_deltalake

    DeltaTable.create(uri, pyarrow.Table.from_pylist([row(0)]).schema)
    tables, threads = [DeltaTable(uri) for _ in range(writers)], ThreadPoolExecutor(writers)

    async def write(writer, n):
        rows = pyarrow.Table.from_pylist([row(n)])
        await asyncio.wrap_future(threads.submit(write_deltalake, tables[writer], rows, mode="append"))

    async def stored():
        return [n for batch in DeltaTable(uri).scan() for n in batch["n"].to_pylist()]

    return write, stored


async def slatedb(uri, _writers):
    from slatedb.uniffi import DbBuilder, KeyRange, ObjectStore, Settings

    async def open_db():
        bucket, _, prefix = uri.rpartition("/")
        builder, settings = DbBuilder(prefix, ObjectStore.resolve(bucket)), Settings.default()
        settings.set("flush_interval", '"1ms"')
        builder.with_settings(settings)
        return await builder.build()

    db = await open_db()

    async def write(_writer, n):
        value = row(n)
        handle = await db.put(value["id"].encode(), json.dumps(value).encode())
        await handle.await_durable()

    async def stored():
        await db.shutdown()
        everything = KeyRange(start=None, start_inclusive=False, end=None, end_inclusive=False)
        fresh, numbers = await open_db(), []
        scan = await fresh.scan(everything)
        while (found := await scan.next()) is not None:
            numbers.append(json.loads(found.value)["n"])
        return numbers

    return write, stored


async def main(peer, uri, writers, seconds):
    write, stored = await {"delta": delta, "slatedb": slatedb}[peer](uri, writers)
    opens = time.monotonic() + WARM_UP
    numbers, acknowledged = itertools.count(), {}

    async def loop(writer):
        while time.monotonic() < opens + seconds:
            n = next(numbers)
            try:
                await write(writer, n)
            except Exception:  # It stays unacknowledged, and is counted as such.
                continue
            acknowledged[n] = time.monotonic() - opens

    tasks = [asyncio.create_task(loop(writer)) for writer in range(writers)]
    await asyncio.wait(tasks, timeout=WARM_UP + seconds + GRACE)
    for task in tasks:
        task.cancel()
    copies = collections.Counter(await stored())
    is_sound = acknowledged and all(copies[n] == 1 for n in acknowledged)
    timed = sum(0 <= at < seconds for at in acknowledged.values())
    print(json.dumps([timed / seconds, next(numbers) - len(acknowledged)]), flush=True)
    if not is_sound:
        print("nothing was acknowledged, or an acknowledged row is not stored once", file=sys.stderr)
    # Starved writers' threads would keep the process alive.
    os._exit(0 if is_sound else 1)


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
