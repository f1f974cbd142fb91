"""MessagePack, with extension types for the values that it has no type for."""

import datetime as dt
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

import msgpack
import numpy as np

from mdsformat.encodings.arrays import Tensor, is_tensor
from mdsformat.encodings.base import MAX_DEPTH, Encoding, describe
from mdsformat.encodings.numbers import StrDecimal
from mdsformat.encodings.temporal import Date, Duration, Time, Timestamp

_BIG_INT, _ARRAY, _NUMPY_SCALAR, _TUPLE, _TENSOR, _OBJECT_ARRAY = range(1, 7)
# A datetime is also a date, so it comes first.
_DELEGATES: dict[int, tuple[type, Encoding]] = {
    16: (Decimal, StrDecimal()),
    17: (dt.datetime, Timestamp()),
    18: (dt.date, Date()),
    19: (dt.time, Time()),
    20: (dt.timedelta, Duration()),
}
_ARRAY_KINDS = "biufcmMSU"
# Each extension inside another costs the C stack a parser of its own.
_MAX_EXTENSION_DEPTH = 32


def _pack(value: Any, depth: int) -> bytes:
    if depth > _MAX_EXTENSION_DEPTH:
        raise ValueError(f"tuples and object arrays nest more than {_MAX_EXTENSION_DEPTH} deep")
    try:
        data: bytes = msgpack.packb(
            value, default=partial(_extend, depth + 1), strict_types=True, unicode_errors="surrogatepass"
        )
    except ValueError as error:
        if "recursion" not in str(error):
            raise
        raise ValueError(f"the value nests more than {MAX_DEPTH} deep, or contains itself") from None
    return data


def _unpack(data: bytes, depth: int) -> Any:
    if depth > _MAX_EXTENSION_DEPTH:
        raise ValueError(f"extension types nest more than {_MAX_EXTENSION_DEPTH} deep")
    hook = partial(_restore, depth + 1)
    return msgpack.unpackb(data, ext_hook=hook, strict_map_key=False, unicode_errors="surrogatepass")


def _extend(depth: int, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.ma.MaskedArray | str | bytes):
        if value.dtype == object:
            return msgpack.ExtType(_OBJECT_ARRAY, _pack([list(value.shape), list(value.flat)], depth))
        if value.dtype.kind in _ARRAY_KINDS:
            code = _ARRAY if isinstance(value, np.ndarray) else _NUMPY_SCALAR
            return msgpack.ExtType(code, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))
    if type(value) is int:
        return msgpack.ExtType(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
    if isinstance(value, tuple):
        return msgpack.ExtType(_TUPLE, _pack(list(value), depth))
    if is_tensor(value):
        return msgpack.ExtType(_TENSOR, Tensor().encode(value))
    for code, (kind, encoding) in _DELEGATES.items():
        if isinstance(value, kind):
            return msgpack.ExtType(code, encoding.encode(value))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    plain: Any
    for plain in (list, bytes, int, float):
        if isinstance(value, plain):
            return plain(value)
    raise TypeError(f"msgpack cannot hold {describe(value)}; convert it first")


def _restore(depth: int, code: int, data: bytes) -> Any:
    if code in (_ARRAY, _NUMPY_SCALAR):
        name, shape, values = msgpack.unpackb(data)
        if name[1] not in _ARRAY_KINDS or "," in name:
            raise ValueError(f"{name!r} is not a plain array dtype")
        array = np.frombuffer(values, name).reshape(shape).copy()
        return array if code == _ARRAY else array[()]
    if code == _OBJECT_ARRAY:
        shape, items = _unpack(data, depth)
        return np.fromiter(items, object, len(items)).reshape(shape)
    if code == _BIG_INT:
        return int.from_bytes(data, "little", signed=True)
    if code == _TUPLE:
        return tuple(_unpack(data, depth))
    if code == _TENSOR:
        return Tensor().decode(data)
    if code not in _DELEGATES:
        raise ValueError(f"unknown msgpack extension type {code}")
    return _DELEGATES[code][1].decode(data)


class Msgpack(Encoding):
    def encode(self, value: Any) -> bytes:
        return _pack(value, 0)

    def decode(self, data: bytes) -> Any:
        return _unpack(data, 0)
