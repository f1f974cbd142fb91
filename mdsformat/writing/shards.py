"""Encoded samples in, stored shards out. Hashing, compression and storing overlap with the caller's work."""

import threading
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from itertools import takewhile

import msgspec
import numpy as np
from numpy.typing import NDArray

from mdsformat.encodings.base import Buffer
from mdsformat.errors import ConfigError, EncodeError
from mdsformat.format import compression, hashes, shard
from mdsformat.format.allocator import keep_freed_memory
from mdsformat.format.encoder import SampleEncoder
from mdsformat.format.index import MAX_SHARD_BYTES, FileInfo, ShardConfig, ShardInfo
from mdsformat.format.quantities import parse_bytes
from mdsformat.writing.backlog import Backlog
from mdsformat.writing.slabs import Slabs

# Samples are gathered into pieces up to this size, so that small ones do not each cost an object for long.
_PIECE, _PIECE_SAMPLES = 1 << 18, 1024


@dataclass(frozen=True)
class ShardOptions:
    compression: str | None
    hashes: tuple[str, ...]
    size_limit: int | None
    in_flight: int

    @classmethod
    def of(
        cls, codec: str | None, names: Sequence[str] | None, size_limit: int | str | None, max_workers: int | None
    ) -> ShardOptions:
        if codec:
            # Finds a bad name or a missing library now, not after the first shard's worth of work. It also keeps the
            # import off the threads that compress, where a fork could catch it halfway.
            compression.compress(codec, [b""])
        if max_workers is not None and max_workers < 1:
            raise ConfigError(f"max_workers must be at least 1, got {max_workers}")
        limit = parse_bytes("size_limit", size_limit) if size_limit else None
        if limit is not None and limit > MAX_SHARD_BYTES:
            raise ConfigError(f"size_limit={size_limit!r} is too large: a shard must stay below 4 GiB")
        return cls(
            codec or None,
            hashes.check_names([hashes.DEFAULT_HASH] if names is None else names),
            limit,
            max_workers or 2,
        )

    def config(self, encoder: SampleEncoder) -> ShardConfig:
        return self.config_like(
            ShardConfig(column_names=encoder.names, column_encodings=encoder.stored, column_sizes=encoder.sizes)
        )

    def config_like(self, other: ShardConfig) -> ShardConfig:
        """Return the config of a shard that has the columns of `other`, and these options."""
        return msgspec.structs.replace(
            other, compression=self.compression, hashes=self.hashes, size_limit=self.size_limit
        )


