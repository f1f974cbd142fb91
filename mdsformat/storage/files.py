"""What the operating system has to guarantee: maps, locks, and files that appear whole or not at all."""

import fcntl
import mmap
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mdsformat.encodings.base import Buffer


def map_file(descriptor: int, size: int) -> Any:
    """Map a file for reading, until the result and every view of it are gone. Slices of the result are bytes.

    It holds no descriptor, since a shuffle needs more maps than a process may have descriptors. On Linux it keeps the
    file's `flock` all the same.
    """
    return mmap.mmap(descriptor, size, prot=mmap.PROT_READ, trackfd=False)


def read_pieces(descriptor: int) -> Iterator[Buffer]:
    """Yield a file through one small buffer, so that checking it does not count as memory in use."""
    buffer, at = memoryview(bytearray(1 << 18)), 0
    while size := os.preadv(descriptor, [buffer], at):
        yield buffer[:size]
        at += size


def lock_file(path: Path, wait: bool) -> int | None:
    """Open `path` with an exclusive lock, or return None if it is taken. Its holder may delete it."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
        except FileNotFoundError:
            pass
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return None
            raise
        os.close(descriptor)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold the lock on `path`, and say whether it was got. It dies with the process, however that ends."""
    descriptor = lock_file(path, wait)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            # Closing is not enough: a child forked meanwhile shares the lock.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network and FUSE file systems cannot do this, and do not need to.
        with suppress(OSError):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


TEMPORARY_PREFIX = ".mdsformat-tmp-"


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """Give a file to write. It takes the place of `path` only if the block succeeds, and once it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(TEMPORARY_PREFIX + secrets.token_hex(8))
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
