"""Pickled pandas frames, and pickled lists of dicts."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mdsformat.convert.batch import Batch, counting_from, frame_batches
from mdsformat.convert.sources.files import File
from mdsformat.convert.sources.piece import Format, Piece, Request
from mdsformat.convert.workers import Workers
from mdsformat.encodings.base import describe
from mdsformat.errors import CorruptDataError

_ROWS = 1024


def _is_sample(row: object) -> bool:
    return isinstance(row, Mapping) and set(map(type, row)) <= {str}


class PickleFormat(Format):
    def pieces(self, files: Sequence[File], request: Request, workers: Workers) -> list[Piece]:
        return [_Pickles(file, file.stat.size or 0) for file in files]


@dataclass(frozen=True)
class _Pickles(Piece):
    def batches(self, columns: tuple[str, ...] | None) -> Iterator[Batch]:
        first = 0
        with self.file.open() as data:
            # People append one pickle after another.
            while data.peek(1):  # type: ignore[attr-defined]
                try:
                    value = pickle.load(data)
                except Exception as error:
                    raise CorruptDataError(f"{self.file}: cannot be unpickled: {error!r}") from error
                if hasattr(value, "iloc") and value.ndim == 2:
                    yield from frame_batches([value], str(self.file), columns, first)
                elif isinstance(value, list) and all(map(_is_sample, value)):
                    for at in range(0, len(value), _ROWS):
                        where = counting_from(str(self.file), first + at)
                        yield from Batch.of_rows(value[at : at + _ROWS], where, columns)
                else:
                    raise CorruptDataError(
                        f"{self.file}: holds {describe(value)}, not a frame or a list of dicts with string keys"
                    )
                first += len(value)
