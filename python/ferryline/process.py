"""What each process has one of: the native library, and the thread that hears from it."""

import asyncio
import atexit
import contextlib
import importlib.util
import itertools
import logging
import os
import shutil
import tempfile
import threading
from collections import defaultdict
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType

from . import _native
from .errors import invalid

LOG = logging.getLogger("ferryline")
_EXIT_SECONDS = 1


class Process:
    """Its thread wakes asyncio's tasks, and passes lines to `logging`."""

    def __init__(self, library: ModuleType) -> None:
        self.library = library
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._tokens = itertools.count()
        self._is_flushed = threading.Event()
        threading.Thread(
            target=self._listen, name="ferryline-events", daemon=True
        ).start()

    def ending(self, call: _native.Call) -> "asyncio.Future[None]":
        """A future of the running loop that is done once the call has ended."""
        token, future = next(self._tokens), asyncio.get_running_loop().create_future()
        self._waiting[token] = future
        if not call.announce(token):
            self._waiting.pop(token).set_result(None)
        return future

    def flush(self) -> None:
        self._is_flushed.clear()
        self.library.wake()
        self._is_flushed.wait(_EXIT_SECONDS)

    def _listen(self) -> None:
        while True:
            ended, events = defaultdict(list), self.library.events()
            for token, _ in events:
                if token is not None:
                    future = self._waiting.pop(token)
                    ended[future.get_loop()].append(future)
            # A commit ends all its writes at once, so their loop is woken once.
            for loop, futures in ended.items():
                with contextlib.suppress(RuntimeError):  # The loop is closed.
                    loop.call_soon_threadsafe(_finish, futures)
            for _, line in events:
                # A handler that raises must not strand every task.
                with contextlib.suppress(Exception):
                    if line:
                        LOG.log(line[0], "%s", line[1])
            if (None, None) in events:
                self._is_flushed.set()


def _finish(futures: "list[asyncio.Future[None]]") -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


# By process, since a fork has none of its parent's threads, and may inherit a held lock.
_processes: dict[int, Process] = {}
_locks: dict[int, threading.Lock] = {}


def current() -> Process:
    process = os.getpid()
    if process not in _processes:
        with _locks.setdefault(process, threading.Lock()):
            if process not in _processes:
                _processes[process] = Process(
                    _fresh_library() if _processes else _native
                )
    return _processes[process]


def _fresh_library() -> ModuleType:
    """For a fork of a process that has used the library, whose locks, queues and pools refer to threads that are gone.

    Nothing can reset those, but a copy of the file is another library to the loader.
    """
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = shutil.copy(_native.__file__, folder)
            loader = ExtensionFileLoader(_native.__name__, path)
            library = importlib.util.module_from_spec(
                ModuleSpec(loader.name, loader, origin=path)
            )
            loader.exec_module(library)
            return library
    except (OSError, ImportError) as fault:
        hint = (
            "point TMPDIR at a folder that allows programs, or start workers by spawn"
        )
        raise invalid(
            f"a fork cannot load its own copy of the library: {fault}", hint
        ) from fault


@atexit.register
def _flush_lines() -> None:
    if own := _processes.get(os.getpid()):
        own.flush()
