"""Python's values in the JSON forms that the library reads exactly."""

import base64
import dataclasses
import json
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from .errors import invalid

Duration = timedelta | float | str
"""A number is seconds, and a text is such as `"36h"`."""

_MICROSECOND = timedelta(microseconds=1)


def encode(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError, RecursionError) as fault:
        raise invalid(str(fault), "give values that a column can hold") from None


def decode(value: Any) -> Any:
    """Takes off what `encode` has wrapped decimals and bytes in."""

    def unwrapped(fields: dict[str, Any]) -> Any:
        if fields.keys() == {"$digits"}:
            return Decimal(fields["$digits"])
        return (
            base64.b64decode(fields["$bytes"])
            if fields.keys() == {"$bytes"}
            else fields
        )

    return json.loads(json.dumps(value), object_hook=unwrapped)


def duration(value: Duration | None) -> str | None:
    """As a setting or an option spells it."""
    if isinstance(value, int | float):
        value = timedelta(seconds=value)
    return f"{value // _MICROSECOND}us" if isinstance(value, timedelta) else value


def _plain(value: Any) -> Any:
    if isinstance(value, date | time):
        return None if type(value).__name__ == "NaTType" else value.isoformat()
    if isinstance(value, Decimal):
        return {"$digits": str(value)}
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": base64.b64encode(bytes(value)).decode()}
    if isinstance(value, timedelta):
        whole = timedelta(value.days, value.seconds, value.microseconds)
        return _period(whole // _MICROSECOND * 1000 + getattr(value, "nanoseconds", 0))
    if dataclasses.is_dataclass(value):
        return {
            field.name: getattr(value, field.name)
            for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Enum):
        return value.value
    if type(value).__module__ == "numpy":
        return _of_numpy(value)
    if type(value).__name__ == "NAType":
        return None
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def _of_numpy(value: Any) -> Any:
    # `tolist` would turn nanoseconds into a bare integer.
    if value.dtype.kind not in "mM":
        return (
            Decimal(str(value))
            if value.dtype.char == "g" and not value.ndim
            else value.tolist()
        )
    if value.ndim:
        return list(value)
    if str(value) == "NaT":
        return None
    if value.dtype.kind == "M":
        return str(
            value.astype("M8[s]")
            if value.dtype.name.endswith(("[h]", "[m]"))
            else value
        )
    plain = value.item()
    if value.dtype.name == "timedelta64[ns]":
        return _period(plain)
    if not isinstance(plain, timedelta):
        raise TypeError(f"{value!r} is no whole number of microseconds")
    return plain


def _period(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    return f"{'-' * (nanoseconds < 0)}PT{seconds}.{fraction:09}S"


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"))


def moment(value: datetime | Duration | None) -> str | None:
    """A time, or an age. As elsewhere in Python, a time without a zone is local."""
    return (
        value.astimezone().isoformat()
        if isinstance(value, datetime)
        else duration(value)
    )
