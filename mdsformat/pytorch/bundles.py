"""Batches that leave a worker undecoded, alone or several at a time.

Plain values cost about as much to unpickle as to decode, so decoding them in a worker would save the training process
little, and would triple the work. The worker still downloads, checks and gathers the samples.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from torch._utils import ExceptionWrapper

from mdsformat.format.block import Block
from mdsformat.pytorch import transport
from mdsformat.pytorch.collation import by_column
from mdsformat.pytorch.passes import Assignment
from mdsformat.reading.reader import Located, Reader, reader_named

# Each trip through torch's queues costs as much as decoding a hundred samples.
_BUNDLE_SAMPLES = 2048
_BUNDLE_BYTES = 1 << 22


def travels_undecoded(reader: Reader) -> bool:
    return reader.is_light and reader.catalog.selection.columns is None


def samples_per_bundle(reader: Reader, own: Assignment) -> int:
    """Return a whole number of batches, or 0 if the workers should decode."""
    catalog, batch_size = reader.catalog, own.batching.size
    if not travels_undecoded(reader):
        return 0
    fitting = _BUNDLE_BYTES * catalog.num_samples // max(int(catalog.raw_bytes.sum()), 1)
    if catalog.budget.limit is not None:
        # Workers that drift far apart need different shards, and evict each other's.
        fitting = min(fitting, own.shuffle.window * own.shuffle.lanes // (64 * own.workers * own.batching.world.size))
    return max(min(fitting, _BUNDLE_SAMPLES) // batch_size, 1) * batch_size


def send(reader: Reader, batch_size: int | None, located: Located) -> transport.Call:
    """Return a stand-in for a list of batches or, with no `batch_size`, for one batch of all the samples."""
    block = located.block
    table = np.concatenate([located.ids, located.shards, [0], np.cumsum(block.ends - block.starts)]).tobytes()
    unpack = partial(_unpack, reader.name, batch_size, table)
    return transport.send_bytes(block.cut(block.starts, block.ends, views=True), unpack)


def _unpack(name: str, batch_size: int | None, table: bytes, data: Any) -> Any:
    numbers = np.frombuffer(table, np.int64)
    count = len(numbers) // 3
    located = Located(numbers[:count], numbers[count : 2 * count], Block.within(data, numbers[2 * count :]))
    try:
        batches = list(by_column(reader_named(name), batch_size or count, located))
    except Exception:
        # Torch's loader raises this in its turn. An error while unpickling would leave it waiting for the batch.
        return ExceptionWrapper(where="while decoding a batch from a worker")  # type: ignore[no-untyped-call]
    return batches if batch_size else batches[0]


def in_step_order(arrivals: Iterator[list[Any] | None], workers: int, steps: int) -> Iterator[Any]:
    """Take each worker's batches in turn, given their bundles in turn, with None for a worker that has finished."""
    queues: list[deque[Any]] = [deque() for _ in range(workers)]
    turn = 0
    for step in range(steps):
        while not queues[step % workers]:
            if bundle := next(arrivals):
                queues[turn].extend(bundle)
            turn = (turn + 1) % workers
        yield queues[step % workers].popleft()
