"""From a batch of columns to encoded samples."""

from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mdsformat.encodings.arrays import Array, is_tensor
from mdsformat.encodings.json import Parsed
from mdsformat.errors import EncodeError
from mdsformat.format.encoder import SampleEncoder
from mdsformat.writing import arrow_values as arrow
from mdsformat.writing.columns import Field, as_rows, concatenate, encode_column, from_bytes

_SLICE_BYTES = 1 << 22


class Encoded(list[bytes]):
    """A column's values as its encoding has already stored them."""


def columns_of(batch: Any) -> dict[str, Any]:
    """Return the columns of a table, frame or dict, by name."""
    if isinstance(batch, Mapping):
        return dict(batch)
    if hasattr(batch, "iloc"):
        names, columns = list(batch.columns), [column for _, column in batch.items()]
    elif hasattr(batch, "__arrow_c_stream__") or isinstance(batch, pa.RecordBatch):
        table = batch if isinstance(batch, pa.Table | pa.RecordBatch) else pa.table(batch)
        names, columns = table.column_names, table.columns
    else:
        raise EncodeError(f"expected an Arrow table, a frame or a dict of columns, got {type(batch).__name__}")
    if len(set(names)) < len(names):
        raise EncodeError(f"the column name {max(names, key=names.count)!r} is used twice")
    return dict(zip(names, columns))


def normalise(values: Any) -> Any:
    """Return a column as an Arrow array, a NumPy array or a list."""
    if hasattr(values, "iloc"):
        if not isinstance(values.dtype, np.dtype) or values.dtype.kind in "mM":
            return arrow.plain(pa.array(values))
        if values.dtype != object:
            return values.to_numpy()
        return [None if type(value).__name__ in ("NAType", "NaTType") else value for value in values]
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return arrow.plain(values)
    if hasattr(values, "__arrow_c_stream__"):
        return arrow.plain(pa.chunked_array(values))
    if isinstance(values, list | tuple | range) or (
        (isinstance(values, np.ndarray) or is_tensor(values)) and values.ndim
    ):
        return values if type(values) in (list, Parsed, Encoded, np.ndarray) else list(values)
    raise TypeError(f"expected a list or array with a value for each sample, got {type(values).__name__}")


class EncodedBatch:
    def __init__(self, encoder: SampleEncoder, batch: Any, first: int) -> None:
        given, columns = columns_of(batch), []
        for number, name in enumerate(encoder.names):
            try:
                if name not in given:
                    raise ValueError(f"the batch has no such column; it has {sorted(map(str, given))}")
                columns.append(normalise(given[name]))
                if len(columns[-1]) != len(columns[0]):
                    raise ValueError(
                        f"it has {len(columns[-1])} values, and {encoder.names[0]!r} has {len(columns[0])}"
                    )
            except (TypeError, ValueError) as error:
                raise encoder.refusal(number, first, error) from None
        self._sizes = np.zeros(len(columns[0]), np.int64)
        self._fields: list[Field] = []
        self.longest = 0, first
        """The length and number of the longest sample."""
        if not len(self):
            return
        fields = [_encode(encoder, number, values, first) for number, values in enumerate(columns)]
        lengths = [np.diff(arrow.binary_parts(f)[1]) for f, size in zip(fields, encoder.sizes) if size is None]
        self._fields = [as_rows(length.astype(np.uint32)) for length in lengths] + fields
        self._sizes += sum(lengths) + sum(4 if size is None else size for size in encoder.sizes)
        self.longest = int(self._sizes.max()), first + int(self._sizes.argmax())

    def __len__(self) -> int:
        return len(self._sizes)

    def records(self) -> Iterator[tuple[memoryview, NDArray[np.int64]]]:
        """Yield the samples a few megabytes at a time, as memory and the offsets into it."""
        slices = arrow.offsets_of(self._sizes)[:-1] // _SLICE_BYTES
        for start, stop in pairwise([*np.flatnonzero(np.diff(slices, prepend=-1)).tolist(), len(self)]):
            parts: list[Field] = []
            for is_fixed, run in groupby(self._fields, lambda field: isinstance(field, np.ndarray)):
                cut = [field[start:stop] for field in run]
                parts += [_side_by_side(cut)] if is_fixed else cut
            yield arrow.binary_parts(concatenate(parts))


def _side_by_side(matrices: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    if len(matrices) == 1:
        return matrices[0]
    # As one item a row, each field is copied whole and not byte by byte.
    return as_rows(
        np.rec.fromarrays([matrix.view(f"V{matrix.shape[1]}")[:, 0] for matrix in matrices]).view(np.ndarray)
    )


def _encode(encoder: SampleEncoder, number: int, values: Any, first: int) -> Field:
    encoding = encoder.encodings[number]
    if type(values) is Encoded:
        return from_bytes(values, encoding.size)
    if (field := encode_column(encoding, values)) is not None:
        return field
    items: list[bytes] = []
    try:
        if isinstance(values, pa.Array):
            values = _arrays(values) if isinstance(encoding, Array) else arrow.to_python(values)
        # What has been encoded when an error comes stays in the list, and tells which sample it was.
        items.extend(map(encoder.encoders[number], values))
    except Exception as error:
        raise encoder.refusal(number, first + len(items), error) from error
    return from_bytes(items, encoding.size)


def _arrays(column: Any) -> Iterator[Any]:
    """Yield lists of numbers as arrays of their own dtype, which a plain `ndarray` column has to record."""
    kind = column.type
    while arrow.is_list(kind):
        kind = kind.value_type
    for value in arrow.to_python(column):
        array = np.asarray(value) if isinstance(value, list) and arrow.is_number(kind) else None
        yield value if array is None or array.dtype == object else np.array(value, kind.to_pandas_dtype())
