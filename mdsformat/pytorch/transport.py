"""Getting batches out of workers through memory that is used again and again, not through a pipe."""

import os
import pickle
import weakref
from multiprocessing import reduction
from typing import Any

import torch

from mdsformat.pytorch.clock import anonymous_file
from mdsformat.pytorch.collation import as_array
from mdsformat.storage.files import map_file

# Slots lie this far apart in a sparse file, which takes memory only where it has been written.
_SLOT = 1 << 36


class _Pickler(reduction.ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        array = as_array(value)
        return NotImplemented if array is None else (torch.from_numpy, (array,))


class Mailbox:
    """One worker's outgoing batches. A slot is written again only after more batches than can be in flight."""

    def __init__(self, slots: int, descriptor: Any = None) -> None:
        self._slots, self._sent, self._at = slots, 0, 0
        self._descriptor: int = anonymous_file() if descriptor is None else descriptor.detach()
        self._maps: dict[int, memoryview] = {}
        weakref.finalize(self, os.close, self._descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mailbox, (self._slots, reduction.DupFd(self._descriptor))

    def put(self, batch: Any) -> tuple[int, int]:
        slot, self._sent = self._sent % self._slots, self._sent + 1
        self._at = slot * _SLOT
        _Pickler(self, 5).dump(batch)
        return slot, self._at - slot * _SLOT

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        while len(view):
            written = os.pwrite(self._descriptor, view, self._at)
            self._at, view = self._at + written, view[written:]

    def take(self, slot: int, size: int) -> Any:
        """Return a copy of the batch, which owes nothing to the slot."""
        if len(self._maps.get(slot, b"")) < size:
            self._maps[slot] = memoryview(map_file(self._descriptor, min(2 * size, _SLOT), slot * _SLOT)).cast("B")
        return pickle.loads(self._maps[slot][:size])
