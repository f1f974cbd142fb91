"""Bytes to samples, a column at a time."""

import itertools
import pickle
import secrets
import struct
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdsformat.encodings.base import Encoding
from mdsformat.encodings.block import Block
from mdsformat.encodings.containers import is_builtin
from mdsformat.encodings.registry import get_encoding
from mdsformat.encodings.text import Bytes
from mdsformat.errors import ConfigError, CorruptDataError, MissingExtraError, UnsafeDataError
from mdsformat.format import unrolled
from mdsformat.format.block_size import count_containers
from mdsformat.format.groups import Lengths, Run, group
from mdsformat.format.index import ShardConfig
from mdsformat.format.unrolled import UNEVEN, Column

_SHARD_BLOCK_BYTES = 1 << 21
_COUNTED_EVERY = 64


class SampleDecoder:
    """Decodes the chosen columns of samples that share one layout. Damage surfaces as any kind of exception."""

    def __init__(
        self,
        config: ShardConfig,
        wanted: Collection[str] | None,
        allow_unsafe: bool,
        where: str,
        undecoded: Collection[str] = (),
    ) -> None:
        self._recipe = secrets.token_bytes(8), config, wanted, allow_unsafe, where, undecoded
        self._varying = config.column_sizes.count(None)
        self._lengths = struct.Struct(f"<{self._varying}I")
        self._columns: list[Column] = []
        fixed, varying = self._lengths.size, 0
        for name, encoding, size in zip(config.column_names, config.column_encodings, config.column_sizes):
            if wanted is None or name in wanted:
                own = (
                    Bytes()
                    if name in undecoded
                    else _resolve(encoding, size, allow_unsafe, f"{where}: column {name!r}")
                )
                self._columns.append(Column(name, own, fixed, varying, size))
            fixed, varying = fixed + (size or 0), varying + (size is None)
        self._fixed = fixed
        self.names = tuple(column.name for column in self._columns)
        self.encodings = {column.name: column.encoding for column in self._columns}
        self._groups = group(self._columns)
        last = config.column_names[-1]
        self._touches_ends = any(type(own) is not Run and own.columns[-1].name == last for own in self._groups)
        self.containers = count_containers(self.encodings)
        """How many lists and dicts a sample holds. Where that varies, it follows the blocks that are decoded."""
        self._nesting_varies = any(own._containers is None for own in self.encodings.values())
        self._blocks = itertools.count()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self._recipe)

    @cached_property
    def decode_one(self) -> Callable[[Any, Any, int, int, dict[str, Any]], None]:
        """Given `data, view, start, end, sample`, fill the sample from `data[start:end]`."""
        return unrolled.decoder(self._columns, self._fixed, self._varying)

    def explain(self, record: bytes, where: str) -> None:
        """Decode one sample, and if that fails raise an error that says where and in which column."""
        done: dict[str, Any] = {}
        laid_out = False
        try:
            laid_out = self._fixed + sum(self._lengths.unpack_from(record)) == len(record)
            self.decode_one(record, record, 0, len(record), done)
        except MissingExtraError:
            raise
        except Exception as error:
            column = f", column {self.names[len(done)]!r}" if laid_out else ""
            raise CorruptDataError(
                f"{where}{column}: cannot be decoded: {str(error) or type(error).__name__}"
            ) from error

    def decode(self, block: Block, stack: bool = False) -> dict[str, Any]:
        """Return a list for each column or, with `stack`, one array where the values are alike."""
        before = self._lengths_before(block)
        if self._touches_ends:
            block.touch_ends()
        values = dict.fromkeys(self.names)
        for own in self._groups:
            for column, found in zip(own.columns, own.read(block, before, stack)):
                values[column.name] = found
        if self._nesting_varies and not next(self._blocks) % _COUNTED_EVERY:
            self.containers = count_containers(self.encodings, values)
        return values

    def decode_named(self, block: Block, name: Callable[[int], str], stack: bool = False) -> dict[str, Any]:
        """Decode a block. If that fails, go through it one by one to name the sample, given its place in the block."""
        try:
            return self.decode(block, stack)
        except Exception:
            for at, record in enumerate(block.cut()):
                self.explain(record, name(at))
            raise

    def decode_shard(self, raw: bytes, offsets: NDArray[np.int64], where: str) -> Iterator[tuple[int, dict[str, Any]]]:
        """Decode a whole shard in order. Yield the length and the columns of each block."""
        count = len(offsets) - 1
        step = int(np.clip(_SHARD_BLOCK_BYTES * count // len(raw), 1, 4096))
        for start in range(0, count, step):
            block = Block.within(raw, offsets[start : start + step + 1])
            yield len(block.starts), self.decode_named(block, lambda at, first=start: f"{where}, sample {first + at}")  # type: ignore[misc]

    def _lengths_before(self, block: Block) -> Lengths:
        before: Lengths = [0]
        if self._varying:
            lengths = block.gather(0, self._lengths.size).view("<u4")
            # Several times faster than `cumsum`, which goes sample by sample.
            before += itertools.accumulate(lengths.T.astype(np.int64, order="C"))
        if np.count_nonzero(block.ends - block.starts - self._fixed - before[-1]):
            raise ValueError(UNEVEN)
        return before


@lru_cache(maxsize=256)
def _rebuild(recipe: bytes) -> SampleDecoder:
    """A worker sends its decoder with every batch. Its token tells it from one made with other registrations."""
    return SampleDecoder(*pickle.loads(recipe)[1:])


def _resolve(name: str, size: int | None, allow_unsafe: bool, where: str) -> Encoding:
    try:
        encoding = get_encoding(name)
    except ConfigError as error:
        raise type(error)(f"{where}: {error}; or leave the column out with columns=") from None
    if encoding.unsafe and not allow_unsafe:
        raise UnsafeDataError(
            f"{where} is {name}, and reading it can run any code; pass allow_unsafe_types=True if you trust the "
            "data, or leave the column out with columns="
        )
    if encoding.size not in (None, size) and (is_builtin(encoding) or size is not None):
        raise ConfigError(
            f"{where}: {name} values have {encoding.size} bytes and these have {size or 'a varying number'}, so the "
            f"writer redefined the name; do the same with register_encoding({name!r}, ..., replace=True), or leave "
            "the column out with columns="
        )
    return encoding