class ShardSink:
    """Cuts a run of encoded samples into shards. It holds no thread while it has no finished shard."""

    def __init__(
        self,
        config: ShardConfig,
        options: ShardOptions,
        name: Callable[[int], str],
        store: Callable[[str, Sequence[Buffer]], None],
        on_stored: Callable[[ShardInfo], None],
    ) -> None:
        self._config, self._config_bytes, self._options = config, config.to_bytes(), options
        self._name, self._store, self._on_stored = name, store, on_stored
        # Offsets are uint32, so a shard ends here even without a size limit.
        self._capacity = (options.size_limit or MAX_SHARD_BYTES) - shard.header_size(0, self._config_bytes)
        self._pending: deque[Future[ShardInfo]] = deque()
        self._started = 0
        self.backlog = Backlog()
        self._slabs = Slabs()
        self._reset()
        keep_freed_memory()

    def _reset(self) -> None:
        self._pieces: list[Buffer] = []
        self._lengths = array("I")
        self._used = 0

    def check_fits(self, length: int, number: int) -> None:
        if length + shard.header_size(1, self._config_bytes) > MAX_SHARD_BYTES:
            raise EncodeError(f"sample {number}: its {length} bytes cannot fit a shard, which stays below 4 GiB")

    def add(self, record: bytes) -> None:
        if self.backlog.put(record):
            self.settle()

    def settle(self) -> None:
        """Move the backlog into shards."""
        records = self.backlog.take()
        # A large sample is kept out of the join, which would copy it.
        large = [records.pop()] if records and len(records[-1]) > _PIECE // 4 else []
        for run in filter(None, (records, large)):
            data, lengths = b"".join(run), array("I", list(map(len, run)))
            if len(data) + 4 * len(run) > self._room():
                self._spread(memoryview(data), np.cumsum([0, *lengths]))
            else:
                self._slabs.append(self._pieces, data)
                self._lengths += lengths
                self._used += len(data)
        mean = self._used // max(len(self._lengths), 1) + 4
        self.backlog.slack = min(self._room(), _PIECE, _PIECE_SAMPLES * mean)

    def _room(self) -> int:
        return self._capacity - self._used - 4 * len(self._lengths)

    def add_many(self, runs: Iterable[tuple[memoryview, NDArray[np.int64]]]) -> None:
        """Add the samples between each run's offsets, and no others among them. Their memory must not change."""
        self.settle()
        count = 0
        for data, offsets in runs:
            self._spread(data, offsets)
            count += len(offsets) - 1
        self.backlog.passed += count
        self.backlog.slack = 0

    def _spread(self, data: memoryview, offsets: NDArray[np.int64]) -> None:
        costs, at = offsets + 4 * np.arange(len(offsets)), 0
        while at < len(offsets) - 1:
            stop = int(np.searchsorted(costs, costs[at] + self._room(), "right")) - 1
            if stop <= at and self._lengths:
                self._end_shard()
                continue
            stop = max(stop, at + 1)
            self._pieces.append(data[offsets[at] : offsets[stop]])
            self._lengths.frombytes(np.diff(offsets[at : stop + 1]).astype(np.uint32).tobytes())
            self._used, at = self._used + int(offsets[stop] - offsets[at]), stop

    def _end_shard(self, here: bool = False, threaded: bool = False) -> None:
        if not self._lengths:
            return
        self._collect(keep=self._options.in_flight - 1)
        future: Future[ShardInfo] = Future()
        work = future, self._name(self._started), self._pieces, self._lengths, threaded
        self._started += 1
        self._reset()
        if here:
            self._finish_shard(*work)
        else:
            threading.Thread(target=self._finish_shard, args=work, name="mdsformat-write").start()
        self._pending.append(future)

    def _finish_shard(
        self, future: Future[ShardInfo], name: str, pieces: list[Buffer], lengths: array[int], threaded: bool
    ) -> None:
        try:
            config = self._config
            pieces.insert(0, shard.pack_header(np.cumsum(lengths, dtype=np.uint32), self._config_bytes))
            raw, zipped = FileInfo.of(name, pieces, config.hashes), None
            if config.compression:
                name = f"{name}.{compression.extension(config.compression)}"
                pieces[:] = compression.compress(config.compression, pieces, threaded)
                zipped = FileInfo.of(name, pieces, config.hashes)
            self._store(name, pieces)
            future.set_result(ShardInfo.of(config, len(lengths), raw, zipped))
        except Exception as error:
            future.set_exception(error)

    def _collect(self, keep: int) -> None:
        while len(self._pending) > keep or (self._pending and self._pending[0].done()):
            self._on_stored(self._pending[0].result())
            self._pending.popleft()

    def close(self, threaded: bool = False) -> None:
        """Store the last shard, and wait for all of them. With `threaded`, other cores help to compress it."""
        self.settle()
        self._end_shard(here=True, threaded=threaded)
        self._slabs = Slabs()
        self._collect(keep=0)

    def abandon(self) -> int:
        """Drop the unfinished shard and wait for those on their way. Return their samples, up to the first failure."""
        self.backlog.take()
        self._reset()
        pending, self._pending = self._pending, deque()
        wait(pending)
        return sum(own.result().samples for own in takewhile(lambda own: not own.exception(), pending))
