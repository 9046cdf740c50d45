"""What a load reads."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import IO, Any

from .calls import Awaited, Blocking
from .rows import exchanged, is_arrow
from .values import encode

_PIECE_BYTES = 1 << 20


@contextlib.asynccontextmanager
async def opened(
    given: Any, mode: Blocking | Awaited
) -> AsyncIterator[tuple[Any, dict[str, str]]]:
    """Paths or an Arrow stream, and the options that go with it.

    What only Python can read goes by way of a temporary file, so that it need not fit in memory.
    """
    given = exchanged(given)
    paths = [given] if isinstance(given, str | os.PathLike) else given
    if is_arrow(given):
        yield given.__arrow_c_stream__(), {}
    elif (
        isinstance(paths, list | tuple)
        and paths
        and isinstance(paths[0], str | os.PathLike)
    ):
        yield paths, {}
    else:
        with tempfile.NamedTemporaryFile() as file:
            options = (
                _spool(given, file)
                if isinstance(mode, Blocking)
                else await asyncio.to_thread(_spool, given, file)
            )
            file.flush()
            yield [file.name], {"name": "the input", **options}


def _spool(given: Any, file: IO[bytes]) -> dict[str, str]:
    if isinstance(given, bytes):
        file.write(given)
        return {}
    if hasattr(given, "read"):
        is_text = isinstance(given.read(0), str)
        while piece := given.read(_PIECE_BYTES):
            file.write(piece.encode() if is_text else piece)
        return {"encoding": "utf-8"} if is_text else {}
    rows = (
        [given]
        if isinstance(given, Mapping) or not isinstance(given, Iterable)
        else given
    )
    file.writelines(f"{encode(row)}\n".encode() for row in rows)
    return {"format": "jsonl"}
