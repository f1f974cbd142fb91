"""One change to a dataset: claim its folder, write shards, then publish the index in one step.

A journal in the folder says which write is under way, so that it can be resumed, and so that a writer finds out if
another has taken over. On a file system a lock also refuses the second writer at once.
"""

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from mdsformat.errors import ConfigError, CorruptDataError, ExistsError, StorageError
from mdsformat.format import hashes
from mdsformat.format.index import INDEX_NAME, Index, ShardInfo, index_bytes
from mdsformat.storage.files import TEMPORARY_PREFIX, lock_file, map_file
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.store import Store
from mdsformat.writing.destination import Destination
from mdsformat.writing.names import JOURNAL, LOCK, parse_shard_name, shard_name

MODES = ("create", "overwrite", "append", "resume")


class Journal(msgspec.Struct):
    owner: str
    job: str
    """What is being written, so that a resume with other columns is refused."""
    base: str | None
    """The hash of the index when the write began."""
    appends: bool
    version: int
    first: int
    stored: list[ShardInfo] = []
    obsolete: list[str] = []


class FolderLock:
    """Keeps a second writer out of a folder, without holding a descriptor."""

    def __init__(self, store: Store) -> None:
        self._path = store.path / LOCK if isinstance(store, FolderStore) else None
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = lock_file(self._path, wait=False)
        except OSError as error:
            raise StorageError(f"{store.where()}: cannot write here ({error.strerror})") from None
        if descriptor is None:
            raise ExistsError(
                f"{store.where()}: another writer is using this folder; give each its own, then merge_index"
            )
        # Where a file system cannot map, the journal still keeps two writers from both succeeding.
        with suppress(OSError):
            self._hold = map_file(descriptor, 1)
        os.close(descriptor)

    def release(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
        self._path = self._hold = None


def _listed(entries: Iterable[ShardInfo]) -> set[str]:
    return {os.path.normpath(file.basename) for entry in entries for file in entry.files}


class Transaction:
    def __init__(self, destination: Destination, mode: str, job: str) -> None:
        if mode not in MODES:
            raise ConfigError(f"mode must be one of {', '.join(MODES)}; got {mode!r}")
        self.destination, self._store = destination, destination.store
        self._lock = FolderLock(self._store)
        try:
            self._begin(mode, job)
        except BaseException:
            self._lock.release()
            raise

    def _begin(self, mode: str, job: str) -> None:
        where, names = self._store.where(), set(self._store.list(deep=False))
        data = self._store.read_if_present(INDEX_NAME) if INDEX_NAME in names else None
        if data is not None and mode == "create":
            raise ExistsError(f"{where} already holds a dataset; pass mode='overwrite' or 'append', or write elsewhere")
        self._base = base = None if data is None else hashes.digest("xxh3_64", [data])
        self.old = _parse_old(data, self._store, lenient=mode == "overwrite")
        copied = self._check_copy(mode)
        earlier = self._read_journal() if JOURNAL in names else None
        if earlier and base is not None and earlier.base != base:
            # That write published its index, and stopped while it was clearing up.
            self._remove(earlier.obsolete, self.old)
            self._store.delete(JOURNAL)
            earlier, names = None, set(self._store.list(deep=False))
        shards = {name: key for name in names if (key := parse_shard_name(name))}
        self.resumed = earlier is not None and mode == "resume"
        if earlier and self.resumed:
            if earlier.job != job:
                raise ConfigError(f"{where}: the unfinished write had other columns; use the same, or overwrite")
            self.journal = earlier
        else:
            unfinished = [
                name
                for name, key in shards.items()
                if earlier and key[0] == earlier.version and key[1] >= earlier.first
            ]
            stray = unfinished or (list(shards) if data is None else [])
            if stray and mode in ("create", "append"):
                raise ExistsError(
                    f"{where} holds shards that no index lists; pass mode='resume' to go on from them or "
                    "mode='overwrite' to start again, or run rebuild_index if the index was lost"
                )
            self._remove(unfinished, self.old)
            keys = [key for name, key in shards.items() if name not in unfinished]
            keys += [key for name in _listed(self.old) | copied if (key := parse_shard_name(name))]
            version, first = max(keys, default=(1, -1))
            if mode == "overwrite":
                version, first = min(set(range(1, version + 2)) - {key[0] for key in keys}), -1
            elif data is None:
                first = -1
            self.journal = Journal("", job, base, mode != "overwrite", version, first + 1)
        self.journal.owner = secrets.token_hex(8)
        self._store.write(
            JOURNAL, [msgspec.json.encode(self.journal)], exclusive=earlier is None and JOURNAL not in names
        )
        self.names = names
        for name in names:
            if name.startswith(TEMPORARY_PREFIX):
                self._store.delete(name)

    def _check_copy(self, mode: str) -> set[str]:
        """Return the files of the dataset that the local copy holds, if it may be replaced."""
        copy = self.destination.copy
        data = copy.read_if_present(INDEX_NAME) if copy else None
        self._old_copy = _parse_old(data, copy, lenient=True) if copy else Index([])
        if copy and data is not None and mode != "overwrite" and not self._old_copy.same_shards(self.old):
            raise ExistsError(
                f"{copy.where()} already holds a dataset; pass mode='overwrite', or keep the copy elsewhere"
            )
        return _listed(self._old_copy)

    def _read_journal(self) -> Journal | None:
        try:
            return msgspec.json.decode(self._store.read_if_present(JOURNAL) or b"", type=Journal)
        except msgspec.MsgspecError:
            return None

    @property
    def kept(self) -> Index:
        """The shards of the earlier dataset that the new one starts with."""
        return self.old if self.journal.appends else Index([])

    def shard_name(self, number: int) -> str:
        return shard_name(self.journal.first + number, self.journal.version)

    def check_owner(self) -> None:
        found = self._read_journal()
        if found is None or found.owner != self.journal.owner:
            raise ExistsError(f"{self._store.where()}: another writer took over this dataset, so this one has stopped")

    def save_journal(self) -> None:
        self.check_owner()
        self._store.write(JOURNAL, [msgspec.json.encode(self.journal)])

    def publish(self, new: Sequence[ShardInfo], extras: Mapping[str, Any] | None = None) -> None:
        """Swap in the index. Only then delete the shards that it replaces."""
        entries = [*self.kept, *new]
        self.check_owner()
        data = self._store.read_if_present(INDEX_NAME)
        if (None if data is None else hashes.digest("xxh3_64", [data])) != self._base:
            raise ExistsError(f"{self._store.where()}: another writer published a dataset here meanwhile")
        if not self.journal.appends and (obsolete := self._replaced()):
            self.journal.obsolete = obsolete
            self.save_journal()
        if len(self.kept) and extras != self.kept.extras:
            # What the index says about all of its shards no longer holds once different ones are added.
            extras = None if new else self.kept.extras
        self.destination.write(INDEX_NAME, [index_bytes(entries, extras)])
        self._remove(self.journal.obsolete, entries)
        self.close(discard=True)

    def _remove(self, names: Iterable[str], spare: Iterable[ShardInfo]) -> None:
        in_use = _listed(spare)
        for name in names:
            if name not in in_use and not name.startswith("/") and ".." not in name.split("/"):
                self.destination.delete(name)

    def _replaced(self) -> list[str]:
        """The old dataset's shards, and those of its parts' indexes that list nothing else."""
        files = _listed(self.old) | _listed(self._old_copy) | {name for name in self.names if parse_shard_name(name)}
        indexes = []
        for folder in {folder for name in files for folder in _parents(name)}:
            with suppress(StorageError, CorruptDataError):
                if _listed(entry.under(folder) for entry in self._store.read_index(folder)[0]) <= files:
                    indexes.append(f"{folder}/{INDEX_NAME}")
        return indexes + sorted(files)

    def close(self, discard: bool) -> None:
        """Let go of the folder. With `discard` there is nothing to resume, so the journal goes too."""
        try:
            if discard:
                self.check_owner()
                self._store.delete(JOURNAL)
        finally:
            self._lock.release()


def _parents(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]


def _parse_old(data: bytes | None, store: Store, lenient: bool) -> Index:
    try:
        return Index([]) if data is None else Index.parse(data, store.where(INDEX_NAME))
    except CorruptDataError:
        if lenient:
            return Index([])
        raise
