"""Memory that a worker writes and its parent reads, and that is used again and again."""

import ctypes
import mmap
import multiprocessing
import os
import secrets
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

from mdsformat.encodings.base import Buffer
from mdsformat.pytorch.clock import anonymous_file

# The file has no name, and is reached through /proc. It begins with a token, then has a byte for each slot that says
# whether that is in use. Slots lie far apart, since the file takes memory only where it is written.
_FLAGS = 16
_NO, _YES = b"\0", b"\1"
_SLOT = 1 << 36


class Address(NamedTuple):
    token: bytes
    pid: int
    descriptor: int


def _map(descriptor: int, slot: int, size: int) -> mmap.mmap:
    """Map a slot, with room for later messages to be larger."""
    return mmap.mmap(descriptor, min(2 * size, _SLOT), offset=slot * _SLOT, trackfd=False)


class Outbox:
    """Making one raises `OSError` where the parent could not open it."""

    def __init__(self) -> None:
        # This takes the same permission as the parent needs here.
        os.readlink(f"/proc/{os.getppid()}/exe")
        self._file = anonymous_file()
        weakref.finalize(self, os.close, self._file)
        self.address = Address(secrets.token_bytes(_FLAGS), os.getpid(), self._file)
        os.pwrite(self._file, self.address.token, 0)
        _Inbox(self.address)
        self._maps: dict[int, mmap.mmap] = {}

    def put(self, pieces: Sequence[Buffer], size: int) -> int:
        """Return the slot that the pieces went to."""
        slot = next(slot for slot in count(1) if os.pread(self._file, 1, _FLAGS + slot) != _YES)
        if len(self._maps.get(slot, b"")) < size:
            os.ftruncate(self._file, (max([slot, *self._maps]) + 1) * _SLOT)
            self._maps[slot] = _map(self._file, slot, size)
        self._maps[slot].seek(0)
        deque(map(self._maps[slot].write, pieces), 0)
        os.pwrite(self._file, _YES, _FLAGS + slot)
        return slot


class _Inbox:
    def __init__(self, address: Address) -> None:
        self._file = os.open(f"/proc/{address.pid}/fd/{address.descriptor}", os.O_RDWR)
        self._maps: dict[int, mmap.mmap] = {}
        weakref.finalize(self, os.close, self._file)
        if os.pread(self._file, _FLAGS, 0) != address.token:
            raise FileNotFoundError(f"worker {address.pid} has ended, and its batches are gone")

    def lend(self, slot: int, size: int) -> Any:
        """Return a slot's memory. The worker uses it again once the result and every view of it are gone."""
        if len(self._maps.get(slot, b"")) < size:
            self._maps[slot] = _map(self._file, slot, size)
        memory = (ctypes.c_char * len(self._maps[slot])).from_buffer(self._maps[slot])
        weakref.finalize(memory, self._free, slot, os.getpid()).atexit = False
        return memory

    def _free(self, slot: int, borrower: int) -> None:
        # A forked process drops its copy of a loan that may still be in use here.
        if borrower == os.getpid():
            os.pwrite(self._file, _NO, _FLAGS + slot)


_inboxes: dict[Address, _Inbox] = {}
os.register_at_fork(after_in_child=_inboxes.clear)


def when_forgotten(worker: int, action: Callable[..., Any], *arguments: Any) -> bool:
    """Call `action` once nothing more will be read from the worker with this pid. Return False if there is none."""
    # A loader holds its workers' process objects for as long as it may read what they sent.
    process = next((child for child in multiprocessing.active_children() if child.pid == worker), None)
    if process is not None:
        weakref.finalize(process, action, *arguments)
    return process is not None


def collect(address: Address, slot: int, size: int, unpack: Callable[[Any], Any]) -> Any:
    """Return what `unpack` makes of a slot's memory."""
    if (inbox := _inboxes.get(address)) is None:
        inbox = _Inbox(address)
        if when_forgotten(address.pid, _inboxes.pop, address, None):
            _inboxes[address] = inbox
    return unpack(inbox.lend(slot, size))
