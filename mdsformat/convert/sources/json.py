"""JSON files: a record on each line, or one array of records."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, BinaryIO, TextIO

import msgspec

from mdsformat.convert.batch import Batch, on_lines
from mdsformat.convert.sources.files import File, codec_of
from mdsformat.convert.sources.piece import MAX_RECORD, Format, Piece, Request
from mdsformat.convert.sources.text import open_text, undecodable
from mdsformat.convert.workers import Workers
from mdsformat.encodings.base import describe
from mdsformat.encodings.json import EXACT_DECODER, Parsed
from mdsformat.errors import CorruptDataError

_BLOCK = 1 << 20
_BOM = b"\xef\xbb\xbf"
_UTF8 = "utf-8-sig"
_SPACE = re.compile(r"[ \t\r\n]*")
_decode_lines = msgspec.json.Decoder(dict).decode_lines


def _bad(file: File, line: int, problem: object) -> CorruptDataError:
    if isinstance(problem, json.JSONDecodeError):
        problem = f"is not valid JSON: {problem.msg.removesuffix(' at').lower()}"
    elif isinstance(problem, RecursionError):
        problem = "nests too deep"
    return CorruptDataError(f"{file}, line {line}: {problem}")


def _record(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected an object with a field for each column, got {describe(value)}")
    return value


_TOO_LONG = f"a record may have {MAX_RECORD >> 20} MiB at most"


@dataclass(frozen=True)
class JsonFormat(Format):
    encoding: str

    def pieces(self, files: Sequence[File], request: Request, workers: Workers) -> list[Piece]:
        pieces: list[Piece] = []
        for file in files:
            size = file.stat.size or 0
            # A packed file holds several times its size, and is worth a partition sooner.
            weight = 4 * size if codec_of(file.name) else size
            count = -(-size // request.blocksize) if request.blocksize and not codec_of(file.name) else 1
            if count > 1 and self.encoding == _UTF8 and _has_lines(file):
                cuts = pairwise(size * n // count for n in range(count + 1))
                pieces += [_Lines(file, stop - start, start, stop) for start, stop in cuts]
            else:
                pieces.append(_Whole(file, weight, self.encoding))
        return pieces


def _has_lines(file: File) -> bool:
    """Tell records on lines from an array, or from objects that were printed over several lines."""
    with file.open() as data:
        head = data.read(_BLOCK).removeprefix(_BOM).lstrip()
    first = head.partition(b"\n")[0].rstrip()
    return head.startswith(b"{") and (first.endswith(b"}") or b"\n" not in head) and b"\r" not in first


@dataclass(frozen=True)
class _Whole(Piece):
    encoding: str

    def batches(self, columns: tuple[str, ...] | None) -> Iterator[Batch]:
        if self.encoding == _UTF8 and _has_lines(self.file):
            known = 0 if codec_of(self.file.name) else self.size
            yield from _Lines(self.file, self.size, 0, known or 1 << 62).batches(columns)
            return
        with open_text(self.file, self.encoding) as text:
            for rows, lines in _Values(self.file, text).blocks():
                yield from Batch.of_rows(rows, on_lines(str(self.file), lines), columns)


@dataclass(frozen=True)
class _Lines(Piece):
    """The lines that begin from byte `start` up to byte `stop`."""

    start: int
    stop: int

    def batches(self, columns: tuple[str, ...] | None) -> Iterator[Batch]:
        with self.file.open() as data:
            # One buffer serves every block, and takes the end of its last line without a copy.
            at, block = self.start, bytearray()
            if at:
                data.seek(at - 1)
                at += len(self._rest_of_line(data, at)) - 1
            while at < self.stop:
                block.resize(min(_BLOCK, self.stop - at))
                block.resize(data.readinto(block))  # type: ignore[attr-defined]
                if not block:
                    return
                if not block.endswith(b"\n"):
                    block += self._rest_of_line(data, at + len(block))
                if rows := self._parse(block, at):
                    yield from Batch.of_rows(rows, partial(self._where, at, len(block)), columns)
                at += len(block)

    def _rest_of_line(self, data: BinaryIO, at: int) -> bytes:
        if len(rest := data.readline(MAX_RECORD)) == MAX_RECORD:
            raise _bad(self.file, self._line_at(at), _TOO_LONG)
        return rest

    def _parse(self, block: bytearray, at: int) -> list[dict[str, Any]]:
        with suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
            return Parsed(_decode_lines(block))
        rows = []
        for number, line in _filled_lines(block):
            try:
                rows.append(_record(EXACT_DECODER.decode(line.decode(_UTF8))))
            except UnicodeError:
                raise undecodable(self.file, self._line_at(at) + number, _UTF8) from None
            except (ValueError, RecursionError) as error:
                raise _bad(self.file, self._line_at(at) + number, error) from None
        return rows

    def _where(self, at: int, size: int, row: int) -> str:
        with self.file.open() as data:
            data.seek(at)
            numbers = [number for number, _ in _filled_lines(data.read(size))]
        return f"{self.file}, line {self._line_at(at) + numbers[min(row, len(numbers) - 1)]}"

    def _line_at(self, offset: int) -> int:
        """Lines are counted only for an error."""
        with self.file.open() as data:
            return 1 + sum(data.read(min(_BLOCK, offset - at)).count(b"\n") for at in range(0, offset, _BLOCK))


def _filled_lines(block: bytes | bytearray) -> list[tuple[int, bytes]]:
    lines = enumerate(bytes(block).split(b"\n"))
    return [(number, line) for number, line in lines if line.removeprefix(_BOM).strip()]


class _Values:
    """Reads the items of an array, or objects that follow each other, without holding the whole file."""

    def __init__(self, file: File, text: TextIO) -> None:
        self._file, self._text = file, text
        self._buffer, self._at, self._line = "", 0, 1

    def blocks(self) -> Iterator[tuple[list[dict[str, Any]], list[int]]]:
        """Yield records, and the lines that they start on."""
        rows, lines, size = [], [], 0
        for _ in self._starts():
            lines.append(self._line)
            row, length = self._value()
            rows.append(row)
            if (size := size + length) > _BLOCK:
                yield rows, lines
                rows, lines, size = [], [], 0
        if rows:
            yield rows, lines

    def _starts(self) -> Iterator[None]:
        if not self._take("["):
            while self._peek():
                yield
            return
        if not self._take("]"):
            yield
            while self._take(","):
                yield
            if not self._take("]"):
                raise _bad(self._file, self._line, "is not valid JSON: expected ',' or ']'")
        if self._peek():
            raise _bad(self._file, self._line, "is not valid JSON: there is more after the array")

    def _move_to(self, at: int) -> None:
        self._line, self._at = self._line + self._buffer.count("\n", self._at, at), at

    def _read_more(self) -> bool:
        if len(self._buffer) - self._at > MAX_RECORD:
            raise _bad(self._file, self._line, _TOO_LONG)
        if more := self._text.read(max(_BLOCK, len(self._buffer) - self._at)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        while True:
            self._move_to(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        if found := self._peek() == mark:
            self._at += 1
            self._peek()
        return found

    def _value(self) -> tuple[dict[str, Any], int]:
        while True:
            try:
                value, end = EXACT_DECODER.raw_decode(self._buffer, self._at)
                record, length = _record(value), end - self._at
            except json.JSONDecodeError as error:
                may_go_on = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                if may_go_on and self._read_more():
                    continue
                self._move_to(error.pos)
                if "\0" in self._buffer[error.pos : error.pos + 2]:
                    raise undecodable(self._file, self._line, self._text.encoding) from None
                raise _bad(self._file, self._line, error) from None
            except (ValueError, RecursionError) as error:
                raise _bad(self._file, self._line, error) from None
            self._move_to(end)
            return record, length
