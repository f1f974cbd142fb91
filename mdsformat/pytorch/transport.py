"""Getting batches out of workers through a mailbox, and not through a pipe.

The pipe carries a note of where the batch is. Unpickling the note takes the batch out, so this works under any loader
that pickles what its workers return.
"""

import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from mdsformat.encodings.base import Buffer
from mdsformat.encodings.block import WORTH_A_VIEW
from mdsformat.pytorch.mailbox import Outbox, collect
from mdsformat.pytorch.pinning import for_loader

# The pipe is as fast up to here.
_SMALL_MESSAGE = 1 << 14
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
    """A batch on its way out of a worker. It arrives as a dict."""


class _Pickler(ForkingPickler):
    largest_tensor: float

    def reducer_override(self, value: Any) -> Any:
        if type(value) is WorkerBatch:
            return for_loader, (list(value.items()),)
        if type(value) is np.ndarray and not value.flags.writeable:
            return value.copy().__reduce_ex__(5)
        if type(value) is not torch.Tensor or not value.is_cpu:
            return NotImplemented
        try:
            array = value.numpy()
        except TypeError, RuntimeError:
            return NotImplemented
        return (torch.from_numpy, (array,)) if array.nbytes <= self.largest_tensor else NotImplemented


def send(message: Any, largest_tensor: float = np.inf) -> Call:
    """Return a stand-in for `message`, for a worker to return."""
    pieces: list[Any] = []
    pickler = _Pickler(SimpleNamespace(write=lambda data: pieces.append(pickle.PickleBuffer(data).raw())), 5)
    pickler.largest_tensor = largest_tensor
    pickler.dump(message)
    return send_bytes(pieces, pickle.loads)


def send_bytes(pieces: Sequence[Buffer], unpack: Callable[[Any], Any]) -> Call:
    """Return a stand-in for `unpack(b"".join(pieces))`. `unpack` may be given more bytes."""
    size = sum(map(len, pieces))
    if size < WORTH_A_VIEW * len(pieces):
        pieces = [b"".join(pieces)]
    if size > _SMALL_MESSAGE:
        # Where the system has no memory, descriptor or /proc for a mailbox, the pipe still works.
        with suppress(OSError):
            outbox = _outbox(os.getpid())
            return Call(collect, (outbox.address, outbox.put(pieces, size), size, unpack))
    return Call(unpack, (b"".join(pieces),))


@cache
def _outbox(pid: int) -> Outbox:
    return Outbox()


ForkingPickler.register(WorkerBatch, lambda batch: send(batch, _LARGE_TENSOR).__reduce__())
