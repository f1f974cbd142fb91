"""Finding a CSV file's separator and header. Where two readings are possible, it asks."""

import csv
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from mdsformat.errors import ConfigError, CorruptDataError

logger = logging.getLogger("mdsformat")

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 10
UNNAMED = "Unnamed: 0"


@dataclass(frozen=True)
class Layout:
    sep: str
    names: tuple[str, ...]
    skip: int
    """The lines before the first sample."""
    spaced: bool = False
    """Whether a space follows each separator, as it does in the header."""


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]


def is_blank(cells: Sequence[str], width: int) -> bool:
    """In a file of one column, a quoted empty string or a space is a value."""
    return not cells or (width > 1 and not "".join(cells).strip())


def _rows(lines: Sequence[str], sep: str, skip: int) -> list[_Row]:
    reader, rows, start = csv.reader(lines[skip:], delimiter=sep), [], skip
    with suppress(csv.Error):
        for cells in reader:
            if not is_blank(cells, 2):
                rows.append(_Row(start, skip + reader.line_num, cells))
            start = skip + reader.line_num
    return rows


class _Reading(NamedTuple):
    """How well one separator explains the head of a file."""

    agreement: float
    title_rows: int
    sep: str
    rows: list[_Row]


def _reading(lines: Sequence[str], sep: str, skip: int, has_title: bool) -> _Reading | None:
    rows = _rows(lines, sep, skip)
    at = next((n for n, row in enumerate(rows[:_TITLE_ROWS]) if "".join(row.cells[1:]).strip()), None)
    if at is None or (at and not has_title):
        return None
    agreement = sum(len(row.cells) == len(rows[at].cells) for row in rows[at:]) / len(rows[at:])
    return None if at and (agreement < 0.9 or len(rows) < at + 2) else _Reading(agreement, at, sep, rows)


def find_layout(
    lines: Sequence[str], where: str, sep: str | None, skiprows: int | None, names: tuple[str, ...] | None
) -> Layout | None:
    """`lines` are the first of the file. Return None if they hold nothing."""
    skip = skiprows or 0
    # Excel reads and writes this line.
    if len(lines) > skip and (hint := re.fullmatch(r'"?sep=(.)"?\r?\n?', lines[skip])):
        sep, skip = sep or hint[1], skip + 1
    has_title = skiprows is None and names is None
    readings = [own for each in sep or _SEPARATORS if (own := _reading(lines, each, skip, has_title))]
    readings.sort(key=lambda reading: (-reading.agreement, reading.title_rows))
    if len(readings) > 1 and readings[0][:2] == readings[1][:2]:
        raise ConfigError(f"{where}: its separator could be {readings[0].sep!r} or {readings[1].sep!r}; pass sep=")
    _, at, sep, rows = readings[0] if readings else _Reading(1, 0, sep or ",", _rows(lines, sep or ",", skip))
    if not rows:
        return None
    if names is not None:
        return Layout(sep, names, skip)
    header = rows[at]
    if at:
        # A title stands apart, or a spreadsheet has padded it. Otherwise it may be the header of a single column.
        if header.start == rows[at - 1].end and len(rows[0].cells) == 1:
            raise ConfigError(
                f"{where}: line {rows[0].start + 1} has one field and line {header.start + 1} has "
                f"{len(header.cells)}; pass skiprows={header.start} if a title stands above the header, or a sep= "
                "that the file lacks if it has one column"
            )
        logger.warning("%s: the header is on line %d, and the title above it is not read", where, header.start + 1)
    found = tuple(cell.strip() for cell in header.cells)
    if not found[0]:
        # What pandas calls the column in which it saved an index.
        found = (UNNAMED + ".1" * (UNNAMED in found), *found[1:])
    if repeated := [name for name in found if name and found.count(name) > 1]:
        raise CorruptDataError(f"{where}, line {header.start + 1}: the column name {repeated[0]!r} is used twice")
    spaced = len(found) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    if spaced:
        found = tuple(name.strip('"') for name in found)
    return Layout(sep, found, header.end, spaced)
