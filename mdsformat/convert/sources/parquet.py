"""Parquet files, with the columns that folders such as `lang=en` stand for."""

import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from mdsformat.convert.batch import Batch, counting_from
from mdsformat.convert.sizes import HEAD_ROWS, rows_like, rows_per_batch
from mdsformat.convert.sources import csv_cells
from mdsformat.convert.sources.files import File
from mdsformat.convert.sources.piece import Format, Piece, Request
from mdsformat.convert.workers import Workers
from mdsformat.errors import ConfigError, CorruptDataError, MDSError
from mdsformat.format import hashes

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_PANDAS_INDEX = "__index_level_0__"
# Batches of this many rows are not worth reading a page twice for.
_FEW_ROWS = 1024


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with file.open() as data:
        try:
            yield pq.ParquetFile(data, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        except MDSError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise CorruptDataError(f"{file}: cannot be read as Parquet: {error}") from error


def _named_ranges(opened: Any) -> dict[str, range]:
    """pandas saves an index of evenly spaced integers only in the file's metadata."""
    schema = opened.schema_arrow
    found = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names)
    }
    return {name: values for name, values in found.items() if len(values) == opened.metadata.num_rows}


def _batch_sizes(opened: Any, numbers: range, names: list[str]) -> list[int]:
    """Return the rows to read at a time from each group. Its size in the file counts a repeated value only once."""
    groups = map(opened.metadata.row_group, numbers)
    sizes = [min(rows_per_batch(own.num_rows, own.total_byte_size), own.num_rows or 1) for own in groups]
    varying = {field.name for field in opened.schema_arrow if not pa.types.is_primitive(field.type)}
    if max(sizes) <= _FEW_ROWS or not (names := [name for name in names if name in varying]):
        return sizes
    head = next(opened.iter_batches(HEAD_ROWS, [numbers[sizes.index(max(sizes))]], names, use_threads=False), None)
    most = _FEW_ROWS if head is None else max(rows_like(head), _FEW_ROWS)
    return [min(size, most) for size in sizes]


def _folder_values(files: Sequence[File]) -> list[dict[str, Any]]:
    """As in a CSV column, they are integers only if all are written as integers are."""
    found = [
        {unquote(name): unquote(text) for name, text in re.findall(r"([^/=]+)=([^/]*)/", file.name)} for file in files
    ]
    for name in {name for own in found for name in own}:
        texts = [own[name] for own in found if own.get(name, _NULL_FOLDER) != _NULL_FOLDER]
        is_int = all(0 < len(text) < 19 for text in texts) and csv_cells.narrow(["int"], texts)
        for own in (own for own in found if name in own):
            value = None if own[name] == _NULL_FOLDER else int(own[name]) if is_int else own[name]
            own[name] = pa.scalar(value, pa.int64() if is_int else pa.string())
    return found


@dataclass(frozen=True)
class ParquetFormat(Format):
    filters: Any

    def pieces(self, files: Sequence[File], request: Request, workers: Workers) -> list[Piece]:
        pieces: list[Piece] = []
        key = hashes.digest("xxh3_64", [pickle.dumps(self.filters)])
        for file, constants in zip(files, _folder_values(files)):
            with _opened(file) as opened:
                groups = [opened.metadata.row_group(n) for n in range(opened.num_row_groups)]
            start = size = 0
            for number, group in enumerate(groups, 1):
                size += group.total_byte_size
                if size >= (request.blocksize or 1 << 62) or number == len(groups):
                    pieces.append(_RowGroups(file, size, range(start, number), constants, self.filters, key))
                    start, size = number, 0
        return pieces


@dataclass(frozen=True)
class _RowGroups(Piece):
    groups: range
    constants: dict[str, Any]
    filters: Any = field(repr=False)
    filters_key: str
    """Stands for them in the `repr`, since Arrow shortens their own."""

    def _needed(self, schema: Any, columns: tuple[str, ...] | None) -> list[str]:
        if columns is None or (self.filters is not None and not isinstance(self.filters, list)):
            row_numbers = {f.name for f in schema if f.name == _PANDAS_INDEX and pa.types.is_integer(f.type)}
            return [name for name in schema.names if name not in row_numbers or name in (columns or ())]
        terms = [term for each in self.filters or () for term in ([each] if isinstance(each[0], str) else each)]
        return [name for name in schema.names if name in columns or name in [term[0] for term in terms]]

    def batches(self, columns: tuple[str, ...] | None) -> Iterator[Batch]:
        with _opened(self.file) as opened:
            names = self._needed(opened.schema_arrow, columns)
            ranges = _named_ranges(opened)
            first = sum(opened.metadata.row_group(n).num_rows for n in range(self.groups.start))
            for number, size in zip(self.groups, _batch_sizes(opened, self.groups, names)):
                for table in opened.iter_batches(size, [number], names, use_threads=False):
                    for name, values in ranges.items():
                        table = table.append_column(name, pa.array(values[first : first + len(table)], pa.int64()))
                    where, first = counting_from(str(self.file), first), first + len(table)
                    for name, value in self.constants.items():
                        if name not in table.schema.names:
                            table = table.append_column(name, pa.repeat(value, len(table)))
                    if self.filters is not None:
                        table, where = self._filtered(table), partial(_near, where)
                    yield Batch.of_table(table, where, columns)

    def _filtered(self, table: Any) -> Any:
        try:
            return pa.table(table).filter(pq.filters_to_expression(self.filters))
        except (ValueError, TypeError, pa.ArrowException) as error:
            raise ConfigError(f"{self.file}: the filters do not apply: {str(error).splitlines()[0]}") from None


def _near(where: Any, row: int) -> str:
    return f"{where(row)} or later"
