"""Arrow arrays as Python values and as NumPy memory, with nothing lost."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mdsformat.encodings.temporal import NanoTime


def is_list(kind: Any) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    ) and not isinstance(kind, pa.MapType)


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_binary(kind: Any) -> bool:
    checks = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary
    return any(check(kind) for check in checks)


def is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def plain(array: Any) -> Any:
    """Return one array of the values themselves: no chunks, dictionary or extension type."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return plain(_without_views(array.dictionary).take(array.indices))
    return _without_views(array)


def _without_views(array: Any) -> Any:
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if pa.types.is_binary_view(array.type) else array


def numbers(array: Any) -> NDArray[Any]:
    """View an array of numbers. What stands under a null is arbitrary."""
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def list_lengths(array: Any) -> NDArray[np.int64]:
    """Return the length of each list, and 0 for a null."""
    lengths = array.value_lengths()
    return numbers(lengths.fill_null(0) if lengths.null_count else lengths).astype(np.int64)


def binary_array(data: Any, offsets: NDArray[np.int64]) -> Any:
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def binary_parts(array: Any) -> tuple[memoryview, NDArray[np.int64]]:
    """Return the memory of a large binary or string array, and where its values start and end."""
    _, offsets, data = array.buffers()
    return memoryview(data or b"").cast("B"), np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)


def offsets_of(lengths: Any) -> NDArray[np.int64]:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def to_python(array: Any) -> list[Any]:
    """As `to_pylist`, but maps become dicts and times keep their nanoseconds."""
    array = plain(array)
    kind, values = array.type, list[Any]()
    if pa.types.is_map(kind):
        pairs = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        return [None if row is None else _as_dict([tuple(p.values()) for p in row]) for row in to_python(pairs)]
    if is_list(kind):
        items = to_python(array.flatten())
        values = [items[a:b] for a, b in pairwise(accumulate(list_lengths(array).tolist(), initial=0))]
    elif pa.types.is_struct(kind) and kind.num_fields:
        names = [field.name for field in kind]
        values = [_as_dict(list(zip(names, row))) for row in zip(*map(to_python, array.flatten()))]
    elif kind == pa.time64("ns"):
        values = [NanoTime.since_midnight(nanos or 0) for nanos in array.view(pa.int64()).to_pylist()]
    elif is_number(kind):
        values = numbers(array).tolist()
    else:
        return list(array.to_pylist())
    if array.null_count:
        return [value if valid else None for value, valid in zip(values, array.is_valid().to_pylist())]
    return values


def _as_dict(pairs: list[tuple[Any, ...]]) -> Any:
    """A map whose keys repeat, or cannot be a dict's, stays a list of pairs."""
    try:
        return found if len(found := dict(pairs)) == len(pairs) else pairs
    except TypeError:
        return pairs
