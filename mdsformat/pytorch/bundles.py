"""Batches that leave a worker undecoded, several at a time.

Plain values cost about as much to unpickle as to decode, so decoding them in a worker would save the training process
little, and would triple the work. The worker still downloads, checks and gathers the samples.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mdsformat.format.block import Block
from mdsformat.order.arithmetic import Ints
from mdsformat.pytorch.passes import Assignment
from mdsformat.reading.reader import Located, Reader

# Each trip through torch's queues costs as much as decoding a hundred samples.
_BUNDLE_SAMPLES = 1024
_BUNDLE_BYTES = 1 << 22


class Bundle(NamedTuple):
    """What goes with the bytes of the samples."""

    ids: Ints
    shards: Ints
    offsets: Ints


def samples_per_bundle(reader: Reader, own: Assignment) -> int:
    """Return a whole number of batches, or 0 if the workers should decode."""
    catalog, batch_size = reader.catalog, own.batching.size
    if not reader.is_light or catalog.selection.columns is not None:
        return 0
    fitting = _BUNDLE_BYTES * catalog.num_samples // max(int(catalog.raw_bytes.sum()), 1)
    if catalog.budget.limit is not None:
        # Workers that drift far apart need different shards, and evict each other's.
        fitting = min(fitting, own.shuffle.window * own.shuffle.lanes // (64 * own.workers * own.batching.world.size))
    return max(min(fitting, _BUNDLE_SAMPLES) // batch_size, 1) * batch_size


def pack(located: Located) -> tuple[Bundle, list[memoryview]]:
    block = located.block
    offsets = np.concatenate([[0], np.cumsum(block.ends - block.starts)])
    return Bundle(located.ids, located.shards, offsets), block.cut(block.starts, block.ends, views=True)


def in_step_order(
    arrivals: Iterator[tuple[int, Bundle, Any] | None],
    decode: Callable[[Located], Iterator[Any]],
    workers: int,
    steps: int,
) -> Iterator[Any]:
    """Take each worker's batches in turn. A bundle is decoded as it arrives, before its memory is used again."""
    queues: list[deque[Any]] = [deque() for _ in range(workers)]
    for step in range(steps):
        while not queues[step % workers]:
            if arrival := next(arrivals):
                worker, bundle, data = arrival
                queues[worker].extend(decode(Located(bundle.ids, bundle.shards, Block.within(data, bundle.offsets))))
        yield queues[step % workers].popleft()
