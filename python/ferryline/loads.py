"""What a load reads."""

import os
from typing import Any

from .rows import arrow_of, listed
from .values import encode


def source_of(given: Any) -> tuple[Any, dict[str, str]]:
    """Paths, bytes or an Arrow stream, and the options that go with it."""
    if (arrow := arrow_of(given)) is not None:
        return arrow.__arrow_c_stream__(), {}
    if hasattr(given, "read"):
        content = given.read()
        return (
            (content.encode(), {"encoding": "utf-8"})
            if isinstance(content, str)
            else (content, {})
        )
    if isinstance(given, bytes):
        return given, {}
    items = listed(given)
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return items, {}
    return "\n".join(map(encode, items)).encode(), {"format": "jsonl"}
