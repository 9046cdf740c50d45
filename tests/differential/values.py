"""The values that rows and literals are made of. Wild rounds add the second list of each type."""

import math
from datetime import date, datetime
from random import Random

from tree import BINARY, BOOL, DATE, DECIMAL, FLOAT32, FLOAT64, INT32, INT64, TEXT, TIMESTAMP, Type

SMALL_INTEGERS = [0, 1, 2, 3, 5, 7, 10, 12, -1, -2, -7, 100]
SMALL_FLOATS = [0.0, -0.0, 0.1, 0.5, 0.7, 1.0, 1.5, 2.0, 2.5, 3.0, -0.7, -1.0, -2.5, 100.25]
ODD_FLOATS = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf, 2.0**24, 2.0**31, 2.0**63]

TAME: dict[Type, list] = {
    BOOL: [True, False],
    INT32: SMALL_INTEGERS,
    INT64: SMALL_INTEGERS,
    FLOAT32: SMALL_FLOATS,
    FLOAT64: SMALL_FLOATS,
    DECIMAL: ["0.00", "0.01", "0.70", "1.00", "1.50", "-2.50", "100.25"],
    TEXT: ["", "a", "A", "b", "ab", "abc", "aXc", "ba", "a b", "12", "-7", "2020-02-29"],
    DATE: [
        date.fromisoformat(day)
        for day in ["1970-01-01", "2020-01-31", "2020-02-29", "2020-03-01", "2021-01-03"]
    ],
    TIMESTAMP: [
        datetime.fromisoformat(time)
        for time in [
            "1970-01-01 00:00:00",
            "2020-01-31 12:30:45.5",
            "2020-02-29 00:00:00",
            "2020-02-29 02:00:00",
            "2020-02-29 02:00:00.0005",
            "2020-02-29 23:59:59.999999",
            "2021-01-03 00:00:00",
        ]
    ],
    BINARY: [b"", b"a", b"ab", b"b"],
}

WILD: dict[Type, list] = {
    BOOL: [],
    INT32: [2**31 - 1, -(2**31), 50_000, -50_000, 2**24 + 1],
    INT64: [2**63 - 1, -(2**63), 2**53, 2**53 + 1, 2**31, -(2**31) - 1, 2**24 + 1],
    FLOAT32: [*ODD_FLOATS, 3.4028234e38, -3.4028234e38, 1e-45],
    FLOAT64: [*ODD_FLOATS, 1.7976931348623157e308, -1.7976931348623157e308, 5e-324, 2.0**53],
    DECIMAL: ["9999999999.99", "-9999999999.99"],
    TEXT: [
        "%",
        "_",
        "a%",
        "a_c",
        "\\",
        "a\\c",
        "it's",
        '"',
        "é",
        "Éa",
        "日本",
        "😀",
        " a ",
        "a\nb",
    ],
    DATE: [date.min, date.max, date(1969, 12, 31), date(1582, 10, 10), date(2262, 4, 12)],
    TIMESTAMP: [
        datetime.fromisoformat(time)
        for time in [
            "0001-01-01 00:00:00",
            "1600-06-15 01:02:03.456789",
            "1969-12-31 23:59:58.5",
            "1969-12-31 23:59:59.9995",
            "9999-12-31 00:00:00",
            "9999-12-31 23:59:59.999999",
        ]
    ],
    BINARY: [b"\x00", b"a\x00", b"\x7f", b"\x80", b"\xff\xfe"],
}


class Pool:
    """A round's few values of each type, so that duplicates and matches are common."""

    def __init__(self, rng: Random, wild: bool):
        self.wild = wild
        self.all = {type: TAME[type] + WILD[type] * wild for type in Type}
        self.common = {
            type: some(rng, TAME[type], 4 if wild else 6) + some(rng, WILD[type], 4) * wild
            for type in Type
        }

    def pick(self, rng: Random, type: Type):
        return rng.choice((self.common if rng.random() < 0.8 else self.all)[type])


def some(rng: Random, items: list, most: int) -> list:
    return rng.sample(items, min(most, len(items)))
