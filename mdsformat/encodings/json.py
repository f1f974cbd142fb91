"""JSON that comes back exactly.

orjson and msgspec do the common case. What they would alter or refuse (NaN, huge integers, lone surrogates, NumPy
values) goes through the standard library, which is slow and exact.
"""

import io
import json
import re
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from mdsformat.encodings.base import MAX_DEPTH, Encoding, describe
from mdsformat.encodings.numbers import int_to_text, text_to_int

_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_fast_decode, _decode_lines = msgspec.json.Decoder().decode, msgspec.json.Decoder().decode_lines
EXACT_DECODER = json.JSONDecoder(parse_int=text_to_int)


def _exact_text(value: Any, depth: int = 0) -> str:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":
        value = value.tolist()
    if isinstance(value, str) and _SURROGATE_PAIR.search(value):
        raise ValueError("JSON would merge this string's two adjacent surrogates into one character; declare msgpack")
    if value is None or isinstance(value, str | bool | float):
        return json.dumps(value)
    if isinstance(value, int):
        return int_to_text(int(value))
    if not isinstance(value, list | tuple | Mapping):
        raise TypeError(f"JSON cannot hold {describe(value)}; convert it, or declare msgpack")
    if depth >= MAX_DEPTH:
        raise ValueError(f"the value nests more than {MAX_DEPTH} deep, or contains itself")
    if not isinstance(value, Mapping):
        return "[" + ",".join([_exact_text(item, depth + 1) for item in value]) + "]"
    for key in value:
        if not isinstance(key, str):
            raise TypeError(f"JSON would turn the key {describe(key)} into a string; declare msgpack")
    return "{" + ",".join([f"{_exact_text(k)}:{_exact_text(v, depth + 1)}" for k, v in value.items()]) + "}"


class Parsed(list[Any]):
    """Values that a strict JSON parser has just made, which are known to come back equal."""


class Json(Encoding):
    light = True

    def encode(self, value: Any) -> bytes:
        return bytes(memoryview(self.encode_untrimmed(value)))

    def encode_untrimmed(self, value: Any) -> bytes:
        """The result must not be kept: orjson leaves it at least 4 KB of memory, however short it is."""
        if type(value) is np.ndarray and value.dtype.kind not in "mM":
            value = value.tolist()
        try:
            data = orjson.dumps(value)
            if _fast_decode(data) == value:
                return data
        except TypeError, ValueError:
            pass
        return _exact_text(value).encode()

    def encode_lines(self, values: list[Any]) -> tuple[bytes, NDArray[np.int64]]:
        """Return a line for each value, and their lengths. Raise `TypeError` or `ValueError` if any needs `encode`."""
        lines, out = map(orjson.dumps, values, repeat(None), repeat(orjson.OPT_APPEND_NEWLINE)), io.BytesIO()
        lengths = np.fromiter(map(out.write, lines), np.int64, len(values))
        if type(values) is not Parsed and _decode_lines(out.getvalue()) != values:
            raise ValueError
        return out.getvalue(), lengths

    def decode(self, data: bytes) -> Any:
        try:
            return _fast_decode(data)
        except msgspec.DecodeError:
            return EXACT_DECODER.decode(data.decode())

    def decode_many(self, items: Sequence[bytes]) -> list[Any]:
        try:
            return list(map(_fast_decode, items))
        except msgspec.DecodeError:
            return list(map(self.decode, items))
