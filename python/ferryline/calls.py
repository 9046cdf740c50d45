"""Blocking and asyncio forms of one method.

A method is written once, as a coroutine that awaits only `finish`. In a blocking object that never
suspends, so `operation` runs it to its end on the spot.
"""

import asyncio
import functools
import json
from collections.abc import Callable, Coroutine
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from . import _native
from .errors import Failure, raised
from .process import current
from .values import encode
from .writes import Write

P = ParamSpec("P")
R = TypeVar("R")

Progress = Callable[[int], object] | None
"""Is called with a count, on the caller's own thread or loop."""

# How soon Ctrl-C and progress are noticed.
_SLICE_SECONDS = 0.1


class Blocking:
    """The mode of what `open` and `create` return, as in `Store[Blocking]`."""

    async def wait(self, call: _native.Call, tick: Callable[[], None] | None) -> None:
        while not call.wait(_SLICE_SECONDS):
            if tick:
                tick()


class Awaited:
    """The mode of what `open_async` and `create_async` return, as in `Store[Awaited]`."""

    async def wait(self, call: _native.Call, tick: Callable[[], None] | None) -> None:
        ending = current().ending(call)
        while tick and not (await asyncio.wait([ending], timeout=_SLICE_SECONDS))[0]:
            tick()
        await ending


Mode = TypeVar("Mode", bound=Blocking | Awaited)


def run(steps: Coroutine[Any, Any, R]) -> R:
    try:
        steps.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("a blocking call cannot await")


def native(function: Callable[P, R], *arguments: P.args, **options: P.kwargs) -> R:
    try:
        return function(*arguments, **options)
    except Failure as failure:
        raise raised(failure) from None


async def finish(
    mode: Blocking | Awaited, call: _native.Call, progress: Progress = None
) -> tuple[Any, Any]:
    """The call's report, and its rows or handle if it has one."""

    def tick() -> None:
        if progress and (count := call.progress()) is not None:
            progress(count)

    try:
        await mode.wait(call, progress and tick)
    except BaseException:
        # Once it has ended, what it had not yet handed to a commit never will be.
        call.cancel()
        call.wait(_SLICE_SECONDS)
        raise
    tick()
    report, thing = native(call.outcome)
    return json.loads(report), thing


class Bound(Generic[Mode]):
    """Something of the library's, and how to wait for it."""

    def __init__(self, mode: Mode, handle: _native.Handle) -> None:
        self._mode = mode
        self._handle = handle

    async def _call(
        self,
        name: str,
        /,
        progress: Progress = None,
        write: Write | None = None,
        **arguments: Any,
    ) -> tuple[Any, Any]:
        call = native(
            self._handle.call,
            name,
            self._encode(arguments),
            write._exported() if write else [],
        )
        return await finish(self._mode, call, progress)

    def _encode(self, arguments: dict[str, Any]) -> str:
        return encode(arguments)

    async def _ask(self, name: str, /, **arguments: Any) -> Any:
        return (await self._call(name, **arguments))[0]

    def __reduce__(self) -> Any:
        raise TypeError(
            f"a {type(self).__name__} belongs to one process; open the store in each"
        )


class operation(Generic[P, R]):
    """A method that blocks, or is awaited, as its object's mode says."""

    def __init__(
        self, body: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]
    ) -> None:
        @functools.wraps(body)
        def blocking(owner: Any, /, *arguments: P.args, **options: P.kwargs) -> R:
            return run(body(owner, *arguments, **options))

        self._forms: dict[type, Callable[..., Any]] = {
            Blocking: blocking,
            Awaited: body,
        }

    @overload
    def __get__(self, owner: None, kind: type) -> Callable[Concatenate[Any, P], R]: ...
    @overload
    def __get__(self, owner: Bound[Blocking], kind: type) -> Callable[P, R]: ...
    @overload
    def __get__(
        self, owner: Bound[Awaited], kind: type
    ) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, owner: Bound[Any] | None, kind: type) -> Any:
        if owner is None:
            return self._forms[Blocking]
        return MethodType(self._forms[type(owner._mode)], owner)
