"""Opening a store, and what concerns all of it."""

import atexit
import contextlib
import logging
import os
import time
import weakref
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

from . import _native
from .branch import Branch
from .calls import (
    Awaited,
    Blocking,
    Bound,
    Mode,
    Progress,
    finish,
    native,
    operation,
    run,
)
from .errors import Failure
from .process import LOG, current
from .reports import (
    BackedUp,
    Cleaned,
    Commit,
    Consumer,
    Ref,
    RowDiff,
    Status,
    TypeDiff,
    Usage,
    Verified,
    report,
)
from .schema import Path, Schema, SchemaLike
from .snapshot import Snapshot
from .values import Duration, duration, encode
from .writes import Names, names

Settings = Mapping[str, Any] | None
StorageOptions = Mapping[str, str] | None

# How long the interpreter's exit waits for all the stores that are still open.
_EXIT_SECONDS = 3
_stores: "weakref.WeakSet[Store[Any]]" = weakref.WeakSet()


class Store(Bound[Mode]):
    """An open store. Share one among all the threads or tasks of a process, and open it after any fork."""

    def __init__(
        self,
        mode: Mode,
        storage_options: Mapping[str, str],
        author: str | None,
        about: dict[str, Any],
        handle: _native.Handle,
    ) -> None:
        super().__init__(mode, handle)
        self._storage_options = storage_options
        self._author = author
        self.uri: str = about["uri"]
        self.peer_address: str | None = about["peer_address"]
        _stores.add(self)

    def branch(self, name: str = "main") -> Branch[Mode]:
        """It does no I/O, so a branch that does not exist shows at its first call."""
        return Branch(self._mode, self, name, native(self._handle.branch, name))

    @operation
    async def snapshot(self, at: str = "main") -> Snapshot[Mode]:
        """The state of a branch, a tag or a commit."""
        return Snapshot(
            self._mode, self._storage_options, *await self._call("snapshot", at=at)
        )

    @operation
    async def commit(self, id: str) -> Commit:
        """It also settles whether the commit of an `InDoubt` error was made."""
        return report(Commit, await self._ask("commit", id=id))

    @operation
    async def create_branch(self, name: str, start: str = "main") -> Ref:
        return report(Ref, await self._ask("create_branch", name=name, start=start))

    @operation
    async def delete_branch(
        self, name: str, *, author: str | None = None, expected_head: str | None = None
    ) -> None:
        await self.branch(name)._ask(
            "delete", author=author, expected_head=expected_head
        )

    @operation
    async def branches(
        self, prefix: str = "", *, after: str | None = None, limit: int | None = None
    ) -> list[Ref]:
        """All of them, or with a `limit` the page after a name."""
        return [
            report(Ref, ref)
            for ref in await self._ask(
                "branches", prefix=prefix, after=after, limit=limit
            )
        ]

    @operation
    async def create_tag(self, name: str, at: str = "main") -> Ref:
        return report(Ref, await self._ask("create_tag", name=name, at=at))

    @operation
    async def delete_tag(self, name: str, *, expected_head: str | None = None) -> None:
        await self._ask("delete_tag", name=name, expected_head=expected_head)

    @operation
    async def tags(self, prefix: str = "") -> list[Ref]:
        return [report(Ref, ref) for ref in await self._ask("tags", prefix=prefix)]

    @operation
    async def diff(
        self,
        old: str,
        new: str,
        *,
        from_base: bool = False,
        types: Names = (),
        columns: Names = (),
        kind: Literal["node", "edge"] | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> RowDiff:
        """A page of the rows that differ. With `from_base`, only what `new` has changed since it left `old`."""
        return report(
            RowDiff,
            await self._ask(
                "diff",
                rows=True,
                old=old,
                new=new,
                from_base=from_base,
                types=names(types),
                columns=names(columns),
                kind=kind,
                limit=limit,
                cursor=cursor,
            ),
        )

    @operation
    async def diff_types(
        self, old: str, new: str, *, from_base: bool = False
    ) -> TypeDiff:
        """The types that differ, without reading a row."""
        return report(
            TypeDiff,
            await self._ask(
                "diff",
                rows=False,
                old=old,
                new=new,
                from_base=from_base,
                types=[],
                columns=[],
            ),
        )

    @operation
    async def cleanup(
        self,
        *,
        older_than: Duration | None = None,
        keep: int | None = None,
        branch: str | None = None,
        dry_run: bool = False,
        progress: Progress = None,
    ) -> Cleaned:
        """Removes history that is past the given bounds, and what nothing refers to."""
        return report(
            Cleaned,
            await self._ask(
                "cleanup",
                older_than=duration(older_than),
                keep=keep,
                branch=branch,
                dry_run=dry_run,
                progress=progress,
            ),
        )

    @operation
    async def consumers(self) -> list[Consumer]:
        """The named consumers of every branch, with how far behind each is."""
        return [report(Consumer, one) for one in await self._ask("consumers")]

    @operation
    async def status(self) -> Status:
        """Which branches this handle is using, how busy each is, and what last failed there."""
        return report(Status, await self._ask("status"))

    @operation
    async def metrics(self) -> str:
        """`ferryline.metrics()`, and those that name this store's busiest branches and slowest consumers."""
        return metrics() + str(await self._ask("metrics"))

    @operation
    async def usage(self, *, progress: Progress = None) -> Usage:
        return report(Usage, await self._ask("usage", progress=progress))

    @operation
    async def verify(self, *, progress: Progress = None) -> Verified:
        """Checks every object that a kept commit needs."""
        return report(Verified, await self._ask("verify", progress=progress))

    @operation
    async def backup(
        self,
        location: Path,
        *,
        storage_options: StorageOptions = None,
        progress: Progress = None,
    ) -> BackedUp:
        return report(
            BackedUp,
            await self._ask(
                "backup",
                location=os.fspath(location),
                storage_options=storage_options or {},
                progress=progress,
            ),
        )

    @operation
    async def check(self) -> None:
        """Raises unless the store answers, as a health check wants."""
        await self._ask("check")

    @operation
    async def close(self) -> None:
        """Waits for the writes that have begun. A write with a receipt is durable without it."""
        await self._ask("close")

    def __enter__(self: "Store[Blocking]") -> "Store[Blocking]":
        if not isinstance(self._mode, Blocking):
            raise TypeError("this store needs `async with`")
        return self

    def __exit__(self: "Store[Blocking]", *_: object) -> None:
        self.close()

    async def __aenter__(self: "Store[Awaited]") -> "Store[Awaited]":
        return self

    async def __aexit__(self: "Store[Awaited]", *_: object) -> None:
        await self._ask("close")

    def __repr__(self) -> str:
        return f"<Store {self.uri!r}>"


def open(
    location: Path,
    *,
    settings: Settings = None,
    storage_options: StorageOptions = None,
    author: str | None = None,
) -> Store[Blocking]:
    """Opens the store in a folder, or at a URI such as `s3://bucket/prefix`.

    `settings` are those of a settings file. `author` is who the log credits by default.
    """
    return run(_open(Blocking(), location, None, settings, storage_options, author))


def create(
    location: Path,
    schema: SchemaLike | None = None,
    *,
    settings: Settings = None,
    storage_options: StorageOptions = None,
    author: str | None = None,
) -> Store[Blocking]:
    """Creates a store, with the branch `main`, and opens it."""
    return run(
        _open(
            Blocking(),
            location,
            Schema({} if schema is None else schema),
            settings,
            storage_options,
            author,
        )
    )


async def open_async(
    location: Path,
    *,
    settings: Settings = None,
    storage_options: StorageOptions = None,
    author: str | None = None,
) -> Store[Awaited]:
    """As `open`, for a store whose methods are awaited."""
    return await _open(Awaited(), location, None, settings, storage_options, author)


async def create_async(
    location: Path,
    schema: SchemaLike | None = None,
    *,
    settings: Settings = None,
    storage_options: StorageOptions = None,
    author: str | None = None,
) -> Store[Awaited]:
    """As `create`, for a store whose methods are awaited."""
    return await _open(
        Awaited(),
        location,
        Schema({} if schema is None else schema),
        settings,
        storage_options,
        author,
    )


def metrics() -> str:
    """The metrics of all this process's stores, in Prometheus's text format."""
    return str(native(current().library.metrics))


async def _open(
    mode: Mode,
    location: Path,
    schema: Schema | None,
    settings: Settings,
    storage_options: StorageOptions,
    author: str | None,
) -> Store[Mode]:
    storage_options = dict(storage_options or {})
    arguments = {
        "location": os.fspath(location),
        "schema": schema and schema._types,
        "settings": _nested(settings or {}),
        "storage_options": storage_options,
        "author": author,
        "debug": LOG.isEnabledFor(logging.DEBUG),
    }
    return Store(
        mode,
        storage_options,
        author,
        *await finish(mode, native(current().library.open, encode(arguments))),
    )


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As in TOML, `peers.listen` is `listen` within `peers`."""
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        group, _, rest = name.partition(".")
        if rest or isinstance(value, Mapping):
            nested.setdefault(group, {}).update(
                _nested({rest: value} if rest else value)
            )
        else:
            nested[name] = duration(value) if isinstance(value, timedelta) else value
    return nested


@atexit.register
def _close_all() -> None:
    """Closing hands a branch to the other workers, which would otherwise have to notice that this one is gone."""
    calls, deadline = [], time.monotonic() + _EXIT_SECONDS
    for store in list(_stores):
        with contextlib.suppress(Failure):  # It belongs to the parent of a fork.
            calls.append(store._handle.call("close", "{}", []))
    for call in calls:
        call.wait(max(0, deadline - time.monotonic()))
