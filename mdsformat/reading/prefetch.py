"""Downloading and decompressing ahead of the reader, in the order that it will read."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from mdsformat.errors import ConfigError
from mdsformat.order.arithmetic import Ints, part_of
from mdsformat.reading.catalog import Catalog
from mdsformat.reading.maps import release_cached
from mdsformat.storage.budget import Demand, NoRoomError
from mdsformat.storage.receipts import receipt_path

_FETCHES = 8


def _threads(catalog: Catalog, workers: int) -> int:
    total = _FETCHES
    # Downloads mostly wait. Decompression does not, and takes up to a fifth longer with more threads than cores.
    if not any(origin.is_remote for origin in catalog.origins):
        total = min(total, os.process_cpu_count() or 1)
    return max(total // workers, 2)


class Prefetcher:
    """Keeps the shards of the next `horizon` samples in the cache. Counts are in this reader's own samples."""

    def __init__(
        self,
        catalog: Catalog,
        future: Iterator[Ints],
        horizon: int,
        workers: int,
        fetch: Callable[[int, Demand], object],
    ) -> None:
        self._catalog, self.horizon, self._fetch = catalog, horizon, fetch
        step = max(horizon // 4, 1)
        self._future = (piece[at : at + step] for piece in future for at in range(0, len(piece), step))
        self._planned = self._done = 0
        self._uses: dict[int, tuple[int, int]] = {}
        self._by_receipt: dict[str, int] = {}
        self._queue: deque[int] = deque()
        self._busy: set[int] = set()
        self._errors: dict[int, Exception] = {}
        self._full = self._closed = self._exhausted = False
        self._changed = threading.Condition()
        self.demand = Demand(release_cached, self._urgency)
        for _ in range(_threads(catalog, workers)):
            threading.Thread(target=self._work, name="mdsformat-prefetch", daemon=True).start()

    def advance(self, samples: int) -> None:
        with self._changed:
            self._done, self._full = self._done + samples, False
            self._changed.notify_all()

    def hand_over(self, shard: int) -> None:
        """Wait for a download under way and raise its error, or leave a download not yet begun to the caller."""
        with self._changed:
            self._changed.wait_for(lambda: shard not in self._busy)
            if shard in self._queue:
                self._queue.remove(shard)
            if shard in self._errors:
                raise self._errors.pop(shard)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _urgency(self, receipt: str) -> float:
        first, last = self._uses.get(self._by_receipt.get(receipt, -1), (0, -self.horizon))
        if last >= self._done:
            return 1 + 1 / (1 + max(first - self._done, 0))
        # Other workers and ranks may be a little behind this one.
        return max(0, 1 - 2 * (self._done - last) / self.horizon)

    def _plan(self) -> None:
        try:
            ids = next(self._future)
        except StopIteration, ConfigError:
            # The reader works out the same order, and meets the same error.
            self._exhausted = True
            return
        shards, firsts = np.unique(part_of(self._catalog.first_sample, ids), return_index=True)
        for first, shard in sorted(zip((firsts + self._planned).tolist(), shards.tolist())):
            if not self._catalog.cached_bytes[shard]:
                continue
            if shard in self._uses and self._uses[shard][1] >= self._done:
                first = self._uses[shard][0]
            else:
                folder = self._catalog.locate(shard)[0].cache.path
                self._by_receipt[str(receipt_path(folder, self._catalog[shard].raw_data.basename))] = shard
                self._queue.append(shard)
            self._uses[shard] = first, self._planned + len(ids)
        self._planned += len(ids)
        self._changed.notify_all()

    def _next(self) -> int | None:
        while True:
            with self._changed:
                if self._closed:
                    return None
                if self._queue and not self._full:
                    self._busy.add(shard := self._queue.popleft())
                    return shard
                if self._planned < self._done + self.horizon and not self._exhausted:
                    self._plan()
                else:
                    self._changed.wait()

    def _work(self) -> None:
        while (shard := self._next()) is not None:
            failure = None
            try:
                self._fetch(shard, Demand(release_cached, self._urgency, speculative=True))
            except Exception as error:
                failure = error
            with self._changed:
                if isinstance(failure, NoRoomError):
                    self._full = True
                    self._queue.appendleft(shard)
                elif failure is not None:
                    self._errors[shard] = failure
                self._busy.discard(shard)
                self._changed.notify_all()
