"""Samples by id: one at a time, or in blocks that are decoded column by column."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat, starmap
from operator import setitem
from typing import Any, NamedTuple

import numpy as np

from mdsformat.encodings.block import Block, address_of
from mdsformat.format.allocator import keep_freed_memory
from mdsformat.format.block_size import block_size
from mdsformat.format.decoder import SampleDecoder
from mdsformat.format.shard import check_shard, excerpt, find_samples
from mdsformat.order.arithmetic import Ints, distinct, part_of
from mdsformat.reading.catalog import Catalog
from mdsformat.reading.maps import MAX_MAPS, OpenShard, OpenShards, release_cached
from mdsformat.reading.prefetch import Prefetcher
from mdsformat.reading.sample import Sample, introduce_to_torch
from mdsformat.storage.budget import Demand

# Samples are located this many bytes at a time, which spreads the cost of visiting each shard.
_STAGE_BYTES = 1 << 25
# From this size on, each sample has a page of its own, and page faults are a tenth to a third of a read.
_WARMED_SAMPLE = 1 << 12


class Located(NamedTuple):
    ids: Ints
    shards: Ints
    block: Block

    def parts(self, next_size: Callable[[], int]) -> Iterator[Located]:
        at = 0
        while at < len(self.ids):
            yield self.take(slice(at, at := at + next_size()))

    def take(self, rows: slice | list[int]) -> Located:
        return Located(self.ids[rows], self.shards[rows], self.block.take(rows))


def name_sample(file: str, row: int, sample_id: int) -> str:
    return f"{file}, sample {row} (id {sample_id})"


class Reader:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        keep_freed_memory()
        # A list is searched in half the time, and takes five times the memory.
        self._firsts = catalog.first_sample.tolist() if len(catalog) <= MAX_MAPS else catalog.first_sample.data
        self._decoders = catalog.decoders()
        self._open = OpenShards()
        self._sample_bytes = catalog.raw_bytes // np.maximum(catalog.samples, 1)
        self.files: dict[int, str] = {}
        """What errors call each shard that has been opened."""
        self._introduced = False
        self._encodings = [own for decoder in self._decoders for own in decoder.encodings.values()]
        self.is_light = all(own.light for own in self._encodings)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.catalog,)

    def get(self, sample_id: int) -> Sample:
        if not self._introduced:
            self._introduced = introduce_to_torch()
        number = bisect_right(self._firsts, sample_id) - 1
        shard = self._open.get(number) or self._map(number, None)
        row, offsets, sample = sample_id - shard.first_sample, shard.offsets, Sample()
        try:
            shard.decoder.decode_one(shard.data, shard.view, offsets[row], offsets[row + 1], sample)
        except Exception:
            where = name_sample(self.files[number], row, sample_id)
            shard.decoder.explain(shard.data[offsets[row] : offsets[row + 1]], where)
            raise
        return sample

    def fetch(self, number: int, demand: Demand) -> tuple[Any, str]:
        origin, own_number = self.catalog.locate(number)
        return origin.open(own_number, origin.index[own_number], self.catalog.budget, demand)

    def _is_transient(self, number: int) -> bool:
        """Under a cache limit no map is kept, so that a reader never waits for room while it holds some."""
        return self.catalog.budget.limit is not None and bool(self.catalog.cached_bytes[number])

    def _map(self, number: int, prefetcher: Prefetcher | None) -> OpenShard:
        catalog = self.catalog
        if prefetcher:
            prefetcher.hand_over(number)
        data, where = self.fetch(number, prefetcher.demand if prefetcher else Demand(release_cached))
        view = memoryview(data).cast("B").toreadonly()
        offsets = check_shard(view, catalog[number], where)
        decoder, self.files[number] = self._decoders[catalog.layout_of[number]], where
        shard = OpenShard(data, view, address_of(view), offsets, self._firsts[number], decoder)
        if not self._is_transient(number):
            self._open.keep(number, shard, int(catalog.cached_bytes[number]))
        return shard

    def sample_sizes(self, number: int) -> Ints:
        return np.diff((self._open.get(number) or self._map(number, None)).offsets).astype(np.int64)

    def has_work_ahead(self) -> bool:
        """Tell whether one shard could be downloaded or decompressed while another is read."""
        if np.count_nonzero(self.catalog.samples) in (1, len(self._open)):
            return False
        return bool(self.catalog.cached_bytes.any())

    def locate(self, pieces: Iterable[Ints], unit: int = 1, prefetcher: Prefetcher | None = None) -> Iterator[Located]:
        """Find the samples with these ids, in blocks that cut each piece at multiples of `unit`."""
        self._introduced = self._introduced or introduce_to_torch()
        longest = max(prefetcher.horizon // 4, 1) if prefetcher else 1 << 62
        for ids in pieces:
            shards = part_of(self.catalog.first_sample, ids)
            size = max(int(self._sample_bytes[shards].sum()) // max(len(ids), 1), 1)
            stage = min(_STAGE_BYTES // size, longest)
            if len(self.catalog) > MAX_MAPS // 2 and len(np.unique(shards)) > MAX_MAPS // 2:
                stage = min(stage, MAX_MAPS // 2)
            next_size = partial(self._block_size, size, stage, unit)
            stage = max(stage // (step := next_size()), 1) * step
            for start in range(0, len(ids), stage):
                own_ids, own_shards = ids[start : start + stage], shards[start : start + stage]
                block = self._gather(own_ids, own_shards, prefetcher)
                if size >= _WARMED_SAMPLE and self.catalog.selection.columns is None:
                    block.warm()
                if prefetcher:
                    prefetcher.advance(len(own_ids))
                yield from Located(own_ids, own_shards, block).parts(next_size)

    def _block_size(self, sample_bytes: int, most: int, unit: int) -> int:
        # Samples that are taken one by one have a dict each.
        containers = max((decoder.containers for decoder in self._decoders), default=0) + (unit == 1)
        return max(min(block_size(self._encodings, containers, sample_bytes), most) // unit, 1) * unit

    def _gather(self, ids: Ints, shards: Ints, prefetcher: Prefetcher | None) -> Block:
        # Shards are visited in the order in which they are first needed, which is the order of the downloads.
        numbers, which = distinct(shards, len(self.catalog))
        rows = ids - self.catalog.first_sample[shards]

        def memory(group: int, number: int) -> tuple[Any, int]:
            shard = self._open.get(number) or self._map(number, prefetcher)
            if not self._is_transient(number):
                return shard.data, shard.address
            own = np.flatnonzero(which == group)
            copy, rows[own] = excerpt(shard.view, shard.offsets, rows[own])
            return copy, address_of(memoryview(copy))

        buffers = list(starmap(memory, enumerate(numbers.tolist())))
        return find_samples(Block.across(buffers, which), rows)

    def decoder_of(self, located: Located) -> SampleDecoder | None:
        """Return None if the samples do not share their columns."""
        if len(self._decoders) == 1:
            return self._decoders[0]
        layouts = self.catalog.layout_of[located.shards]
        return None if np.ptp(layouts) else self._decoders[int(layouts[0])]

    def name(self, located: Located, at: int) -> str:
        sample_id, number = int(located.ids[at]), int(located.shards[at])
        return name_sample(self.files[number], sample_id - self._firsts[number], sample_id)

    def rows(self, located: Located) -> list[Sample]:
        if (decoder := self.decoder_of(located)) is not None:
            columns = decoder.decode_named(located.block, partial(self.name, located))
            samples = list(starmap(Sample, repeat((), len(located.ids))))
            for name, values in columns.items():
                # Filling them column by column, in C, is twice as fast as making each from its row.
                deque(map(setitem, samples, repeat(name), values), 0)
            return samples
        layouts, rows = self.catalog.layout_of[located.shards], dict[int, Sample]()
        for layout in set(layouts.tolist()):
            own = np.flatnonzero(layouts == layout).tolist()
            rows.update(zip(own, self.rows(located.take(own))))
        return [rows[i] for i in range(len(layouts))]
