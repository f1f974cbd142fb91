"""CSV files. They are read twice, because the last cell of a column can show that all of it is text."""

import csv
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from mdsformat.convert.batch import Batch, on_lines
from mdsformat.convert.sources import csv_cells as cells
from mdsformat.convert.sources.csv_layout import UNNAMED, Layout, find_layout, is_blank
from mdsformat.convert.sources.files import File, suffix_of
from mdsformat.convert.sources.piece import MAX_RECORD, Format, Piece, Request
from mdsformat.convert.sources.text import open_text, undecodable
from mdsformat.convert.workers import Workers
from mdsformat.encodings.base import describe
from mdsformat.errors import ConfigError, CorruptDataError
from mdsformat.format.quantities import counted

logger = logging.getLogger("mdsformat")

_HEAD_LINES = 200
_BLOCK_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class _Table:
    """One file, as rows of text."""

    file: File
    encoding: str
    layout: Layout

    def blocks(self, dropped: list[int] | None = None) -> Iterator[tuple[dict[str, Sequence[str]], list[int]]]:
        """Yield the cells by column, and the line that each row starts on. Note the first row of empty cells."""
        layout, width = self.layout, len(self.layout.names)
        with open_text(self.file, self.encoding) as text:
            source = islice(iter(partial(text.readline, MAX_RECORD + 1), ""), layout.skip, None)
            reader = csv.reader(source, delimiter=layout.sep, strict=True, skipinitialspace=layout.spaced)
            rows, lines, size, line = [], [], 0, layout.skip + 1
            try:
                for row in reader:
                    if not is_blank(row, width):
                        rows.append(row if len(row) == width else self._fitted(row, line))
                        lines.append(line)
                        if (size := size + width + sum(map(len, row))) > _BLOCK_CHARACTERS:
                            yield self._by_column(rows, lines), lines
                            rows, lines, size = [], [], 0
                    elif len(row) > 1 and dropped is not None and not dropped:
                        dropped.append(line)
                    line = layout.skip + reader.line_num + 1
            except csv.Error as error:
                raise CorruptDataError(f"{self.file}, line {line}: a quote is stray or unclosed ({error})") from None
            if rows:
                yield self._by_column(rows, lines), lines

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Only empty cells past the named columns may come or go."""
        names = self.layout.names
        if any(row[len(names) :]) or any(names[len(row) :]):
            raise CorruptDataError(
                f"{self.file}, line {line}: has {counted(len(row), 'field')} and the header has "
                f"{len(names)}; mend the line, or pass sep= or skiprows= if the header was misread"
            )
        return (row + [""] * len(names))[: len(names)]

    def _by_column(self, rows: list[list[str]], lines: list[int]) -> dict[str, Sequence[str]]:
        columns: dict[str, Sequence[str]] = {}
        for number, (name, column) in enumerate(zip(self.layout.names, zip(*rows))):
            if name:
                columns[name] = column
            elif any(column):
                line = next(line for line, cell in zip(lines, column) if cell)
                raise CorruptDataError(
                    f"{self.file}, line {line}: column {number + 1} has a value and no name; pass skiprows= if a "
                    "title stands above the header, or names="
                )
        return columns


def _allow_long_fields() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))


@dataclass(frozen=True)
class _Survey:
    """The first pass over a file: its layout, and what each column could be."""

    file: File
    options: CsvFormat

    def __call__(self) -> tuple[_Table, dict[str, tuple[str, ...]]] | None:
        _allow_long_fields()
        file, options = self.file, self.options
        with open_text(file, options.encoding) as text:
            head = list(islice(iter(partial(text.readline, 1 << 20), ""), (options.skiprows or 0) + _HEAD_LINES))
        if head and "\0" in head[0]:
            raise undecodable(file, 1, options.encoding)
        sep = options.sep or ("\t" if suffix_of(file.name) == ".tsv" else None)
        if (layout := find_layout(head, str(file), sep, options.skiprows, options.names)) is None:
            return None
        table, found = _Table(file, options.encoding, layout), dict[str, tuple[str, ...]]()
        dropped: list[int] = []
        for columns, _ in table.blocks(dropped):
            found = {name: cells.narrow(found.get(name, cells.ANY), column) for name, column in columns.items()}
        if dropped:
            logger.warning("%s: rows of only empty cells are not samples; the first is on line %d", file, dropped[0])
        return table, found

    def __str__(self) -> str:
        return str(self.file)


@dataclass(frozen=True)
class CsvFormat(Format):
    encoding: str
    sep: str | None
    skiprows: int | None
    names: tuple[str, ...] | None
    decimal: str

    def __post_init__(self) -> None:
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise ConfigError(f"sep must be one character, and not a quote or a line break; got {self.sep!r}")
        if self.decimal not in (".", ","):
            raise ConfigError(f"decimal must be '.' or ','; got {self.decimal!r}")
        if self.names is not None and not 0 < len(set(self.names)) == len(self.names):
            raise ConfigError(f"names must differ from each other; got {list(self.names)}")

    def pieces(self, files: Sequence[File], request: Request, workers: Workers) -> list[Piece]:
        large = sum(file.stat.size or 0 for file in files) > (request.blocksize or 0)
        surveys = [
            found for found in (workers if large else Workers(1)).run([_Survey(f, self) for f in files]) if found
        ]
        candidates: dict[str, set[str]] = {}
        for _, columns in surveys:
            for name, own in columns.items():
                candidates[name] = candidates.get(name, set(own)) & set(own)
        kinds = {name: cells.choose(own, self.decimal) for name, own in candidates.items()}
        if kinds.get(UNNAMED) == "empty":
            del kinds[UNNAMED]
        kinds = {name: kind for name, kind in kinds.items() if request.columns is None or name in request.columns}
        for name in kinds:
            if name in request.encodings:
                kinds[name] = cells.declared(request.encodings[name], self.decimal)
            elif kinds[name] == "comma" and self.decimal == ".":
                if table := next((t for t, own in surveys if t.layout.sep == ";" and name in own), None):
                    raise ConfigError(
                        f"{table.file}: column {name!r} may hold numbers with decimal commas; pass decimal=',' to "
                        f"read them so, or dtype={{{name!r}: str}} to keep the text"
                    )
                kinds[name] = "text"
        return [_Rows(table.file, table.file.stat.size or 0, table, kinds) for table, _ in surveys]


@dataclass(frozen=True)
class _Rows(Piece):
    table: _Table
    kinds: Mapping[str, str]

    def batches(self, columns: tuple[str, ...] | None) -> Iterator[Batch]:
        _allow_long_fields()
        for found, lines in self.table.blocks():
            where = on_lines(str(self.file), lines)
            values = {name: self._parse(name, found[name], where) for name in found if name in self.kinds}
            yield Batch(values, len(lines), where)

    def _parse(self, name: str, column: Sequence[str], where: Callable[[int], str]) -> list[Any]:
        if (parse := cells.PARSERS.get(self.kinds[name])) is None:
            return list(column)
        values: list[Any] = []
        try:
            values.extend(parse(cell) if cell else None for cell in column)
        except ValueError, KeyError, ArithmeticError, RecursionError:
            raise CorruptDataError(
                f"{where(len(values))}: column {name!r}: {describe(column[len(values)])} cannot be read "
                f"as {self.kinds[name]}"
            ) from None
        return values
