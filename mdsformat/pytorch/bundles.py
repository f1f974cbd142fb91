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

from mdsformat.encodings.block import Block
from mdsformat.format.decoder import SampleDecoder
from mdsformat.pytorch import transport
from mdsformat.pytorch.collation import by_column, cut_columns
from mdsformat.pytorch.passes import Assignment
from mdsformat.reading.reader import Located, Reader, name_sample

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
    ids, shards, block = located
    if (decoder := reader.decoder_of(located)) is None:
        batches = list(by_column(reader, batch_size or len(ids), located))
        return transport.send(batches if batch_size else batches[0])
    rows, ends = ids - reader.catalog.first_sample[shards], np.cumsum(block.ends - block.starts)
    files = {number: reader.files[number] for number in set(shards.tolist())}
    unpack = partial(_unpack, decoder, batch_size, np.stack([ids, shards, rows, ends]).tobytes(), files)
    block.touch_ends()
    return transport.send_bytes(block.cut(views=True), unpack)


def _unpack(decoder: SampleDecoder, batch_size: int | None, table: bytes, files: dict[int, str], data: Any) -> Any:
    ids, shards, rows, ends = np.frombuffer(table, np.int64).reshape(4, -1)
    block = Block.within(data, np.concatenate([[0], ends]))
    try:
        columns = decoder.decode_named(block, lambda at: name_sample(files[shards[at]], rows[at], ids[at]), True)
        batches = list(cut_columns(columns, len(ids), batch_size or len(ids)))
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
