"""The shards that this process has mapped, bounded over all of its datasets."""

import os
import threading
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

from mdsformat.format.decoder import SampleDecoder

MAX_MAPS = 2048
# A mapped shard cannot be evicted from the cache.
_MAX_CACHED_BYTES = 16 << 30


@dataclass(frozen=True, slots=True)
class OpenShard:
    data: Any
    view: memoryview
    address: int
    offsets: memoryview
    first_sample: int
    decoder: SampleDecoder


class OpenShards(dict[int, OpenShard]):
    """One dataset's shards by number. Dropping an entry unmaps it once no block in progress refers to it."""

    def keep(self, number: int, shard: OpenShard, cached_bytes: int) -> None:
        global _cached_bytes
        with _lock:
            self[number] = shard
            _kept.append((weakref.ref(self), number, cached_bytes))
            _cached_bytes += cached_bytes
            while len(_kept) > MAX_MAPS or _cached_bytes > _MAX_CACHED_BYTES:
                _drop_oldest()


_kept: deque[tuple[weakref.ref[OpenShards], int, int]] = deque()
_cached_bytes = 0
_lock = threading.Lock()


def _drop_oldest() -> None:
    global _cached_bytes
    owner, number, size = _kept.popleft()
    _cached_bytes -= size
    if (shards := owner()) is not None:
        shards.pop(number, None)


def release_cached() -> None:
    with _lock:
        while _cached_bytes > 0 and _kept:
            _drop_oldest()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    release_cached()


os.register_at_fork(after_in_child=_after_fork)
