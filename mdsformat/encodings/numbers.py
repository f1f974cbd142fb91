"""Scalars: fixed-width numbers, booleans, and numbers stored as text."""

import operator
import struct
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdsformat.encodings.base import Encoding, Packed, describe, refuse

# Converting between integers and text takes quadratic time, so their length needs a limit.
MAX_DIGITS = 100_000

_FLOATS = frozenset({float, np.float16, np.float32, np.float64})
_STRUCT_CODES = {"i": "bh i   q", "u": "BH I   Q", "f": " e f   d", "b": "?"}


def int_to_text(value: int) -> str:
    if value.bit_length() > MAX_DIGITS * 3.32:
        raise ValueError(f"{describe(value)} has more than {MAX_DIGITS:,} digits")
    # Decimal is not bound by the interpreter's limit of 4,300 digits.
    return str(Decimal(value))


def text_to_int(text: str) -> int:
    if len(text) <= 640:
        return int(text)
    if len(text) > MAX_DIGITS + 1 or not text.removeprefix("-").isdigit():
        raise ValueError(f"not an integer of at most {MAX_DIGITS:,} digits")
    return int(Decimal(text))


def _plain(value: Any) -> Any:
    """Unwrap a NumPy scalar, or a 0-d array or tensor. A masked value gives None."""
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.datetime64 | np.timedelta64):
        return value.tolist()
    return value


def _whole(value: Any) -> int:
    value = _plain(value)
    if not isinstance(value, int | float | Decimal):
        raise refuse(value, "an integer")
    if not isinstance(value, int) and not (float(value).is_integer() and value == int(value)):
        raise ValueError(f"{value} is not a whole number; declare a float type")
    return int(value)


class Scalar(Packed):
    def __init__(self, dtype: str) -> None:
        self.item = np.dtype(dtype)
        self.size = self.item.itemsize
        self.layout = struct.Struct("<" + _STRUCT_CODES[self.item.kind][self.item.itemsize - 1])
        self._pack = self.layout.pack
        self.kind: Any = self.item.type

    def decode(self, data: bytes) -> Any:
        return self.kind(self.layout.unpack(data)[0])


class Integer(Scalar):
    def __init__(self, dtype: str) -> None:
        super().__init__(dtype)
        # Makes a NumPy integer in a third of the time that its constructor takes.
        self.kind = partial(operator.or_, self.kind(0))

    def encode(self, value: Any) -> bytes:
        try:
            return self._pack(value if type(value) is int or isinstance(value, np.integer) else _whole(value))
        except struct.error, OverflowError:
            limits = np.iinfo(self.item)
            wider = "int64" if self.item.itemsize < 8 else "str_int"
            shown = _whole(value) if _whole(value).bit_length() <= 256 else describe(value)
            raise ValueError(
                f"{shown} is outside {limits.min}..{limits.max}; declare a wider type such as {wider}"
            ) from None


class PythonInt(Integer):
    def __init__(self) -> None:
        super().__init__("int64")
        self.kind = int

    def unstack(self, block: NDArray[Any]) -> list[Any]:
        return list(block.tolist())


class Float(Scalar):
    def encode(self, value: Any) -> bytes:
        if type(value) not in _FLOATS:
            value = _plain(value)
            if not isinstance(value, int | float | np.floating):
                raise refuse(value, "a number")
        try:
            return self._pack(value)
        except struct.error, OverflowError:
            raise ValueError(f"{describe(value)} is too large for {self.item}; declare a wider type") from None


class Bool(Scalar):
    def __init__(self) -> None:
        super().__init__("bool")
        self.kind = bool

    def encode(self, value: Any) -> bytes:
        value = _plain(value)
        if not isinstance(value, bool):
            raise refuse(value, "True or False")
        return self._pack(value)

    def unstack(self, block: NDArray[Any]) -> list[Any]:
        return list(block.tolist())


class StrInt(Encoding):
    def encode(self, value: Any) -> bytes:
        return int_to_text(_whole(value)).encode()

    def decode(self, data: bytes) -> int:
        return text_to_int(data.decode())


class StrFloat(Encoding):
    def encode(self, value: Any) -> bytes:
        value = _plain(value)
        if not isinstance(value, float) and not (isinstance(value, int) and float(value) == value):
            raise refuse(value, "a float")
        return repr(float(value)).encode()

    def decode(self, data: bytes) -> float:
        return float(data)


class StrDecimal(Encoding):
    def encode(self, value: Any) -> bytes:
        value = _plain(value)
        if not isinstance(value, Decimal | int):
            raise refuse(value, "a Decimal")
        return str(Decimal(value)).encode()

    def decode(self, data: bytes) -> Decimal:
        return Decimal(data.decode())
