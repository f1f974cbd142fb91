"""Getting batches out of workers through memory that is used again and again, not through a pipe."""

import os
import pickle
import weakref
from collections.abc import Sequence
from multiprocessing import reduction
from typing import Any

import torch

from mdsformat.pytorch.clock import anonymous_file
from mdsformat.pytorch.collation import as_array
from mdsformat.storage.files import map_file

# Slots lie this far apart in a sparse file, which takes memory only where it has been written.
_SLOT = 1 << 36
_LARGE_PIECE = 1 << 14


class _Pickler(reduction.ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        array = as_array(value)
        return NotImplemented if array is None else (torch.from_numpy, (array,))


class Mailbox:
    """One worker's outgoing batches. A slot is written again only after more batches than can be in flight."""

    def __init__(self, slots: int, descriptor: Any = None) -> None:
        self._slots, self._sent, self._at = slots, 0, 0
        self._descriptor: int = anonymous_file() if descriptor is None else descriptor.detach()
        self._maps: dict[int, Any] = {}
        weakref.finalize(self, os.close, self._descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mailbox, (self._slots, reduction.DupFd(self._descriptor))

    def put(self, message: Any, payload: Sequence[memoryview] = ()) -> tuple[int, int, int]:
        """Store `payload` as it is, then `message` as a pickle. Return the slot, and where in it each of them ends."""
        slot, self._sent = self._sent % self._slots, self._sent + 1
        self._at, size = slot * _SLOT, sum(map(len, payload))
        # The system's cost for each piece is more than that of joining small ones.
        for piece in payload if size > _LARGE_PIECE * len(payload) else [b"".join(payload)]:
            self.write(piece)
        _Pickler(self, 5).dump(message)
        return slot, size, self._at - slot * _SLOT

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        while len(view):
            written = os.pwrite(self._descriptor, view, self._at)
            self._at, view = self._at + written, view[written:]

    def take(self, slot: int, start: int, end: int) -> tuple[Any, Any]:
        """Return the message, which owes nothing to the slot, and the slot's memory, which begins with the payload."""
        if len(self._maps.get(slot, b"")) < end:
            self._maps[slot] = map_file(self._descriptor, min(2 * end, _SLOT), slot * _SLOT)
        return pickle.loads(memoryview(self._maps[slot])[start:end]), self._maps[slot]
