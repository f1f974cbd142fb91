"""A folder of downloaded shards that any number of processes share."""

import fcntl
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from mdsformat.encodings.base import Buffer
from mdsformat.errors import CacheError, CorruptDataError
from mdsformat.format import hashes
from mdsformat.format.index import INDEX_NAME, Index, ShardInfo
from mdsformat.storage import receipts
from mdsformat.storage.files import locked, map_file, read_pieces
from mdsformat.storage.receipts import PRIVATE, Receipt


class CacheFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.opened = time.time_ns()

    def claim(self, source: str, index: Index, index_data: bytes | None) -> None:
        """Make this the cache of `source`, with its index beside the shards. Refuse another dataset's folder."""
        marker, copy = self.path / PRIVATE / "source", self.path / INDEX_NAME
        self._check_claim(source, index)
        marker.parent.mkdir(parents=True, exist_ok=True)
        with locked(marker.with_suffix(".lock")):
            self._check_claim(source, index)
            if index_data is None:
                marker.write_text(f"{source}\n")
            elif not copy.exists() or not _same_index(copy, index):
                for entry in receipts.receipts_in(self.path) if copy.exists() else ():
                    with locked(Path(entry.path)):
                        receipts.remove_files(Path(entry.path), even_if_mapped=True)
                        os.unlink(entry.path)
                copy.unlink(missing_ok=True)
                marker.write_text(f"{source}\n{hashes.digest('xxh3_64', [index_data])}")
                marker.with_suffix(".part").write_bytes(index_data)
                marker.with_suffix(".part").replace(copy)

    def _check_claim(self, source: str, index: Index) -> None:
        copy = self.path / INDEX_NAME
        with suppress(FileNotFoundError):
            found = hashes.digest("xxh3_64", [copy.read_bytes()])
            if (self.source, self._marker[-1]) != (source, found) and not _same_index(copy, index):
                raise CacheError(
                    f"{self.path} holds a different dataset from {source}, and is left as it is; "
                    "point local at another folder, or leave local out"
                )

    @property
    def _marker(self) -> list[str]:
        try:
            return (self.path / PRIVATE / "source").read_text().split("\n")
        except FileNotFoundError:
            return [""]

    @property
    def source(self) -> str:
        return self._marker[0]

    def open(self, info: ShardInfo, identity: str, fetch: Callable[[Path], Any]) -> Any:
        """Map the cached shard. If it is missing, stale or damaged, one process calls `fetch` with its receipt."""
        path = receipts.receipt_path(self.path, info.raw_data.basename)
        if (data := self._map(path, identity, may_check=False)) is not None:
            return data
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path):
            if (data := self._map(path, identity, may_check=True)) is not None:
                return data
            receipts.remove_files(path, even_if_mapped=True)
            try:
                fetch(path)
                data = self._map(path, identity, may_check=True)
            finally:
                if data is None:
                    receipts.remove_files(path, even_if_mapped=True)
                    path.unlink(missing_ok=True)
        if data is None:
            raise CacheError(f"{self.path / info.raw_data.basename}: was changed or removed as soon as it was stored")
        return data

    def holds(self, basename: str) -> bool:
        """Tell whether the file under this name is one that was downloaded here."""
        receipt = receipts.read_receipt(receipts.receipt_path(self.path, basename))
        return receipt is not None and receipt.files.get(basename) == (self.path / basename).stat().st_ino

    def _map(self, path: Path, identity: str, may_check: bool) -> Any:
        receipt = receipts.read_receipt(path)
        if receipt is None or not receipt.files or receipt.identity != identity:
            return None
        name, inode = next(iter(receipt.files.items()))
        with suppress(FileNotFoundError), open(self.path / name, "rb") as file:
            # The map keeps this lock, and eviction passes over a locked file.
            fcntl.flock(file, fcntl.LOCK_SH)
            stat = os.fstat(file.fileno())
            if stat.st_ino != inode or not stat.st_nlink:
                return None
            # Downloads are not synced to disk, so the first reader of each run checks what earlier runs left.
            if stat.st_mtime_ns != receipt.modified or receipt.checked < self.opened:
                if not may_check or hashes.digest("xxh3_64", read_pieces(file.fileno())) != receipt.digest:
                    return None
                receipt.modified, receipt.checked = stat.st_mtime_ns, max(time.time_ns(), self.opened)
                receipts.write_receipt(path, receipt)
            with suppress(OSError):
                os.utime(path)
            return map_file(file.fileno(), stat.st_size)
        return None

    def store(self, path: Path, identity: str, files: dict[str, Iterable[Buffer]], reserved: int, digest: str) -> None:
        """Write a shard's files, the uncompressed one first. None is visible unless all pass their checks.

        `digest` is that one's xxh3_64 if its check holds it to that, and otherwise empty.
        """
        receipt, state, moves = Receipt(reserved, identity=identity), xxhash.xxh3_64(), dict[Path, Path]()
        for (name, pieces), partial in zip(files.items(), receipts.partial_paths(path)):
            try:
                with open(partial, "wb") as file:
                    for piece in pieces:
                        file.write(piece)
                        if not moves and not digest:
                            state.update(piece)
                # A file that someone else put under the shard's name stays; ours goes beside the receipt.
                if os.path.lexists(self.path / name):
                    name = f"{PRIVATE}/{partial.name.removesuffix('-part')}"
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise CacheError(f"cannot cache {name} in {self.path}: {error.strerror}") from None
            receipt.files[name], moves[partial] = partial.stat().st_ino, self.path / name
        receipt.modified = next(iter(moves)).stat().st_mtime_ns
        receipt.digest, receipt.checked = digest or state.hexdigest(), max(time.time_ns(), self.opened)
        receipts.write_receipt(path, receipt)
        for partial, final in moves.items():
            partial.replace(final)


def _same_index(path: Path, index: Index) -> bool:
    try:
        return Index.parse(path.read_bytes(), str(path)).same_shards(index)
    except CorruptDataError:
        return False
