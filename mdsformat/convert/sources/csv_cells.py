"""What a column of CSV cells holds. It is numbers only if every cell is written as a number is."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from typing import Any

from mdsformat.encodings.arrays import NUMBER_TYPES
from mdsformat.encodings.json import EXACT_DECODER
from mdsformat.encodings.numbers import text_to_int

_WHOLE = r"(?:0|-?[1-9][0-9]*)"
# Past these exponents a float is infinite or zero.
_POWER = r"[012]?[0-9]{1,2}"


def _float(point: str) -> str:
    """`12E3`, with neither a point nor a sign, is more often a code than a number."""
    return rf"-?(?:0|[1-9][0-9]{{0,14}})(?:{point}[0-9]+(?:[eE][+-]?{_POWER})?|[eE][+-]{_POWER})?"


_BOOLEANS = {"true": True, "false": False}
# A column is the first of these that all of its filled cells match. `number` mixes floats with long integers.
_PATTERNS = {
    "empty": "(?!)",
    "int": _WHOLE,
    "float": _float(r"\."),
    "number": rf"{_WHOLE}|{_float('[.]')}",
    "comma": _float(","),
    "bool": "(?i:true|false)",
}
_MATCHERS = {name: re.compile(pattern).fullmatch for name, pattern in _PATTERNS.items()}
ANY = tuple(_PATTERNS)


def narrow(candidates: Collection[str], cells: Sequence[str]) -> tuple[str, ...]:
    """Return the candidates that these cells leave standing."""
    filled = set(cells) - {""} if candidates else ()
    return tuple(name for name in candidates if all(map(_MATCHERS[name], filled)))


def choose(candidates: Collection[str], decimal: str) -> str:
    excluded = ("float", "number") if decimal == "," else ()
    return next((name for name in ANY if name in candidates and name not in excluded), "text")


def declared(encoding: str, decimal: str) -> str:
    """Return how to parse the cells of a column whose encoding was given."""
    inner = encoding.removeprefix("optional[").removesuffix("]")
    if inner.startswith(("float", "str_float")):
        return "comma" if decimal == "," else "float"
    if inner in (*NUMBER_TYPES, "int", "str_int"):
        return "number"
    return inner if inner in ("bool", "json", "date", "timestamp", "time", "str_decimal") else "text"


def _number(text: str) -> int | float:
    return text_to_int(text) if text.removeprefix("-").isdigit() else float(text)


def _to_microseconds(kind: Any) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if re.search(r"[.,][0-9]{6}0*[1-9]", text):
            raise ValueError("it is finer than a microsecond")
        return kind.fromisoformat(text)

    return parse


PARSERS: dict[str, Callable[[str], Any]] = {
    "int": text_to_int,
    "float": float,
    "number": _number,
    "comma": lambda text: float(text.translate({ord(","): ".", ord("."): ","})),
    "bool": lambda text: _BOOLEANS[text.lower()],
    "json": EXACT_DECODER.decode,
    "date": dt.date.fromisoformat,
    "time": _to_microseconds(dt.time),
    "timestamp": _to_microseconds(dt.datetime),
    "str_decimal": Decimal,
}
"""What turns a filled cell into its value. Other kinds of column are text."""
