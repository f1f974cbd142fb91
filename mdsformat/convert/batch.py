"""A run of samples held by column, whatever they were read from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from mdsformat.encodings.json import Json, Parsed
from mdsformat.errors import EncodeError, MDSError
from mdsformat.writing import arrow_values as arrow
from mdsformat.writing.batches import columns_of, normalise

# Large enough to spread the cost of each call, and small enough not to matter beside a shard.
BATCH_BYTES = 1 << 22
_BATCH_ROWS = 1 << 16


def rows_per_batch(rows: int, size: int) -> int:
    return max(min(BATCH_BYTES * rows // max(size, 1), _BATCH_ROWS), 1)


@dataclass
class Batch:
    columns: dict[str, Any]
    """Each is an Arrow array, a NumPy array or a list."""
    length: int
    where: Callable[[int], str]
    """Names the place that a row came from, for an error."""
    types: dict[str, Any] = field(default_factory=dict)
    """The Arrow types that columns had at their source."""
    absent: set[str] = field(default_factory=set)
    """Columns that were asked for and that no row has, filled with None."""

    @classmethod
    def of_table(cls, table: Any, where: Callable[[int], str], wanted: Collection[str] | None = None) -> Batch:
        """Take an Arrow table or record batch, or a pandas frame."""
        batch = cls({}, len(table), where)
        for name, values in columns_of(table).items():
            if wanted is None or str(name) in wanted:
                try:
                    batch._add(str(name), values)
                except (TypeError, ValueError, pa.ArrowException) as error:
                    raise EncodeError(f"{where(0)}: column {name!r} cannot be read: {error}") from error
        return batch

    def _add(self, name: str, values: Any) -> None:
        if name in self.columns:
            raise ValueError("its name is used twice")
        if hasattr(values, "iloc") and values.dtype.name.startswith("period"):
            values = pa.array([None if period != period else str(period) for period in values], pa.string())
        if hasattr(values, "iloc") and not (isinstance(values.dtype, np.dtype) and values.dtype.kind not in "mM"):
            values = pa.array(values)
        kind = getattr(values, "type", None)
        self.columns[name] = values = normalise(values)
        if isinstance(kind, pa.JsonType):
            self.columns[name] = [text and Json().decode(text.encode()) for text in values.to_pylist()]
        elif isinstance(kind, pa.FixedShapeTensorType) and not values.null_count:
            self.columns[name] = pa.ExtensionArray.from_storage(kind, values).to_numpy_ndarray()
        elif isinstance(kind, pa.DictionaryType) and isinstance(kind.value_type, pa.BaseExtensionType):
            # Such a dictionary's type does not survive being stored.
            self.types[name] = kind.value_type
        elif kind is not None:
            self.types[name] = kind

    @classmethod
    def of_rows(
        cls, rows: Sequence[Mapping[str, Any]], where: Callable[[int], str], wanted: Collection[str] | None
    ) -> Batch:
        """A field that only some rows have is None in the others."""
        column = Parsed if type(rows) is Parsed else list
        if wanted is not None or len(set(map(len, rows))) == 1:
            with suppress(KeyError):
                return cls({name: column(map(itemgetter(name), rows)) for name in wanted or rows[0]}, len(rows), where)
        names = dict.fromkeys(chain.from_iterable(rows))
        chosen = [name for name in (names if wanted is None else wanted) if name in names]
        return cls({name: column([row.get(name) for row in rows]) for name in chosen}, len(rows), where)

    def values(self, name: str) -> list[Any]:
        """Return a column as Python values."""
        column = self.columns.get(name)
        if isinstance(column, pa.Array):
            return arrow.to_python(column)
        if isinstance(column, np.ndarray):
            return column.tolist() if column.ndim == 1 else list(column)
        return [None] * self.length if column is None else column

    def rows(self) -> Iterator[dict[str, Any]]:
        values = zip(*map(self.values, self.columns)) if self.columns else repeat((), self.length)
        return map(dict, map(zip, repeat(tuple(self.columns)), values))

    def located(self, error: EncodeError, row: int | None = None) -> MDSError:
        """Put the source of a refused row in place of its number."""
        reason = str(error).replace(f", sample {error.sample}", "", 1)
        return EncodeError(f"{self.where(error.sample or 0 if row is None else row)}: {reason}")


def counting_from(place: str, first: int) -> Callable[[int], str]:
    return lambda row: f"{place}, row {first + row}"


def on_lines(place: str, lines: Sequence[int]) -> Callable[[int], str]:
    return lambda row: f"{place}, line {lines[row]}"


def slices(table: Any) -> Iterator[Any]:
    """Cut an Arrow table or a pandas frame into batches."""
    is_pandas = hasattr(table, "iloc")
    head = table.iloc[:100] if is_pandas else table
    step = rows_per_batch(len(head), int(head.memory_usage(deep=True).sum()) if is_pandas else head.nbytes)
    for at in range(0, len(table), step):
        yield table.iloc[at : at + step] if is_pandas else table.slice(at, step)


def _with_index(frame: Any) -> Any:
    """A pandas index holds data, and becomes a column, unless it is unnamed row numbers."""
    index = frame.index
    if index.nlevels == 1 and index.name is None and (index.dtype.kind in "iu" or not len(index)):
        return frame
    return frame.reset_index([level for level, name in enumerate(index.names) if name not in frame.columns])


def frame_batches(frames: Iterable[Any], place: str, wanted: Collection[str] | None, first: int = 0) -> Iterator[Batch]:
    for frame in frames:
        if hasattr(frame, "iloc"):
            frame = _with_index(frame)
        for table in slices(frame):
            yield Batch.of_table(table, counting_from(place, first), wanted)
            first += len(table)
