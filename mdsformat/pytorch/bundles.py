"""Batches that leave a worker undecoded, several at a time.

Plain values cost about as much to unpickle as to decode, so decoding them in a worker would save the training process
little, and would triple the work. The worker still downloads, checks and gathers the samples.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from mdsformat.encodings.block import Block
from mdsformat.format.block_size import block_size
from mdsformat.format.decoder import SampleDecoder
from mdsformat.pytorch import transport
from mdsformat.pytorch.collation import by_column, decode_batches
from mdsformat.pytorch.passes import Assignment
from mdsformat.reading.reader import Located, Reader, name_sample

# Each trip through torch's queues costs as much as decoding some hundreds of samples.
_BUNDLE_SAMPLES = 8192
# For one bundle from each worker together, since every worker holds a few in memory.
_ROUND_BYTES = 1 << 25
# Samples and bytes under torch's loader, which asks for only two batches ahead and would wait for a larger bundle.
_IN_INSTALMENTS = 2048, 1 << 21


def samples_per_bundle(reader: Reader, own: Assignment, in_instalments: bool = False) -> int:
    """Return a whole number of batches, or 0 if the workers should decode."""
    catalog, batch_size = reader.catalog, own.batching.size
    if not reader.is_light or catalog.selection.columns is not None:
        return 0
    samples, size = _IN_INSTALMENTS if in_instalments else (_BUNDLE_SAMPLES, _ROUND_BYTES // max(own.workers, 2))
    fitting = size * catalog.num_samples // max(int(catalog.raw_bytes.sum()), 1)
    if catalog.budget.limit is not None:
        # Workers that drift far apart need different shards, and evict each other's.
        fitting = min(fitting, own.shuffle.window * own.shuffle.lanes // (64 * own.workers * own.batching.world.size))
    return max(min(fitting, samples) // batch_size, 1) * batch_size


def send(reader: Reader, batch_size: int, located: Located) -> transport.Call:
    """Return a stand-in for an iterable of batches."""
    ids, shards, block = located
    if (decoder := reader.decoder_of(located)) is None:
        return transport.send(list(by_column(reader, batch_size, located)))
    files = {number: reader.files[number] for number in set(shards.tolist())}
    # This goes before the samples. In the pipe it would have the receiver wait for the worker to send the rest.
    table = np.array([ids, shards, ids - reader.catalog.first_sample[shards], (block.ends - block.starts).cumsum()])
    block.touch_ends()
    pieces = [table.tobytes(), *block.cut(views=True)]
    return transport.send_bytes(pieces, partial(_unpack, decoder, batch_size, len(ids), files))


def _unpack(decoder: SampleDecoder, size: int, count: int, files: dict[int, str], data: Any) -> Iterator[Any]:
    table = np.frombuffer(data, np.int64, 4 * count).reshape(4, -1).copy()
    fitting = block_size(decoder.encodings.values(), decoder.containers, int(table[-1, -1]) // count)
    step = max(fitting // size, 1) * size
    offsets = np.concatenate([[0], table[-1]]) + table.nbytes
    # Each block leaves the queue as it is decoded, so that the worker's memory is free right after the last.
    blocks = deque(Block.within(data, offsets[at : at + step + 1]) for at in range(0, count, step))

    def decode(first: int) -> Iterator[dict[str, Any]]:
        def name(at: int) -> str:
            sample_id, shard, row, _ = table[:, first + at].tolist()
            return name_sample(files[shard], row, sample_id)

        return decode_batches(decoder, blocks.popleft(), size, name)

    return chain.from_iterable(map(decode, range(0, count, step)))


def in_step_order(arrivals: Iterator[Iterable[Any] | None], workers: int, steps: int) -> Iterator[Any]:
    """Take each worker's batches in turn, given their bundles in turn, with None for a worker that has finished."""
    queues: list[deque[Iterator[Any]]] = [deque() for _ in range(workers)]
    turns = cycle(queues)
    for queue in islice(cycle(queues), steps):
        batch = None
        while batch is None:
            if not queue:
                bundle = next(arrivals)
                next(turns).append(iter(bundle or ()))
            elif (batch := next(queue[0], None)) is None:
                queue.popleft()
        yield batch
