"""Getting batches out of workers through memory that is used again and again, not through a pipe.

A worker writes a batch into a slot of a file that has no name, and sends a note of where it is. Unpickling the note
takes the batch out and frees the slot, so this works under any loader that pickles what its workers return.
"""

import multiprocessing
import os
import pickle
import secrets
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from multiprocessing.reduction import DupFd, ForkingPickler
from types import SimpleNamespace
from typing import Any

import torch

from mdsformat.encodings.base import Buffer
from mdsformat.pytorch.clock import anonymous_file
from mdsformat.storage.files import map_file

# Slots lie this far apart in a sparse file, which takes memory only where it has been written.
_SLOT = 1 << 36
_FREE, _TAKEN = b"\0", b"\1"
# The pipe is as fast up to here.
_SMALL_MESSAGE = 1 << 14
# The system's cost for each piece is more than that of joining small ones.
_LARGE_PIECE = 1 << 14
# Torch sends a tensor in shared memory of its own, which the receiver need not copy but which is slow to set up.
_LARGE_TENSOR = 1 << 23


@dataclass
class Call:
    """Is pickled as what the function returns in the process that unpickles it."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class WorkerBatch(dict[str, Any]):
    """A batch on its way out of a worker of torch's own loader. It arrives as a dict."""


class _Pickler(ForkingPickler):
    largest_tensor = _SLOT

    def reducer_override(self, value: Any) -> Any:
        if type(value) is WorkerBatch:
            return dict, (list(value.items()),)
        if type(value) is not torch.Tensor or not value.is_cpu:
            return NotImplemented
        try:
            array = value.numpy()
        except (TypeError, RuntimeError):
            return NotImplemented
        return (torch.from_numpy, (array,)) if array.nbytes <= self.largest_tensor else NotImplemented


def send(message: Any, largest_tensor: int = _SLOT) -> Call:
    """Return a stand-in for `message`, for a worker to return."""
    pieces: list[Any] = []
    pickler = _Pickler(SimpleNamespace(write=lambda data: pieces.append(pickle.PickleBuffer(data).raw())), 5)
    pickler.largest_tensor = largest_tensor
    pickler.dump(message)
    return send_bytes(pieces, pickle.loads)


def send_bytes(pieces: Sequence[Buffer], unpack: Callable[[Any], Any]) -> Call:
    """Return a stand-in for `unpack(b"".join(pieces))`. `unpack` may be given more bytes, and must not keep them."""
    global _outbox
    size = sum(map(len, pieces))
    if size <= _SMALL_MESSAGE:
        return Call(unpack, (b"".join(pieces),))
    if size <= _LARGE_PIECE * len(pieces):
        pieces = [b"".join(pieces)]
    first = _outbox is None
    _outbox = _outbox or _Mailbox(anonymous_file(), secrets.token_hex(8))
    slot = _outbox.put(pieces)
    address = (DupFd(_outbox.descriptor), os.getpid()) if first else None
    return Call(_collect, (_outbox.name, address, slot, size, unpack))


def _collect(name: str, address: Any, slot: int, size: int, unpack: Callable[[Any], Any]) -> Any:
    if address is not None:
        _inboxes[name] = _Mailbox(address[0].detach(), name)
        # A loader holds its workers' process objects for as long as it may read what they sent.
        for process in multiprocessing.active_children():
            if process.pid == address[1]:
                weakref.finalize(process, _inboxes.pop, name, None)
    return _inboxes[name].take(slot, size, unpack)


class _Mailbox:
    """One worker's batches. The file begins with a byte for each slot, which says whether it is in use."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.descriptor, self.name = descriptor, name
        self._maps: dict[int, Any] = {}
        weakref.finalize(self, os.close, descriptor)

    def put(self, pieces: Sequence[Buffer]) -> int:
        slot = next(slot for slot in count(1) if os.pread(self.descriptor, 1, slot) != _TAKEN)
        os.pwrite(self.descriptor, _TAKEN, slot)
        at = slot * _SLOT
        for piece in pieces:
            view = memoryview(piece)
            while len(view):
                written = os.pwrite(self.descriptor, view, at)
                at, view = at + written, view[written:]
        return slot

    def take(self, slot: int, size: int, unpack: Callable[[Any], Any]) -> Any:
        if len(self._maps.get(slot, b"")) < size:
            self._maps[slot] = map_file(self.descriptor, min(2 * size, _SLOT), slot * _SLOT)
        try:
            return unpack(self._maps[slot])
        finally:
            os.pwrite(self.descriptor, _FREE, slot)


_outbox: _Mailbox | None = None
_inboxes: dict[str, _Mailbox] = {}


def _after_fork() -> None:
    global _outbox
    _outbox = None
    _inboxes.clear()


os.register_at_fork(after_in_child=_after_fork)
ForkingPickler.register(WorkerBatch, lambda batch: send(batch, _LARGE_TENSOR).__reduce__())
