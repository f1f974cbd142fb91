"""JSON text for a whole Arrow column, without making its Python values."""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from mdsformat.writing import arrow_values as arrow

_ESCAPES = {byte: orjson.dumps(chr(byte))[1:-1] for byte in (ord("\\"), ord('"'), *range(32))}


class NotPlainError(Exception):
    """The column holds something that only the value-by-value encoder can store or refuse."""


def _text(value: bytes) -> Any:
    return arrow.binary_array(value, np.array([0, len(value)]))[0]


def _concatenate(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*(_text(p) if isinstance(p, bytes) else p for p in parts), _text(b""))


def _numbers(array: Any) -> Any:
    values = arrow.numbers(array.fill_null(0) if array.null_count else array)
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        if not np.isfinite(values).all():
            raise NotPlainError
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
    offsets = np.concatenate([[0], commas - np.arange(len(commas)), [len(text) - len(commas)]])
    return arrow.binary_array(text.replace(b",", b""), offsets)


def _strings(array: Any) -> Any:
    array = array.cast(pa.large_binary())
    data, offsets = arrow.binary_parts(array)
    text = np.frombuffer(data[offsets[0] : offsets[-1]], np.uint8)
    special = set(np.unique(text[(text < 32) | (text == ord('"')) | (text == ord("\\"))]).tolist())
    for byte, escape in _ESCAPES.items():
        if byte in special:
            array = pc.replace_substring(array, bytes([byte]), escape)
    return _concatenate(b'"', array, b'"')


def to_json(array: Any) -> Any:
    """Return what the `json` encoding stores for each value, as a large binary array."""
    array = arrow.plain(array)
    kind = array.type
    if not len(array):
        return arrow.binary_array(b"", np.zeros(1, np.int64))
    if arrow.is_number(kind):
        texts = _numbers(array)
    elif arrow.is_text(kind):
        texts = _strings(array)
    elif pa.types.is_boolean(kind):
        texts = pc.if_else(array, _text(b"true"), _text(b"false"))
    elif arrow.is_list(kind):
        offsets = pa.py_buffer(arrow.offsets_of(arrow.list_lengths(array)))
        lists = pa.Array.from_buffers(
            pa.large_list(pa.large_binary()), len(array), [None, offsets], children=[to_json(array.flatten())]
        )
        texts = _concatenate(b"[", pc.binary_join(lists, _text(b",")), b"]")
    elif pa.types.is_struct(kind) and len({field.name for field in kind}) == kind.num_fields > 0:
        parts: list[Any] = []
        for field, values in zip(kind, array.flatten()):
            parts += [(b"," if parts else b"{") + orjson.dumps(field.name) + b":", to_json(values)]
        texts = _concatenate(*parts, b"}")
    else:
        raise NotPlainError
    return pc.if_else(array.is_valid(), texts, _text(b"null")) if array.null_count else texts
