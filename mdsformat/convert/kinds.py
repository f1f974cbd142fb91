"""Choosing encodings from what columns have held so far: exact first, then portable."""

import datetime as dt
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import reduce
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from mdsformat.encodings.arrays import NUMBER_TYPES, is_tensor
from mdsformat.encodings.images import is_image
from mdsformat.writing import arrow_values as arrow

# A bool is an int, and a datetime a date, so the order counts.
_PYTHON_TYPES: dict[Any, str] = {
    bool | np.bool_: "json",
    int: "int64",
    float: "float64",
    str: "str",
    bytes | bytearray: "bytes",
    list | dict: "json",
    Decimal: "str_decimal",
    dt.datetime: "timestamp",
    dt.date: "date",
    dt.time: "time",
    dt.timedelta: "duration",
}
_ARROW_TYPES = {
    arrow.is_text: "str",
    arrow.is_binary: "bytes",
    pa.types.is_decimal: "str_decimal",
    pa.types.is_timestamp: "timestamp",
    pa.types.is_date: "date",
    pa.types.is_time: "time",
    pa.types.is_duration: "duration",
}


class Kind(msgspec.Struct, frozen=True):
    base: str | None
    """An encoding; or `numbers:DTYPE` for Arrow's lists of numbers; or None while there have been only nulls."""
    nullable: bool = False
    arrow: bytes | None = None
    """The Arrow type that all of the values had, serialised."""

    @property
    def encoding(self) -> str:
        if self.base is None or (self.nullable and _fits_json(self.base)):
            return "json"
        if self.nullable and self.base != "msgpack":
            return f"optional[{self.base}]"
        return self.base.replace("numbers:", "ndarray:")

    def join(self, other: Kind) -> Kind:
        nullable = self.nullable or other.nullable
        if self.base is None or other.base is None:
            known = other if self.base is None else self
            return Kind(known.base, nullable, known.arrow)
        return Kind(_join(self.base, other.base), nullable, self.arrow if self.arrow == other.arrow else None)

    def widened(self) -> Kind | None:
        """Return what to try once a value has been refused: a huge integer, a lone surrogate, bytes in a dict."""
        if self.encoding == "msgpack" or not _fits_json(self.base or "json"):
            return None
        return Kind("msgpack" if self.encoding == "json" else "json", self.nullable)


ABSENT = Kind(None, True)
Kinds = dict[str, Kind]


def join_all(schemas: Iterable[Mapping[str, Kind]]) -> Kinds:
    """Return what holds every run of samples. A column that some of them lack is None there."""
    runs = list(schemas)
    names = dict.fromkeys(name for run in runs for name in run)
    return {name: reduce(Kind.join, {run.get(name, ABSENT): 0 for run in runs}) for name in names}


def _fits_json(base: str) -> bool:
    return base in ("json", "str", *NUMBER_TYPES) or base.startswith("numbers:")


def _join(one: str, other: str) -> str:
    if one == other:
        return one
    if one.startswith("ndarray") and other.startswith("ndarray"):
        return "ndarray"
    (prefix, colon, left), (other_prefix, _, right) = one.rpartition(":"), other.rpartition(":")
    if prefix == other_prefix and {left, right} <= set(NUMBER_TYPES):
        wider = np.promote_types(left, right)
        if wider.kind != "f" or left[0] == right[0] == "f":
            return f"{prefix}{colon}{wider.name}"
    return "json" if _fits_json(one) and _fits_json(other) else "msgpack"


def pack_type(kind: Any) -> bytes:
    return bytes(pa.schema([("", kind)]).serialize())


def unpack_type(data: bytes) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(data)).field(0).type


def kind_of_value(value: Any) -> Kind:
    if value is None:
        return ABSENT
    if is_image(value):
        raise TypeError("no encoding is chosen for images; declare jpeg, png or pil")
    if isinstance(value, np.ndarray):
        name = value.dtype.name
        return Kind(f"ndarray:{name}" if name in NUMBER_TYPES else "json" if value.dtype.kind in "OU" else "msgpack")
    if isinstance(value, np.number) and value.dtype.name in NUMBER_TYPES:
        return Kind(value.dtype.name)
    other = "tensor" if is_tensor(value) else "msgpack"
    return Kind(next((name for kind, name in _PYTHON_TYPES.items() if isinstance(value, kind)), other))


def kind_of_column(values: Any, arrow_type: Any = None) -> Kind:
    if isinstance(values, pa.Array):
        return Kind(_arrow_base(values), values.null_count > 0, pack_type(arrow_type or values.type))
    if isinstance(values, np.ndarray) and values.dtype != object:
        return kind_of_value(values[0])
    is_uniform = len(set(map(type, values))) == 1
    examples: dict[Any, Any] = dict(zip(map(type, values), values[:1] if is_uniform else values))
    if examples.pop(np.ndarray, None) is not None:
        examples |= {value.dtype: value for value in values if type(value) is np.ndarray}
    return reduce(Kind.join, map(kind_of_value, examples.values()))


def _arrow_base(array: Any) -> str | None:
    kind = array.type
    if pa.types.is_null(kind):
        return None
    if arrow.is_number(kind):
        return arrow.numbers(array).dtype.name
    if arrow.is_list(kind) and arrow.is_number(kind.value_type) and not (items := array.flatten()).null_count:
        return f"numbers:{arrow.numbers(items).dtype.name}"
    other = "json" if _is_json(kind) else "msgpack"
    return next((name for check, name in _ARROW_TYPES.items() if check(kind)), other)


def _is_json(kind: Any) -> bool:
    if pa.types.is_map(kind):
        return arrow.is_text(kind.key_type) and _is_json(kind.item_type)
    if arrow.is_list(kind) or pa.types.is_dictionary(kind):
        return _is_json(kind.value_type)
    if pa.types.is_struct(kind):
        return all(_is_json(field.type) for field in kind)
    return arrow.is_number(kind) or arrow.is_text(kind) or kind in (pa.bool_(), pa.null())
