"""Map-style datasets, which need no torch."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mdsformat.errors import ConfigError
from mdsformat.format.quantities import parse_bytes
from mdsformat.reading.access import SampleAccess, Tally, check_ids
from mdsformat.reading.catalog import Catalog, Selection
from mdsformat.reading.stream import Stream
from mdsformat.storage.urls import Location

_PIECE = 16384


def _as_stream(source: Location | Stream) -> Stream:
    if isinstance(source, Stream):
        if source.weight != type(source.weight)():
            raise ConfigError(f"{source!r}: weights apply to a StreamingDataset only")
        return source
    is_url = "://" in os.fspath(source).removeprefix("file://")
    return Stream(remote=source) if is_url else Stream(local=source)


class RandomAccessDataset(SampleAccess):
    """Samples by number, from one or several datasets end to end.

    Args:
        source: A folder, URL or `Stream`, or a list of them.
        split: A subfolder of each.
        columns: Decode only these.
        allow_unsafe_types: Allow `pkl` columns, which can run any code when read.
        validate_hash: A hash that every shard must have and match.
        cache_limit: The most that downloaded and decompressed shards may take.
        storage_options: Settings for the storage client.
    """

    def __init__(
        self,
        source: Location | Stream | Sequence[Location | Stream],
        *,
        split: str | None = None,
        columns: Iterable[str] | None = None,
        allow_unsafe_types: bool = False,
        validate_hash: str | None = None,
        cache_limit: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        sources = [source] if isinstance(source, str | os.PathLike | Stream) else list(source)
        if not sources:
            raise ConfigError("give at least one folder or URL")
        self.streams = list(map(_as_stream, sources))
        defaults = {"split": split, "validate_hash": validate_hash, "storage_options": storage_options}
        limit = None if cache_limit is None else parse_bytes("cache_limit", cache_limit)
        addresses = [stream.address(defaults) for stream in self.streams]
        self._attach(Catalog(addresses, Selection.of(columns, allow_unsafe_types), limit))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        if type(self).__len__ is not RandomAccessDataset.__len__:
            return (self[number] for number in range(len(self)))
        pieces = (np.arange(at, min(at + _PIECE, self._size)) for at in range(0, self._size, _PIECE))
        return self._rows(self._reader.locate(pieces), self.__getitem__, Tally())

    def __getitems__(self, ids: list[Any]) -> list[Any]:
        """Fetch a batch for torch's `DataLoader`."""
        # A subclass may number its samples in a way of its own.
        if self._is_customised() and not all(type(at) is int and 0 <= at < self._size for at in ids):
            return [self[at] for at in ids]
        return self._many(check_ids(ids, self._size), self.__getitem__)


class LocalDataset(RandomAccessDataset):
    """`RandomAccessDataset` under mosaicml-streaming's signature."""

    def __init__(
        self,
        local: Location,
        split: str | None = None,
        *,
        columns: Iterable[str] | None = None,
        allow_unsafe_types: bool = False,
        validate_hash: str | None = None,
    ) -> None:
        self.local, self.split = local, split
        super().__init__(
            Stream(local=local),
            split=split,
            columns=columns,
            allow_unsafe_types=allow_unsafe_types,
            validate_hash=validate_hash,
        )
