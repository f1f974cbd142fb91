"""Where a run of samples or values lies in memory, which may be in many shards."""

import ctypes
import sys
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.int64]

_PAGE = 4096
# NumPy wants an array's length times its item size to fit 63 bits, and memory may reach over 48.
_WIDEST = 1 << 14
# Arrow makes a value in a third of the time of a Python loop, and costs as much as fifty of those to set up.
_WORTH_ARROW = 64
# Up to this size, copying bytes costs less than keeping track of them.
WORTH_A_VIEW = 480


class _Window(ctypes.Array[ctypes.c_char]):
    """All memory from one address up."""

    _type_, _length_ = ctypes.c_char, sys.maxsize // 2
    owners: object


# A debugger would show these, and so read memory that is not mapped.
_Window.raw = _Window.value = None  # type: ignore[assignment]


def address_of(view: memoryview) -> int:
    return int(np.frombuffer(view, np.uint8).ctypes.data)


class Block(NamedTuple):
    """Only the bytes from each start to its end may be read: between two shards, nothing may be mapped."""

    data: Any
    """Slicing it copies out bytes."""
    view: memoryview
    """The same memory, to be sliced without a copy. Holding a slice keeps the memory mapped."""
    starts: Offsets
    ends: Offsets

    @classmethod
    def within(cls, data: Any, offsets: Offsets) -> Block:
        """What lies between consecutive `offsets`, which ascend from zero or more."""
        view = memoryview(data).cast("B").toreadonly()
        if offsets[-1] > len(view):
            raise ValueError("its samples end past its memory")
        return cls(data, view, offsets[:-1], offsets[1:])

    @classmethod
    def across(cls, buffers: Sequence[tuple[Any, int]], which: Offsets) -> Block:
        """Entry i is all of `buffers[which[i]]`. Each buffer comes with its address."""
        addresses, sizes = np.array([(address, len(data)) for data, address in buffers]).T
        lowest, data = int(addresses.min()), buffers[0][0]
        if len(buffers) > 1:
            data = _Window.from_address(lowest)
            data.owners = buffers
        view = memoryview(data).cast("B")[: (addresses + sizes).max() - lowest].toreadonly()
        return cls(data, view, (addresses - lowest)[which], (addresses + sizes - lowest)[which])

    @classmethod
    def interleaved(cls, blocks: Sequence[Block]) -> Block:
        """The first entry of each block, then the second, and so on. All lie in the same memory."""
        if len(blocks) == 1:
            return blocks[0]
        data, view, starts, ends = zip(*blocks)
        return cls(data[0], view[0], np.array(starts).ravel("F"), np.array(ends).ravel("F"))

    def narrowed(self, starts: NDArray[np.uint32], ends: NDArray[np.uint32]) -> Block:
        """Keep a part of each entry, counted from its start and cut at its end."""
        stops = np.minimum(self.starts + ends, self.ends)
        # An entry that starts after its end is empty, and so fails as one sample when it is decoded.
        return Block(self.data, self.view, np.minimum(self.starts + starts, stops), stops)

    def take(self, rows: slice | list[int]) -> Block:
        return Block(self.data, self.view, self.starts[rows], self.ends[rows])

    def after(self, skip: Offsets | int) -> Block:
        """Leave out the beginning of each entry. `skip` must not be negative."""
        return Block(self.data, self.view, self._starts(skip, 0), self.ends)

    def cut(self, views: bool = False) -> list[Any]:
        """Return the entries as bytes or, with `views`, in whichever of bytes and memoryviews is cheaper."""
        if len(self.starts) >= _WORTH_ARROW and not (views and (self.ends - self.starts).max() > WORTH_A_VIEW):
            return self._through_arrow("large_binary")
        source = self.view if views else self.data
        return [source[a:b] for a, b in zip(self.starts.tolist(), self.ends.tolist())]

    def strings(self) -> list[str]:
        """Decode each entry as UTF-8."""
        if len(self.starts) >= _WORTH_ARROW:
            return self._through_arrow("large_string")
        return list(map(bytes.decode, self.cut()))

    def _through_arrow(self, kind: str) -> list[Any]:
        """Have Arrow make the values where they lie. It sees the way from one entry to the next as a null."""
        import pyarrow as pa  # slow to import

        count = 2 * len(self.starts)
        offsets = np.zeros(count + 1, np.int64)
        offsets[1::2], offsets[2::2] = self._starts(0, 0), self.ends
        buffers = list(map(pa.py_buffer, (b"\xaa" * (count // 8 + 1), offsets, self.view)))
        found: list[Any] = pa.Array.from_buffers(getattr(pa, kind)(), count, buffers).to_pylist()
        return found[1::2]

    def gather(self, skip: Offsets | int, width: int) -> NDArray[np.uint8]:
        """Copy a row of `width` bytes out of each entry, from `skip` bytes in, which must not be negative.

        One lookup serves every shard, and lets the processor wait for many cache misses at once. In a Python loop
        they come one after another, and took a third of the time of a shuffled read.
        """
        if width > _WIDEST:
            return np.hstack([self.gather(skip + at, min(_WIDEST, width - at)) for at in range(0, width, _WIDEST)])
        return self._read(self._starts(skip, width), width).view(np.uint8).reshape(-1, width)

    def touch_ends(self) -> None:
        """Wait for all of the last bytes at once, which often lie in another page than the first."""
        self._read(self.ends[self.ends > self.starts] - 1, 1)

    def warm(self) -> None:
        """Have another core take the page faults, and wait for the disk, ahead of whoever decodes the block."""
        pages = np.maximum(self.ends - self.starts + _PAGE - 1, 0) // _PAGE
        places = np.repeat(self.starts - (np.cumsum(pages) - pages) * _PAGE, pages) + np.arange(pages.sum()) * _PAGE
        threading.Thread(target=self._read, args=(places, 1), name="mdsformat-warm").start()

    def _starts(self, skip: Offsets | int, width: int) -> Offsets:
        starts = self.starts + skip
        if np.count_nonzero(starts + width > self.ends):
            raise ValueError("it is shorter than its fields")
        return starts

    def _read(self, places: Offsets, width: int) -> NDArray[Any]:
        found: NDArray[Any] = np.ndarray(len(self.view) - width + 1, f"V{width}", self.view, 0, (1,))[places]
        return found
