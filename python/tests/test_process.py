"""Threads, signals, forks and exits."""

import asyncio
import json
import logging
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pytest
from conftest import ids, printed

import ferryline


def gated_rows(is_reading, gate):
    """A stream that stops in the middle until its gate opens."""
    batch = pa.record_batch({"id": range(200_000)})

    def batches():
        yield batch
        is_reading()
        assert gate.wait(60)
        yield pa.record_batch({"id": [-1]})

    return pa.RecordBatchReader.from_batches(batch.schema, batches())


def test_a_load_releases_the_gil_and_shows_progress_on_the_way(main):
    gate, counts = threading.Event(), []

    def progress(rows):
        counts.append((rows, threading.get_ident()))
        gate.set()

    main.load(
        "Doc", gated_rows(lambda: None, gate), progress=progress, fill_missing=True
    )
    assert counts[0][0] <= 200_000 and counts[-1] == (200_001, threading.get_ident())


def test_a_cancelled_load_commits_nothing(location, main):
    gate, is_reading = threading.Event(), threading.Event()

    async def program():
        async with await ferryline.open_async(location) as store:
            load = asyncio.create_task(
                store.branch().load(
                    "Doc", gated_rows(is_reading.set, gate), fill_missing=True
                )
            )
            await asyncio.to_thread(is_reading.wait)
            load.cancel()
            with pytest.raises(asyncio.CancelledError):
                await load
            gate.set()

    asyncio.run(program())
    assert ids(main) == []


def test_a_cancelled_write_is_whole_or_absent_and_its_key_tells_which(location, main):
    def write(n):
        return ferryline.Write().insert("Doc", {"id": n}).insert("Doc", {"id": -n})

    async def program():
        async with await ferryline.open_async(location) as store:
            for n in range(1, 40):
                task = asyncio.create_task(
                    store.branch().write(write(n), idempotency_key=str(n))
                )
                for _ in range(n * n):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])

    asyncio.run(program())
    before = ids(main)
    for n in range(1, 40):
        assert (
            main.write(write(n), idempotency_key=str(n)).replayed
            == (n in before)
            == (-n in before)
        )


def test_ctrl_c_interrupts_a_call_that_the_store_never_answers(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = {
            "aws_endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "aws_allow_http": "true",
            "aws_region": "us-east-1",
            "aws_access_key_id": "dummy",
            "aws_secret_access_key": "dummy",
        }
        process = start(f"""
            try:
                ferryline.open("s3://bucket/store", storage_options={options})
            except KeyboardInterrupt:
                print("interrupted")
        """)
        silent.settimeout(60)
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert printed(process) == "interrupted\n"


def test_exit_does_not_wait_for_calls_of_daemon_threads(start, main):
    process = start("""
        import itertools, threading
        main, busy = ferryline.open(location).branch(), threading.Barrier(6)
        numbers = itertools.count()

        def write():
            main.insert("Doc", {"id": next(numbers)})
            busy.wait()
            while True:
                main.insert("Doc", {"id": next(numbers)})

        def read():
            while True:
                main.upsert("Doc", main.snapshot().sql("SELECT * FROM Doc LIMIT 1"))

        def stall(tx):
            busy.wait()
            threading.Event().wait()

        for work in [write] * 4 + [read, lambda: main.transact(stall), lambda: list(main.changes(follow=True))]:
            threading.Thread(target=work, daemon=True).start()
        busy.wait()
    """)
    printed(process)
    assert len(ids(main)) >= 4


def test_a_handle_that_crosses_a_fork_raises_and_a_new_one_works(start, main):
    process = start("""
        import asyncio, os, sys
        store = ferryline.open(location)
        store.branch().insert("Doc", {"id": 1})

        async def write():
            async with await ferryline.open_async(location) as own:
                await own.branch().insert("Doc", {"id": 2})
                print(len(await (await own.snapshot()).sql("SELECT id FROM Doc")))

        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            store.branch().insert("Doc", {"id": 3})
        else:
            try:
                store.snapshot()
            except ferryline.Invalid as error:
                print(error.hint)
            del store
            asyncio.run(write())
    """)
    assert printed(process) == "open the store in each worker process\n2\n"
    assert ids(main) == [1, 2, 3]


def test_a_fork_reads_and_writes_lance_files_as_its_parent_has(start):
    process = start("""
        import os

        def work(first):
            with ferryline.open(location) as store:
                main = store.branch()
                main.insert("Doc", [{"id": n, "text": "ferry", "v": [n, 1]} for n in range(first, first + 5000)])
                main.create_index("Doc", "v", "vector")
                main.optimize()
                print(len(main.snapshot().search("Doc", "v", vector=[1, 1], k=3)))
                main.drop_index("Doc", "v")

        work(0)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            work(5000)
    """)
    assert printed(process) == "3\n3\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_commits(start, method):
    process = start(f"""
        import json, multiprocessing

        def work(worker, step, commits):
            settings = {{"peers.listen": "127.0.0.1:0", "min_commit_interval": "100ms"}}
            with ferryline.open(location, settings=settings) as store:
                for n in range(10):
                    step.wait()
                    commits.put(store.branch().insert("Doc", {{"id": worker * 10 + n}}).commit)
                step.wait()

        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            step, commits = context.Barrier(4), context.Queue()
            for worker in range(4):
                context.Process(target=work, args=(worker, step, commits)).start()
            print(json.dumps([commits.get() for _ in range(40)]))
    """)
    assert len(set(json.loads(printed(process)))) < 30


def test_lines_go_to_logging(location, caplog):
    lines = queue.Queue()
    handler = logging.Handler()
    handler.emit = lines.put
    logging.getLogger("ferryline").addHandler(handler)
    caplog.set_level(logging.DEBUG, "ferryline")
    try:
        with ferryline.open(location) as store:
            store.branch().insert("Doc", {"id": 1})
        assert lines.get(timeout=60).name == "ferryline"
    finally:
        logging.getLogger("ferryline").removeHandler(handler)


def test_pandas_and_polars_are_optional(start):
    process = start("""
        import sys
        sys.modules.update(pandas=None, polars=None, lance=None, numpy=None)
        main = ferryline.open(location).branch()
        main.insert("Doc", {"id": 1})
        print(main.snapshot().sql("SELECT id FROM Doc").to_pylist())
    """)
    assert printed(process) == "[{'id': 1}]\n"


def test_the_wheel_installs_the_command(location, main):
    command = [
        Path(sys.executable).with_name("ferryline"),
        "--json",
        "--store",
        location,
    ]
    main.insert("Doc", {"id": 1})
    assert json.loads(subprocess.check_output([*command, "sql", "SELECT id FROM Doc"]))[
        "rows"
    ] == [{"id": 1}]
    assert (
        subprocess.run(
            [*command, "sql", "SELEC"], check=False, capture_output=True
        ).returncode
        == 2
    )
    with subprocess.Popen(
        [*command, "serve", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE
    ) as server:
        server.stdout.readline()
        os.kill(server.pid, signal.SIGINT)
        assert server.wait(60) == 0
