"""What every dataset class shares: samples by id, and the attributes that describe the shards."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mdsformat.errors import CorruptDataError, SampleIndexError
from mdsformat.format.index import ShardInfo
from mdsformat.order.arithmetic import Ints
from mdsformat.reading.catalog import Catalog
from mdsformat.reading.forkserver import Preparation
from mdsformat.reading.page import render_html
from mdsformat.reading.reader import Located, Reader
from mdsformat.reading.sample import Sample


class SampleLocation(NamedTuple):
    stream: int
    shard: int
    row: int
    path: str


def check_id(sample_id: Any, size: int) -> int:
    """Return a sample's number from zero. A negative one counts from the end."""
    number = operator.index(sample_id)
    if not -size <= number < size:
        raise SampleIndexError(f"sample {number} is outside a dataset of {size} samples")
    return number + size if number < 0 else number


def check_ids(ids: Any, size: int) -> Ints:
    array = np.asarray(ids if hasattr(ids, "__len__") and not isinstance(ids, set) else list(ids))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise SampleIndexError(f"expected a flat list of sample numbers, got {array.dtype} of shape {array.shape}")
    for extreme in (array.min(), array.max()) if array.size else ():
        check_id(extreme, size)
    return array.astype(np.int64) % max(size, 1)


class SampleAccess:
    def _attach(self, catalog: Catalog) -> None:
        self._catalog, self._reader, self._size = catalog, Reader(catalog), catalog.num_samples
        self._ahead: dict[int, Sample] = {}
        self._preparation = Preparation()
        self.num_samples = self.size = catalog.num_samples
        self.num_shards = len(catalog)
        self.shards: Sequence[ShardInfo] = catalog
        self.samples_per_shard, self.stream_per_shard = catalog.samples, catalog.stream_of
        self.samples_per_stream = np.diff(catalog.first_sample[catalog.first_shard])
        self.column_encodings = catalog.columns

    def __getitem__(self, at: Any) -> Any:
        """Return one sample, or a list of them for a slice, list or array of numbers."""
        if type(at) is int:
            return self.get_item(at if at >= 0 else check_id(at, self._size))
        if isinstance(at, slice):
            at = range(self._size)[at]
        if not isinstance(at, range | list | tuple) and not getattr(at, "ndim", 0):
            return self.get_item(check_id(at, self._size))
        if np.ndim(at) > 1:
            return [SampleAccess.__getitem__(self, row) for row in at]
        return self._many(check_ids(at, self._size), self.get_item)

    def get_item(self, sample_id: int) -> Any:
        """Return the sample with this id, as a new dict."""
        if self._ahead and (sample := self._ahead.pop(sample_id, None)) is not None:
            return sample
        if type(sample_id) is not int or not 0 <= sample_id < self._size:
            sample_id = check_id(sample_id, self._size)
        return self._reader.get(sample_id)

    def locate(self, sample_id: int) -> SampleLocation:
        """Return where a sample is stored."""
        catalog, number = self._catalog, check_id(sample_id, self._size)
        shard = int(np.searchsorted(catalog.first_sample, number, "right")) - 1
        path = catalog.locate(shard)[0].store.where(catalog[shard].files[0].basename)
        return SampleLocation(int(catalog.stream_of[shard]), shard, number - int(catalog.first_sample[shard]), path)

    def _repr_html_(self) -> str:
        return render_html(self._reader, type(self).__name__)

    def _is_customised(self) -> bool:
        """Tell whether samples have to pass through a subclass, or a method set on this object."""
        kind = type(self)
        inherited = kind.__getitem__ is SampleAccess.__getitem__ and kind.get_item is SampleAccess.get_item
        return not inherited or "get_item" in self.__dict__

    def _many(self, ids: Ints, get: Any) -> list[Any]:
        if len(ids) < 16:
            return [get(sample_id) for sample_id in ids.tolist()]
        return list(self._rows(self._reader.locate([ids]), get, Tally()))

    def _rows(self, blocks: Iterable[Located], get: Any, tally: Tally) -> Iterator[Any]:
        """Yield samples. For a subclass, each block is decoded ahead, and `get_item` hands its rows out."""
        if not self._is_customised():
            return chain.from_iterable(map(tally.count, map(self._reader.rows, blocks)))
        return self._through(get, blocks, tally)

    def _through(self, get: Any, blocks: Iterable[Located], tally: Tally) -> Iterator[Any]:
        try:
            for located in blocks:
                ids, self._ahead = located.ids.tolist(), {}
                # A bad sample must fail inside the subclass's call, which may want to catch that.
                with suppress(CorruptDataError):
                    self._ahead = dict(zip(ids, self._reader.rows(located)))
                for sample_id in tally.count(ids):
                    yield get(sample_id)
        finally:
            self._ahead = {}


class Tally:
    """Counts what has been taken from a series of lists, at no cost for each item."""

    def __init__(self, taken: int = 0) -> None:
        self._offered, self._current = taken, iter(list[Any]())

    def count(self, items: list[Any]) -> Iterator[Any]:
        self._offered, self._current = self._offered + len(items), iter(items)
        return self._current

    @property
    def taken(self) -> int:
        return self._offered - operator.length_hint(self._current)
