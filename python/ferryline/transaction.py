"""Reads and writes that commit as if nothing else had happened meanwhile."""

import inspect
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .calls import Blocking, Mode, native
from .errors import invalid
from .reports import Receipt
from .snapshot import Reader
from .values import decode
from .writes import Names, Write

T = TypeVar("T")


@dataclass(frozen=True)
class Transacted(Generic[T]):
    """What the run that counted returned, and what it did."""

    value: T
    receipt: Receipt


class Queued:
    """A write of a transaction, which is queued whether or not this is awaited."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Transaction(Reader[Mode]):
    """Its reads see one snapshot and its own writes. A write's error comes at the next read, or at the end."""

    def write(self, write: Write) -> Awaitable[None]:
        native(self._handle.queue, write._exported())
        return Queued()

    def insert(self, type: str, rows: Any) -> Awaitable[None]:
        return self.write(Write().insert(type, rows))

    def upsert(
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
    ) -> Awaitable[None]:
        return self.write(
            Write().upsert(
                type,
                rows,
                partial=partial,
                only_if=only_if,
                on=on,
                only_existing=only_existing,
                delete_missing=delete_missing,
                params=params,
            )
        )

    def overwrite(self, type: str, rows: Any) -> Awaitable[None]:
        return self.write(Write().overwrite(type, rows))

    def update(
        self,
        type: str,
        keys: Any = None,
        *,
        where: str | None = None,
        params: Sequence[Any] = (),
        set: Mapping[str, Any] | None = None,
        set_expr: Mapping[str, str] | None = None,
        expect: int | None = None,
    ) -> Awaitable[None]:
        return self.write(
            Write().update(
                type,
                keys,
                where=where,
                params=params,
                set=set,
                set_expr=set_expr,
                expect=expect,
            )
        )

    def delete(
        self,
        type: str,
        keys: Any = None,
        *,
        where: str | None = None,
        params: Sequence[Any] = (),
        expect: int | None = None,
    ) -> Awaitable[None]:
        return self.write(
            Write().delete(type, keys, where=where, params=params, expect=expect)
        )

    async def _run(
        self, body: Callable[[Any], Any], saves_value: bool
    ) -> Transacted[Any]:
        """The library says when to run the body, since an exception too counts only if what it read still holds."""
        value, raised = None, None
        try:
            step = await self._ask("begin")
            while step == "run":
                try:
                    value, raised = await self._attempt(body), None
                except Exception as exception:  # noqa: BLE001
                    raised = exception
                step = await self._ask(
                    "returned" if raised is None else "raised",
                    value=value if saves_value else None,
                )
        finally:
            native(self._handle.abandon)
        if raised is not None and step == "raised":
            raise raised
        receipt = Receipt(**step["receipt"])
        return Transacted(decode(step["value"]) if receipt.replayed else value, receipt)

    async def _attempt(self, body: Callable[[Any], Any]) -> Any:
        value = body(self)
        if inspect.iscoroutine(value) and isinstance(self._mode, Blocking):
            value.close()
            raise invalid(
                "a blocking store cannot run an async function",
                "open the store with open_async",
            )
        while inspect.isawaitable(value):
            value = await value
        return value

    def __repr__(self) -> str:
        return "<Transaction>"
