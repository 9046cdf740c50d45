"""Changing a branch."""

import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from . import _native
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
from .feed import AFTER, Feed
from .loads import opened
from .reports import (
    Applied,
    Imported,
    IndexInfo,
    Loaded,
    Merged,
    Optimized,
    Receipt,
    Reverted,
    report,
)
from .schema import Path, Schema, SchemaLike, file_options
from .snapshot import Metric, Snapshot
from .transaction import Transacted, Transaction
from .values import Duration, duration, encode
from .writes import Names, Write, names, upsert_rule

if TYPE_CHECKING:
    from .store import Store

T = TypeVar("T")
IndexKind = Literal["vector", "btree", "fts"]


class Branch(Bound[Mode]):
    """A branch, by its name. Writes that wait at the same time, from any thread or task, share a commit.

    `insert` and its like are short for `write` with one operation.
    """

    def __init__(
        self,
        mode: Mode,
        store: "Store[Mode]",
        name: str,
        handle: _native.Handle,
    ) -> None:
        super().__init__(mode, handle)
        self._store = store
        self.name = name

    def _encode(self, arguments: dict[str, Any]) -> str:
        if arguments.get("author") is None:
            arguments["author"] = self._store._author
        return encode(arguments)

    async def _write(self, write: Write, **terms: Any) -> Receipt:
        call = native(self._handle.write, write._exported(), self._encode(terms))
        return Receipt(**(await finish(self._mode, call))[0])

    @operation
    async def write(
        self,
        write: Write,
        *,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
        read: Mapping[str, Any] | None = None,
    ) -> Receipt:
        """Commits all the operations or none. With an `idempotency_key`, it is safe to send again."""
        return await self._write(
            write,
            author=author,
            message=message,
            idempotency_key=idempotency_key,
            expected_head=expected_head,
            read=read,
        )

    @operation
    async def insert(
        self,
        type: str,
        rows: Any,
        *,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
    ) -> Receipt:
        return await self._write(
            Write().insert(type, rows),
            author=author,
            message=message,
            idempotency_key=idempotency_key,
            expected_head=expected_head,
        )

    @operation
    async def upsert(
        self,
        type: str,
        rows: Any,
        *,
        partial: bool = False,
        only_if: str | None = None,
        on: Names | None = None,
        only_existing: bool = False,
        delete_missing: str | None = None,
        params: Sequence[Any] = (),
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
    ) -> Receipt:
        write = Write().upsert(
            type,
            rows,
            partial=partial,
            only_if=only_if,
            on=on,
            only_existing=only_existing,
            delete_missing=delete_missing,
            params=params,
        )
        return await self._write(
            write,
            author=author,
            message=message,
            idempotency_key=idempotency_key,
            expected_head=expected_head,
        )

    @operation
    async def overwrite(
        self,
        type: str,
        rows: Any,
        *,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
    ) -> Receipt:
        return await self._write(
            Write().overwrite(type, rows),
            author=author,
            message=message,
            idempotency_key=idempotency_key,
            expected_head=expected_head,
        )

    @operation
    async def update(
        self,
        type: str,
        keys: Any = None,
        *,
        where: str | None = None,
        params: Sequence[Any] = (),
        set: Mapping[str, Any] | None = None,
        set_expr: Mapping[str, str] | None = None,
        expect: int | None = None,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
    ) -> Receipt:
        write = Write().update(
            type,
            keys,
            where=where,
            params=params,
            set=set,
            set_expr=set_expr,
            expect=expect,
        )
        return await self._write(
            write,
            author=author,
            message=message,
            idempotency_key=idempotency_key,
            expected_head=expected_head,
        )

    @operation
    async def delete(
        self,
        type: str,
        keys: Any = None,
        *,
        where: str | None = None,
        params: Sequence[Any] = (),
        expect: int | None = None,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
    ) -> Receipt:
        return await self._write(
            Write().delete(type, keys, where=where, params=params, expect=expect),
            author=author,
            message=message,
            idempotency_key=idempotency_key,
            expected_head=expected_head,
        )

    @overload
    def transact(
        self: "Branch[Blocking]",
        body: Callable[[Transaction[Blocking]], T],
        *,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
        request: Any = None,
    ) -> Transacted[T]: ...
    @overload
    def transact(
        self: "Branch[Awaited]",
        body: Callable[[Transaction[Awaited]], Awaitable[T]],
        *,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
        request: Any = None,
    ) -> Coroutine[Any, Any, Transacted[T]]: ...
    def transact(
        self,
        body: Callable[[Any], Any],
        *,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
        request: Any = None,
    ) -> Any:
        """Runs `body`, again whenever what it read has changed. An exception from it commits nothing.

        With an `idempotency_key`, `request` says what the transaction is about, and a replay returns the
        first value as JSON would.
        """

        async def steps() -> Transacted[Any]:
            _, handle = await self._call(
                "transaction",
                author=author,
                message=message,
                idempotency_key=idempotency_key,
                expected_head=expected_head,
                request=request,
            )
            return await Transaction(self._mode, handle)._run(
                body, idempotency_key is not None
            )

        return run(steps()) if isinstance(self._mode, Blocking) else steps()

    @operation
    async def load(
        self,
        /,
        type: str,
        source: Any,
        *,
        mode: Literal["insert", "upsert", "overwrite"] | None = None,
        progress: Progress = None,
        where: str | None = None,
        rejects: bool = False,
        ignore_extra: bool = False,
        fill_missing: bool = False,
        allow_empty: bool = False,
        partial: bool = False,
        only_if: str | None = None,
        on: Names | None = None,
        only_existing: bool = False,
        delete_missing: str | None = None,
        params: Sequence[Any] = (),
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
        **options: Any,
    ) -> Loaded:
        """Streams files, folders, URIs or rows into a type, as one commit of any size.

        `progress` gets the number of rows read so far. `options` say how files are written, as the command's flags do.
        """
        rule = upsert_rule(partial, only_if, on, only_existing, delete_missing, params)
        terms = {
            "author": author,
            "message": message,
            "idempotency_key": idempotency_key,
            "expected_head": expected_head,
        }
        flags = {
            "rejects": rejects,
            "ignore_extra": ignore_extra,
            "fill_missing": fill_missing,
            "allow_empty": allow_empty,
        }
        arguments = {
            "type": type,
            "mode": mode,
            "filter": where,
            "is_an_upsert": bool(rule),
            **rule,
            **terms,
            **flags,
            **file_options(options),
        }
        async with opened(source, self._mode) as (readable, implied):
            call = native(
                self._handle.load, readable, self._encode(arguments | implied)
            )
            (receipt, refused), _ = await finish(self._mode, call, progress)
        return report(Loaded, {**receipt, "rejects": refused})

    @operation
    async def import_lancedb(
        self, location: Path, *, author: str | None = None
    ) -> Imported:
        """Copies every table of a LanceDB database."""
        return report(
            Imported,
            await self._ask("import", location=os.fspath(location), author=author),
        )

    @operation
    async def snapshot(
        self, *, max_staleness: Duration | None = None
    ) -> Snapshot[Mode]:
        """The current state, or one that was current within `max_staleness`, which may save a request."""
        return Snapshot(
            self._mode,
            self._store._storage_options,
            *await self._call("snapshot", max_staleness=duration(max_staleness)),
        )

    @operation
    async def changes(
        self,
        *,
        after: str | None = None,
        cursor: str | None = None,
        consumer: str | None = None,
        follow: bool = False,
        types: Names = (),
        columns: Names = (),
        kind: Literal["node", "edge"] | None = None,
        view: Literal["rows", "types"] | None = None,
        limit: int | None = None,
    ) -> Feed[Mode]:
        """The commits after one, from a cursor, or else from now. With `follow`, it waits for more. `limit` bounds a page.

        A `consumer` starts at the cursor that is stored under its name, and `Feed.commit` moves that.
        """
        if after and cursor:
            raise TypeError("give `after` or `cursor`, not both")
        options = {
            "types": names(types),
            "columns": names(columns),
            "kind": kind,
            "view": view,
            "consumer": consumer,
            "limit": limit,
        }
        feed = Feed(
            self._mode,
            self._handle,
            options,
            follow,
            AFTER + after if after else cursor or "",
        )
        await feed._fetch()
        return feed

    @operation
    async def merge(
        self,
        source: str,
        *,
        on_conflict: Literal["fail", "source", "target"] | None = None,
        dry_run: bool = False,
        expected_source_head: str | None = None,
        delete_source: bool = False,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
    ) -> Merged:
        """Brings the changes of another branch into this one."""
        return report(
            Merged,
            await self._ask(
                "merge",
                source=source,
                on_conflict=on_conflict,
                dry_run=dry_run,
                expected_source_head=expected_source_head,
                delete_source=delete_source,
                author=author,
                message=message,
                idempotency_key=idempotency_key,
                expected_head=expected_head,
            ),
        )

    @operation
    async def revert(
        self,
        commit: str,
        *,
        only_author: str | None = None,
        all: bool = False,
        on_conflict: Literal["fail", "source", "target"] | None = None,
        dry_run: bool = False,
        author: str | None = None,
        message: str | None = None,
        idempotency_key: str | None = None,
        expected_head: str | None = None,
    ) -> Reverted:
        """Undoes a commit's rows, and keeps later writes. A commit of several writes needs `only_author` or `all`."""
        if all and only_author is not None:
            raise TypeError("give `only_author` or `all`, not both")
        reverted = await self._ask(
            "revert",
            commit=commit,
            only_author=only_author,
            all=all,
            on_conflict=on_conflict,
            dry_run=dry_run,
            author=author,
            message=message,
            idempotency_key=idempotency_key,
            expected_head=expected_head,
        )
        return report(Reverted, reverted)

    @operation
    async def commit_consumer(self, name: str, cursor: str) -> None:
        """Stores how far a consumer has got, or creates it there."""
        await self._ask("commit_consumer", name=name, cursor=cursor)

    @operation
    async def delete_consumer(self, name: str) -> None:
        """Forgets a consumer, so that cleanups no longer wait for it."""
        await self._ask("delete_consumer", name=name)

    @operation
    async def restore(
        self,
        to: str,
        *,
        only: str | None = None,
        author: str | None = None,
        message: str | None = None,
        expected_head: str | None = None,
    ) -> str:
        """Makes a new commit with the state of another, or of `only` one of its types, and returns it."""
        return str(
            await self._ask(
                "restore",
                to=to,
                only=only,
                author=author,
                message=message,
                expected_head=expected_head,
            )
        )

    @operation
    async def apply_schema(
        self,
        schema: SchemaLike,
        *,
        write: Write | None = None,
        allow_drop: bool = False,
        dry_run: bool = False,
        author: str | None = None,
        message: str | None = None,
        expected_head: str | None = None,
    ) -> Applied:
        """Changes the branch's schema to this one, in one commit with `write`, which sees the new one."""
        return report(
            Applied,
            await self._ask(
                "apply_schema",
                write=write,
                schema=Schema(schema)._types,
                allow_drop=allow_drop,
                dry_run=dry_run,
                author=author,
                message=message,
                expected_head=expected_head,
            ),
        )

    @operation
    async def add_types(
        self,
        schema: SchemaLike,
        *,
        write: Write | None = None,
        author: str | None = None,
        message: str | None = None,
    ) -> Applied:
        """Adds these types to whatever the branch has."""
        return report(
            Applied,
            await self._ask(
                "add_types",
                write=write,
                schema=Schema(schema)._types,
                author=author,
                message=message,
            ),
        )

    @operation
    async def create_index(
        self,
        type: str,
        column: str,
        kind: IndexKind,
        *,
        metric: Metric | None = None,
        language: str | None = None,
    ) -> IndexInfo:
        return report(
            IndexInfo,
            await self._ask(
                "create_index",
                type=type,
                column=column,
                kind=kind,
                metric=metric,
                language=language,
            ),
        )

    @operation
    async def drop_index(
        self, type: str, column: str, kind: IndexKind | None = None
    ) -> None:
        await self._ask("drop_index", type=type, column=column, kind=kind)

    @operation
    async def optimize(self) -> Optimized:
        """Compacts every table now, and brings its indexes up to date."""
        return report(Optimized, await self._ask("optimize"))

    @operation
    async def checkpoint(self) -> None:
        """Moves the rows that are stored with their commits into Lance files now."""
        await self._ask("checkpoint")

    def __repr__(self) -> str:
        return f"<Branch {self.name!r}>"
