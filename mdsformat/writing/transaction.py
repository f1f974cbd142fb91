"""One change to a dataset: claim its folder, write shards, then publish the index in one step."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from mdsformat.errors import ConfigError, CorruptDataError, ExistsError, StorageError
from mdsformat.format import hashes
from mdsformat.format.index import INDEX_NAME, Index, ShardInfo, index_bytes, shared_extras
from mdsformat.storage.files import TEMPORARY_PREFIX
from mdsformat.storage.store import Store
from mdsformat.writing.destination import Destination
from mdsformat.writing.journal import FolderLock, Journal, check_owner, read_journal
from mdsformat.writing.names import JOURNAL, parse_shard_name, part_of, shard_name, token

MODES = ("create", "overwrite", "append", "resume")


def _listed(entries: Iterable[ShardInfo]) -> set[str]:
    return {os.path.normpath(file.basename) for entry in entries for file in entry.files}


class Transaction:
    def __init__(self, destination: Destination, mode: str, job: str, in_parts: bool = False) -> None:
        if mode not in MODES:
            raise ConfigError(f"mode must be one of {', '.join(MODES)}; got {mode!r}")
        self.destination, self._store, self._in_parts = destination, destination.store, in_parts
        self._lock = FolderLock(self._store)
        try:
            self._begin(mode, job)
        except BaseException:
            self._lock.release()
            raise

    def _begin(self, mode: str, job: str) -> None:
        where, self.names = self._store.where(), set(self._store.list(deep=False))
        data = self._store.read_if_present(INDEX_NAME) if INDEX_NAME in self.names else None
        if data is not None and mode == "create":
            raise ExistsError(f"{where} already holds a dataset; pass mode='overwrite' or 'append', or write elsewhere")
        self._base = _digest(data)
        self.old = _parse_old(data, self._store, lenient=mode == "overwrite")
        self._check_copy(mode)
        earlier = self._unfinished_write()
        if self._in_parts or (earlier and earlier.run):
            self.names |= set(filter(part_of, self._store.list()))
        self.resumed = earlier is not None and mode == "resume"
        if earlier and self.resumed and earlier.job != job:
            raise ConfigError(f"{where}: the unfinished write had other columns; use the same, or overwrite")
        self.journal = earlier if earlier and self.resumed else self._new_journal(mode, job, earlier)
        self.journal.owner = token() + token()
        self._store.write(JOURNAL, [msgspec.json.encode(self.journal)], exclusive=JOURNAL not in self.names)
        for name in self.names:
            if name.startswith(TEMPORARY_PREFIX):
                self._store.delete(name)

    def _unfinished_write(self) -> Journal | None:
        earlier = read_journal(self._store) if JOURNAL in self.names else None
        if earlier is None or self._base in (None, earlier.base):
            return earlier
        # That write published its index, and stopped while it was clearing up.
        self._remove(earlier.obsolete, self.old)
        self._store.delete(JOURNAL)
        self.names = set(self._store.list(deep=False))
        return None

    def _new_journal(self, mode: str, job: str, earlier: Journal | None) -> Journal:
        """Clear away an unfinished write, and choose names that no file of the dataset has."""
        unfinished = set(filter(earlier.wrote, self.names)) if earlier else set()
        stray = unfinished or (self._base is None and any(map(_is_ours, self.names)))
        if unfinished and mode == "append" and len(self.old):
            raise ExistsError(
                f"{self._store.where()} holds a dataset and a write that stopped; pass mode='resume' to finish that "
                f"write, or delete {JOURNAL} there to give it up"
            )
        if stray and (mode in ("create", "append") or (mode == "resume" and self._in_parts)):
            raise ExistsError(
                f"{self._store.where()} holds shards that no index lists; pass mode='resume' to go on from them or "
                "mode='overwrite' to start again, or run rebuild_index if the index was lost"
            )
        self._remove(unfinished, self.old)
        self.names -= unfinished
        keys = [key for name in self.names | _listed([*self.old, *self._old_copy]) if (key := parse_shard_name(name))]
        version, last = max(keys, default=(1, -1))
        if mode == "overwrite":
            version, last = min(set(range(1, version + 2)) - {key[0] for key in keys}), -1
        elif self._base is None:
            last = -1
        return Journal("", job, self._base, mode != "overwrite", version, last + 1, token() * self._in_parts)

    def _check_copy(self, mode: str) -> None:
        """Refuse a local copy that holds some other dataset."""
        copy = self.destination.copy
        data = copy.read_if_present(INDEX_NAME) if copy else None
        self._old_copy = _parse_old(data, copy, lenient=True) if copy else Index([])
        if copy and data is not None and mode != "overwrite" and not self._old_copy.same_shards(self.old):
            raise ExistsError(
                f"{copy.where()} already holds a dataset; pass mode='overwrite', or keep the copy elsewhere"
            )

    @property
    def kept(self) -> Index:
        """The shards of the earlier dataset that the new one starts with."""
        return self.old if self.journal.appends else Index([])

    def shard_name(self, number: int) -> str:
        return shard_name(self.journal.first + number, self.journal.version)

    def check_owner(self) -> None:
        check_owner(self._store, self.journal.owner)

    def save_journal(self) -> None:
        self.check_owner()
        self._store.write(JOURNAL, [msgspec.json.encode(self.journal)])

    def publish(self, new: Sequence[ShardInfo], extras: Mapping[str, Any] | None = None, job: str = "") -> None:
        """Swap in the index. Only then delete the shards that it replaces. `job` records what wrote it last."""
        entries = [*self.kept, *new]
        self.check_owner()
        if _digest(self._store.read_if_present(INDEX_NAME)) != self._base:
            raise ExistsError(f"{self._store.where()}: another writer published a dataset here meanwhile")
        if obsolete := ([] if self.journal.appends else self._replaced()) + self._own_parts():
            self.journal.obsolete = obsolete
            self.save_journal()
        extras = shared_extras([own for own, shards in ((self.kept.extras, self.kept), (extras or {}, new)) if shards])
        self.destination.write(INDEX_NAME, [index_bytes(entries, extras | ({"job": job} if job else {}))])
        self._remove(self.journal.obsolete, entries)
        self.close(discard=True)

    def _own_parts(self) -> list[str]:
        """The files of every attempt at every partition."""
        return list(filter(self.journal.wrote, self._store.list())) if self._in_parts else []

    def discard_parts(self) -> None:
        self.check_owner()
        self._remove(self._own_parts(), self.old)

    def _remove(self, names: Iterable[str], spare: Iterable[ShardInfo]) -> None:
        in_use = _listed(spare)
        for name in names:
            if name not in in_use and not name.startswith("/") and ".." not in name.split("/"):
                self.destination.delete(name)

    def _replaced(self) -> list[str]:
        """The old dataset's shards, and those of its parts' indexes that list nothing else."""
        files = _listed(self.old) | _listed(self._old_copy) | set(filter(_is_ours, self.names))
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


def _is_ours(name: str) -> bool:
    return bool(parse_shard_name(name) or part_of(name))


def _digest(index: bytes | None) -> str | None:
    return None if index is None else hashes.digest("xxh3_64", [index])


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
