"""How much goes in one batch, so that memory follows neither the input's length nor what it expands to."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdsformat.errors import EncodeError

# Large enough to spread the cost of each call, and small enough not to matter beside a shard.
_BATCH_BYTES = 1 << 22
_BATCH_ROWS = 1 << 16
# Rows are judged by this many, where their source cannot cheaply tell the size of all.
HEAD_ROWS = 100
# A sample has a None for each field that only others have. These bound such gaps in a batch, and in a sample.
_BATCH_GAPS, _MAX_GAPS = 1 << 21, 10_000


def rows_per_batch(rows: int, size: int) -> int:
    return max(min(_BATCH_BYTES * rows // max(size, 1), _BATCH_ROWS), 1)


def rows_like(table: Any) -> int:
    """Return how many rows like those of an Arrow table or a pandas frame make a batch, with categories spelled out."""
    if not hasattr(table, "iloc"):
        return rows_per_batch(len(table), sum(map(_spelled_bytes, table.columns)))
    head, size = table.iloc[:HEAD_ROWS], 0
    for _, column in head.items():
        values = column.cat.categories.to_series() if column.dtype.name == "category" else column
        size += int(values.memory_usage(index=False, deep=True)) * len(head) // max(len(values), 1)
    return rows_per_batch(len(head), size)


def _spelled_bytes(column: Any) -> int:
    """Arrow's own count takes in all of a dictionary, or all that views point into, once."""
    is_view = column.type in (pa.string_view(), pa.binary_view())
    if not len(column) or not (is_view or pa.types.is_dictionary(column.type)):
        return int(column.nbytes)
    if isinstance(column, pa.ChunkedArray):
        return sum(map(_spelled_bytes, column.chunks))
    if is_view:
        # A view is four words, and the first is its length.
        return int(np.frombuffer(column.buffers()[1], "<u4", 4 * len(column), 16 * column.offset)[::4].sum())
    values = column.dictionary
    if values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return int(pc.sum(pc.binary_length(values).take(column.indices)).as_py() or 0)
    return _spelled_bytes(values) * len(column) // max(len(values), 1)


def slices(table: Any) -> Iterator[Any]:
    """Cut an Arrow table or a pandas frame into batches."""
    step = rows_like(table)
    for at in range(0, len(table), step):
        yield table.iloc[at : at + step] if hasattr(table, "iloc") else table.slice(at, step)


def gap_runs(length: int, gaps: int) -> list[slice]:
    """Cut rows that are each to be filled with `gaps` Nones."""
    step = max(_BATCH_GAPS // gaps if gaps else length, 1)
    return [slice(at, min(at + step, length)) for at in range(0, length, step)]


def check_gaps(count: int) -> None:
    """`count` is by how many fields all samples together exceed the widest."""
    if count > _MAX_GAPS:
        raise EncodeError(
            f"the samples have over {_MAX_GAPS:,} more fields in all than any one has, and each would be a column; "
            "put such fields inside one, or choose some with columns="
        )
