"""The epoch counter that a rank shares with its loader workers, through memory that has no name."""

import fcntl
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import context, reduction, sharedctypes
from typing import Any

import msgspec
from torch.utils.data import get_worker_info

from mdsformat.order.epoch import Shuffle

_SIZE = 4096
_REMEMBERED_PASSES = 4


class Start(msgspec.Struct, frozen=True):
    """Where a pass begins."""

    epoch: int = 0
    offset: int = 0
    resumes: str | None = None
    """Names the loaded state whose per-worker positions this pass continues."""


class _Pass(msgspec.Struct):
    token: tuple[int, int]
    start: Start
    joined: list[int]


class Reading(msgspec.Struct):
    next: Start = Start()
    current: Start | None = None
    """The last pass begun since `next` was set from outside."""
    finished: bool = False
    shuffle: Shuffle | None = None
    passes: list[_Pass] = []

    def begin(self, start: Start) -> Start:
        self.current, self.next, self.finished = start, Start(start.epoch + 1), False
        return start

    def move_to(self, start: Start) -> None:
        self.next, self.current, self.finished = start, None, False

    def join(self, token: tuple[int, int], worker: int) -> Start:
        """The first of a loader's workers to arrive begins the pass; the others find it by their shared token."""
        found = next((known for known in reversed(self.passes) if known.token == token), None)
        if found is None or worker in found.joined:
            found = _Pass(token, self.begin(self.next), [])
            self.passes = [*self.passes[1 - _REMEMBERED_PASSES :], found]
        found.joined.append(worker)
        return found.start


def anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("mdsformat")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Clock:
    """Each rank owns one. A rank that was forked or spawned with the dataset takes a copy of its parent's."""

    def __init__(self, data: bytes = msgspec.json.encode(Reading())) -> None:
        self._allocate(data)

    def _allocate(self, data: bytes) -> None:
        global _lock_file
        _lock_file = anonymous_file() if _lock_file is None else _lock_file
        self._memory: Any = sharedctypes.RawArray("c", _SIZE)
        self._memory.value, self._owner, self._lock_file = data, os.getpid(), _lock_file
        _clocks.add(self)

    def _own(self) -> None:
        if self._owner != os.getpid() and get_worker_info() is None:
            self._allocate(self._memory.value)

    @contextmanager
    def edit(self) -> Iterator[Reading]:
        self._own()
        with _thread_lock:
            # The kernel releases this lock if its holder is killed.
            fcntl.lockf(self._lock_file, fcntl.LOCK_EX)
            try:
                reading = msgspec.json.decode(self._memory.value, type=Reading)
                yield reading
                while len(data := msgspec.json.encode(reading)) >= _SIZE:
                    del reading.passes[0]
                self._memory.value = data
            finally:
                fcntl.lockf(self._lock_file, fcntl.LOCK_UN)

    def read(self) -> Reading:
        with self.edit() as reading:
            return reading

    def __reduce__(self) -> tuple[Any, ...]:
        if context.get_spawning_popen() is None:
            return Clock, (self._memory.value,)
        self._own()
        return _inherit, (self._memory, self._owner, reduction.DupFd(self._lock_file))


def _inherit(memory: Any, owner: int, lock_file: Any) -> Clock:
    clock = Clock.__new__(Clock)
    clock._memory, clock._owner, clock._lock_file = memory, owner, lock_file.detach()
    _clocks.add(clock)
    return clock


_clocks: weakref.WeakSet[Clock] = weakref.WeakSet()
_lock_file: int | None = None
_thread_lock = threading.Lock()


def _before_fork() -> None:
    for clock in list(_clocks):
        clock._own()


def _after_fork() -> None:
    global _thread_lock
    _thread_lock = threading.Lock()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
