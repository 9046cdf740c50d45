"""Reading one commit."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from .calls import Bound, Mode, operation
from .errors import NotFound
from .reports import Commit, IndexInfo, RowHistory, TableInfo, report
from .rows import Rows, received
from .schema import Path, Schema
from .values import Duration, moment
from .writes import keys_of

if TYPE_CHECKING:
    import lance

Metric = Literal["l2", "cosine", "dot"]


class Reader(Bound[Mode]):
    """What snapshots and transactions can both do."""

    @operation
    async def get(self, type: str, key: Any) -> dict[str, Any] | None:
        """The row with this key. A key of several columns is a tuple."""
        _, rows = await self._call("find", type=type, keys=[key])
        return next(iter(Rows(received(rows))), None)

    @operation
    async def find(self, type: str, keys: Any) -> Rows:
        """The rows of those keys that exist, in the keys' order."""
        import pyarrow

        places, rows = await self._call("find", type=type, keys=keys_of(keys))
        return Rows(
            received(rows).take(pyarrow.array(places, "int64").drop_null()),
            types_read=[type],
        )

    @operation
    async def sql(self, query: str, params: Sequence[Any] = ()) -> Rows:
        """`$1`, `$2` and so on take the values of `params`."""
        answer, rows = await self._call("sql", query=query, params=params)
        return Rows(received(rows), **answer)


class Snapshot(Reader[Mode]):
    """The state at one commit. It never changes."""

    def __init__(
        self,
        mode: Mode,
        storage_options: Mapping[str, str],
        commit: str,
        handle: _native.Handle,
    ) -> None:
        super().__init__(mode, handle)
        self._storage_options = storage_options
        self.commit = commit

    @operation
    async def search(
        self,
        type: str,
        column: str,
        *,
        vector: Any = None,
        text: str | None = None,
        text_column: str | None = None,
        k: int | None = None,
        where: str | None = None,
        params: Sequence[Any] = (),
        columns: Sequence[str] | None = None,
        metric: Metric | None = None,
        match: Literal["any", "all", "phrase", "prefix"] | None = None,
        probes: int | None = None,
        min_distance: float | None = None,
        exact: bool = False,
    ) -> Rows:
        """The best rows for a vector or a text in `column`, or for both, with the text in `text_column`."""
        answer, rows = await self._call(
            "search",
            type=type,
            column=column,
            vector=vector,
            text=text,
            text_column=text_column,
            k=k,
            where=where,
            params=params,
            columns=columns,
            metric=metric,
            matching=match,
            probes=probes,
            min_distance=min_distance,
            exact=exact,
        )
        return Rows(received(rows), **answer)

    @operation
    async def schema(self) -> Schema:
        return Schema(await self._ask("schema"))

    @operation
    async def indexes(self) -> list[IndexInfo]:
        return [report(IndexInfo, index) for index in await self._ask("indexes")]

    @operation
    async def tables(self) -> list[TableInfo]:
        """Where stock Lance finds each type."""
        return [report(TableInfo, table) for table in await self._ask("tables")]

    @operation
    async def lance(self, type: str) -> "lance.LanceDataset":
        """The type as pylance reads it. Never write to it, or clean it up, through Lance."""
        import lance

        for table in await self._ask("tables"):
            if table["name"] == type:
                return lance.dataset(
                    table["uri"],
                    version=int(table["version"]),
                    storage_options=dict(self._storage_options),
                )
        raise NotFound(
            {
                "code": "not_found",
                "message": f"there is no type {type!r}",
                "hint": "check the name",
                "type": type,
            }
        )

    @operation
    async def log(
        self,
        *,
        limit: int | None = None,
        before: str | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        author: str | None = None,
        type: str | None = None,
    ) -> list[Commit]:
        """A page of the commits that led here, newest first. `since` and `until` are times or ages."""
        commits = await self._ask(
            "log",
            limit=limit,
            before=before,
            since=moment(since),
            until=moment(until),
            author=author,
            type_name=type,
        )
        return [report(Commit, commit) for commit in commits]

    @operation
    async def history(
        self,
        type: str,
        key: Any,
        *,
        limit: int | None = None,
        since: datetime | Duration | None = None,
    ) -> RowHistory:
        """Who changed the row with this key, and how."""
        return report(
            RowHistory,
            await self._ask(
                "history", type=type, key=key, limit=limit, since=moment(since)
            ),
        )

    @operation
    async def export(
        self,
        type: str,
        path: Path,
        *,
        format: str | None = None,
        spreadsheet_safe: bool | None = None,
    ) -> None:
        """Streams a type into a file, whose name gives the format by default."""
        await self._ask(
            "export",
            type=type,
            path=os.fspath(path),
            format=format,
            spreadsheet_safe=spreadsheet_safe,
        )

    @operation
    async def export_sql(
        self,
        query: str,
        path: Path,
        params: Sequence[Any] = (),
        *,
        format: str | None = None,
        spreadsheet_safe: bool | None = None,
    ) -> None:
        """The same for a query's rows, however many they are."""
        await self._ask(
            "export_sql",
            query=query,
            params=params,
            path=os.fspath(path),
            format=format,
            spreadsheet_safe=spreadsheet_safe,
        )

    def __repr__(self) -> str:
        return f"<Snapshot at {self.commit}>"
