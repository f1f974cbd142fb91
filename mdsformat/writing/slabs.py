"""The memory in which samples wait for their shard to end."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdsformat.encodings.base import Buffer

# NumPy gets huge pages for this much, and they are used again: page faults were half of a write.
_SLAB = 1 << 23


class Slabs:
    def __init__(self) -> None:
        self._spare: list[NDArray[np.uint8]] = []
        self._slab: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._used = self._seen = 0
        self._last: Any = None

    def append(self, pieces: list[Buffer], piece: bytes) -> None:
        """Add the bytes of `piece` to `pieces`, as part of the last one if possible."""
        self._seen += len(piece)
        # A small dataset is not worth a slab, nor a large sample the copy.
        if self._seen < _SLAB // 4 or len(piece) > _SLAB // 4:
            pieces.append(piece)
            return
        start, end = self._used, self._used + len(piece)
        if end > len(self._slab):
            memory = self._spare.pop() if self._spare else np.empty(_SLAB, np.uint8)
            self._slab, start, end = memory.view(), 0, len(piece)
            # Not before every view of it is gone: an upload that timed out may still be reading one.
            weakref.finalize(self._slab, self._spare.append, memory)
        # This copy releases the interpreter's lock, which the threads that store shards would else wait 5 ms for.
        self._slab[start:end], self._used = np.frombuffer(piece, np.uint8), end
        if start and pieces and pieces[-1] is self._last:
            start -= len(pieces.pop())
        self._last = self._slab.data[start:end]
        pieces.append(self._last)
