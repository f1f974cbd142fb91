"""What every kind of input provides: pieces that can be read apart from each other."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mdsformat.convert.batch import Batch
from mdsformat.convert.sources.files import File
from mdsformat.convert.workers import Workers

# One record of a text file. Without a limit, a stray quote would pull the rest of the file into memory.
MAX_RECORD = 256 << 20


@dataclass(frozen=True)
class Request:
    columns: tuple[str, ...] | None
    encodings: Mapping[str, str]
    """What `dtype` asks for."""
    blocksize: int | None
    """None leaves files whole."""

    @property
    def named(self) -> list[str]:
        """The columns that the caller mentioned, each of which some sample must have."""
        return [*(self.columns or ()), *self.encodings]


@dataclass(frozen=True)
class Piece(ABC):
    """A file or a stretch of one. Its `repr` changes whenever what it yields may."""

    file: File
    size: int

    @abstractmethod
    def batches(self, columns: tuple[str, ...] | None) -> Iterator[Batch]: ...


class Format(ABC):
    @abstractmethod
    def pieces(self, files: Sequence[File], request: Request, workers: Workers) -> list[Piece]: ...
