"""Where a run of samples lies in memory, which may be in many shards."""

import ctypes
import sys
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.int64]

_PAGE = 4096
_ALL_MEMORY: Any = ctypes.c_char * (sys.maxsize // 2)


def address_of(view: memoryview) -> int:
    return int(np.frombuffer(view, np.uint8).ctypes.data)


class Block(NamedTuple):
    """Each field has an entry for each sample. Whoever makes a block sees to it that samples lie inside their views."""

    data: Sequence[Any]
    """The memory that holds the sample. Slicing it copies out bytes."""
    views: Sequence[memoryview]
    """The same memory, to be sliced without a copy. Holding it keeps the memory mapped."""
    addresses: Offsets
    """Where that memory begins."""
    starts: Offsets
    ends: Offsets

    @classmethod
    def within(cls, data: Any, offsets: Offsets) -> "Block":
        """The samples between consecutive `offsets`, which ascend from zero or more."""
        view, count = memoryview(data).cast("B").toreadonly(), len(offsets) - 1
        if offsets[-1] > len(view):
            raise ValueError("its samples end past its memory")
        return cls([data] * count, [view] * count, np.full(count, address_of(view)), offsets[:-1], offsets[1:])

    def part(self, start: int, stop: int) -> "Block":
        own = slice(start, stop)
        return Block(self.data[own], self.views[own], self.addresses[own], self.starts[own], self.ends[own])

    def take(self, rows: list[int]) -> "Block":
        data, views = [self.data[row] for row in rows], [self.views[row] for row in rows]
        return Block(data, views, self.addresses[rows], self.starts[rows], self.ends[rows])

    def cut(self, starts: Offsets, ends: Offsets, views: bool = False) -> list[Any]:
        return [s[a:b] for s, a, b in zip(self.views if views else self.data, starts.tolist(), ends.tolist())]

    def gather(self, skip: Offsets | int, width: int) -> NDArray[Any]:
        """Copy `width` bytes out of each sample, from `skip` bytes in, which must not be negative.

        One lookup by address serves every shard, and lets the processor wait for many cache misses at once. In a
        Python loop they come one after another, and took a third of the time of a shuffled read.
        """
        starts = self.starts + skip
        if np.count_nonzero(starts + width > self.ends):
            raise ValueError("it is shorter than its fields")
        return _read(self.addresses + starts, width)

    def warm(self) -> None:
        """Have another core take the page faults, and wait for the disk, ahead of whoever decodes the block."""
        pages = np.maximum(self.ends - self.starts + _PAGE - 1, 0) // _PAGE
        firsts = self.addresses + self.starts - (np.cumsum(pages) - pages) * _PAGE
        addresses = np.repeat(firsts, pages) + np.arange(pages.sum()) * _PAGE
        threading.Thread(target=lambda views: _read(addresses, 1), args=[self.views], name="mdsformat-warm").start()


def _read(addresses: Offsets, width: int) -> NDArray[Any]:
    # This array must get no name: printing it, as a debugger would, reads memory that is not mapped.
    found: NDArray[Any] = np.ndarray((1 << 62) // (width + 1), f"V{width}", _ALL_MEMORY.from_address(1), 0, (1,))[
        addresses - 1
    ]
    return found
