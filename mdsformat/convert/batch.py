"""A run of samples held by column, whatever they were read from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from mdsformat.convert.sizes import check_gaps, gap_runs, slices
from mdsformat.encodings.json import Json, Parsed
from mdsformat.errors import EncodeError, MDSError
from mdsformat.writing import arrow_values as arrow
from mdsformat.writing.batches import columns_of, normalise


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
    gaps: int = 0
    """How many of the columns even the fullest row lacks."""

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
    ) -> Iterable[Batch]:
        """A field that only some rows have is None in the others."""
        column = Parsed if type(rows) is Parsed else list
        if wanted is not None or len(set(map(len, rows))) == 1:
            with suppress(KeyError):
                columns = {name: column(map(itemgetter(name), rows)) for name in wanted or rows[0]}
                return [cls(columns, len(rows), where)]
        names = dict.fromkeys(chain.from_iterable(rows))
        chosen = [name for name in (names if wanted is None else wanted) if name in names]
        whole = cls({}, len(rows), where, gaps=len(names) - max(map(len, rows)) if wanted is None else 0)
        try:
            check_gaps(whole.gaps)
        except EncodeError as error:
            raise EncodeError(f"{where(0)} and after: {error}") from None

        def filled(run: slice) -> Batch:
            some = rows[run]
            return whole._run(run, {name: column([row.get(name) for row in some]) for name in chosen})

        return map(filled, gap_runs(len(rows), len(chosen)))

    def runs(self, gaps: int) -> Iterable[Batch]:
        """Cut it, if need be, so that `gaps` more columns of None take little memory."""
        if len(runs := gap_runs(self.length, gaps)) == 1:
            return [self]
        return (self._run(run, {name: _part(own, run) for name, own in self.columns.items()}) for run in runs)

    def _run(self, run: slice, columns: dict[str, Any]) -> Batch:
        where = self.where
        return replace(self, columns=columns, length=run.stop - run.start, where=lambda row: where(run.start + row))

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


def _part(column: Any, run: slice) -> Any:
    """A list keeps its type, which says what its values are."""
    return type(column)(column[run]) if isinstance(column, list) else column[run]


def counting_from(place: str, first: int) -> Callable[[int], str]:
    return lambda row: f"{place}, row {first + row}"


def on_lines(place: str, lines: Sequence[int]) -> Callable[[int], str]:
    return lambda row: f"{place}, line {lines[row]}"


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
