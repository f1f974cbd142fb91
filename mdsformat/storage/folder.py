"""A folder on a mounted file system."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

from mdsformat.encodings.base import Buffer
from mdsformat.storage.files import map_file, replacing, sync_folder
from mdsformat.storage.store import FileStat, Patience, Store


def _file_stat(stat: os.stat_result) -> FileStat:
    return FileStat(stat.st_size, f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}", stat.st_mtime)


class FolderStore(Store):
    def __init__(self, path: str | os.PathLike[str], patience: Patience | None = None) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        super().__init__(str(self.path), {}, patience or Patience(0))

    def descriptor(self, name: str) -> int:
        """Open a regular file. A pipe or device under a shard's name must not make a reader wait for ever."""

        def attempt() -> int:
            descriptor = os.open(os.path.join(self.url, name), os.O_RDONLY | os.O_NONBLOCK)
            if not S_ISREG(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise FileNotFoundError("not a regular file")
            return descriptor

        return self._retry(name, attempt)

    def open(self, name: str, size: int | None) -> BinaryIO:
        return open(self.descriptor(name), "rb")

    def map(self, name: str) -> Buffer:
        with self.open(name, None) as file:
            size = os.fstat(file.fileno()).st_size
            return memoryview(map_file(file.fileno(), size)).cast("B").toreadonly() if size else b""

    def _read(self, name: str, span: tuple[int, int] | None) -> Buffer:
        with self.open(name, None) as file:
            return os.pread(file.fileno(), span[1] - span[0], span[0]) if span else file.read()

    def _write(self, name: str, pieces: Sequence[Buffer], exclusive: bool) -> None:
        path = self.path / name
        # Writers to a folder hold its lock, so nothing comes between this check and the rename.
        if exclusive and path.exists():
            raise FileExistsError("File exists")
        with replacing(path) as file:
            file.writelines(pieces)
            # Shards are written exclusively. Their names must be on disk before anything that lists them is.
            if not exclusive:
                sync_folder(path.parent)
        if not exclusive:
            sync_folder(path.parent)

    def _stat(self, name: str) -> FileStat:
        return _file_stat((self.path / name).stat())

    def _list(self, deep: bool) -> dict[str, FileStat]:
        found: dict[str, FileStat] = {}
        self._walk(self.url, "", set(), found, deep)
        return found

    def _walk(self, folder: str, prefix: str, seen: set[str], found: dict[str, FileStat], deep: bool) -> None:
        """Follow links, but enter each folder once, and by its own name where it has one here."""
        if (real := os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name)):
            with suppress(FileNotFoundError):
                if entry.is_symlink() and not os.path.exists(entry.path):
                    # A broken link is listed, so that whoever needs the file finds out.
                    found[prefix + entry.name] = FileStat(None, "", None)
                elif not entry.is_dir():
                    found[prefix + entry.name] = _file_stat(entry.stat())
                elif deep and entry.name != "lost+found":
                    self._walk(entry.path, f"{prefix}{entry.name}/", seen, found, deep)

    def _delete(self, name: str) -> None:
        path = self.path / name
        # What lies behind a link to a folder elsewhere belongs to some other dataset.
        if not path.parent.resolve().is_relative_to(self.path.resolve()):
            return
        path.unlink()
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (self.path / parent).rmdir()
