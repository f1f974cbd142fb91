"""JSON that comes back exactly.

orjson and msgspec do the common case. What they would alter or refuse (NaN, huge integers, lone surrogates, NumPy
values) goes through the standard library, which is slow and exact.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import orjson

from mdsformat.encodings.base import MAX_DEPTH, Encoding, describe
from mdsformat.encodings.numbers import int_to_text, text_to_int

_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_fast_decode = msgspec.json.Decoder().decode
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
        if type(value) is np.ndarray and value.dtype.kind not in "mM":
            value = value.tolist()
        try:
            data = orjson.dumps(value)
            if orjson.loads(data) == value:
                return data
        except TypeError, ValueError:
            pass
        return _exact_text(value).encode()

    def encode_many(self, values: list[Any]) -> list[bytes]:
        """Raise `TypeError` or `ValueError` if any value needs the plain form."""
        items = list(map(orjson.dumps, values))
        if type(values) is not Parsed and orjson.loads(b"[%b]" % b",".join(items)) != values:
            raise ValueError
        return items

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
