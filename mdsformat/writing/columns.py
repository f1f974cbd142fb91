"""Encoding a whole column at once, where its memory is nearly what the encoding stores."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mdsformat.encodings import arrays, containers, numbers, text
from mdsformat.encodings.base import Encoding
from mdsformat.encodings.json import Json
from mdsformat.writing import arrow_values as arrow
from mdsformat.writing.arrow_json import NotPlainError, to_json

Field = Any
"""A column's encoded values: a matrix of bytes with a row for each, or a large binary array."""


def as_rows(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)


def as_binary(field: Field) -> Any:
    if not isinstance(field, np.ndarray):
        return field
    return arrow.binary_array(np.ascontiguousarray(field).reshape(-1), np.arange(len(field) + 1) * field.shape[1])


def concatenate(fields: list[Field]) -> Any:
    """Join the fields of each row, into memory of its own."""
    nothing = arrow.binary_array(b"", np.zeros(2, np.int64))[0]
    return pc.binary_join_element_wise(*map(as_binary, fields), nothing)


def from_bytes(items: list[bytes], size: int | None) -> Field:
    if size is not None:
        return np.frombuffer(b"".join(items), np.uint8).reshape(len(items), size)
    return arrow.binary_array(b"".join(items), arrow.offsets_of(np.fromiter(map(len, items), np.int64, len(items))))


def encode_column(encoding: Encoding, values: Any) -> Field | None:
    """Return None if the values have to be encoded one by one, which is also how a bad one gets named."""
    if not containers.is_builtin(encoding):
        return None
    try:
        if type(values) is np.ndarray:
            return _from_numpy(encoding, values)
        return _from_arrow(encoding, values) if isinstance(values, pa.Array) else _from_list(encoding, values)
    except NotPlainError, ValueError, TypeError, OverflowError, RecursionError:
        return None


def _from_list(encoding: Encoding, values: Any) -> Field | None:
    if isinstance(encoding, numbers.Scalar) and (kinds := set(map(type, values))) in ({int}, {float}, {bool}):
        return _from_numpy(encoding, np.array(values, kinds.pop()))
    if type(encoding) is text.Str:
        return from_bytes(list(map(str.encode, values)), None)
    if type(encoding) is not Json:
        return None
    lines, lengths = encoding.encode_lines(values)
    return arrow.binary_array(lines.replace(b"\n", b""), arrow.offsets_of(lengths - 1))


def _from_numpy(encoding: Encoding, values: NDArray[Any]) -> Field | None:
    if isinstance(encoding, numbers.Scalar) and values.ndim == 1:
        if isinstance(encoding, numbers.Bool) and values.dtype != bool:
            return None
        return as_rows(arrays.cast_exactly(values, encoding.item))
    if isinstance(encoding, arrays.FixedArray) and values.shape[1:] == encoding.shape:
        return as_rows(arrays.cast_exactly(values, encoding.dtype))
    if isinstance(encoding, arrays.Array) and values.ndim > 1 and values.size and values.dtype.kind in "iuf":
        dtype = values.dtype.newbyteorder("=") if encoding.dtype is None else encoding.dtype
        rows = as_rows(arrays.cast_exactly(values, dtype))
        header = encoding.encode(values[0])[: -rows.shape[1]]
        return concatenate([np.tile(np.frombuffer(header, np.uint8), (len(rows), 1)), rows])
    return None


def _from_arrow(encoding: Encoding, array: Any) -> Field | None:
    kind, how = array.type, type(encoding)
    if how is Json:
        return to_json(array)
    if array.null_count:
        return None
    if (how in (text.Str, text.NestedStr) and arrow.is_text(kind)) or (how is text.Bytes and arrow.is_binary(kind)):
        return array.cast(pa.large_binary())
    if pa.types.is_boolean(kind):
        return _from_numpy(encoding, arrow.numbers(array.cast(pa.uint8())).view(bool))
    if arrow.is_number(kind):
        return _from_numpy(encoding, arrow.numbers(array))
    if arrow.is_list(kind):
        return _from_lists(encoding, arrow.plain(array.flatten()), arrow.list_lengths(array))
    return None


def _from_lists(encoding: Encoding, items: Any, lengths: NDArray[np.int64]) -> Field | None:
    offsets = arrow.offsets_of(lengths)
    if isinstance(encoding, containers.List):
        field = encode_column(encoding.item, items) if len(items) else None
        if field is None:
            return None
        data, ends = arrow.binary_parts(as_binary(field))
        parts = [as_rows(lengths.astype(np.uint64) << 32)]
        if encoding.item.size is None:
            parts.append(arrow.binary_array(np.diff(ends).astype(np.uint32), offsets * 4))
        return concatenate([*parts, arrow.binary_array(data, ends[offsets])])
    if items.null_count or not arrow.is_number(items.type):
        return None
    values = arrow.numbers(items)
    if lengths[0] and (lengths == lengths[0]).all():
        return _from_numpy(encoding, values.reshape(len(lengths), -1))
    if not isinstance(encoding, arrays.Array):
        return None
    dtype = values.dtype if encoding.dtype is None else encoding.dtype
    code = encoding.encode(np.empty(0, dtype))[:-2]
    headers = from_bytes([code + arrays.pack_shape((length,)) for length in lengths.tolist()], None)
    return concatenate([headers, arrow.binary_array(arrays.cast_exactly(values, dtype), offsets * dtype.itemsize)])
