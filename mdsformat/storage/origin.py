"""Where one stream's shards come from, and how each becomes uncompressed bytes in memory."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mdsformat.encodings.base import Buffer
from mdsformat.errors import CacheError, ConfigError, CorruptDataError, MDSError, NotFoundError, StorageError
from mdsformat.format import hashes
from mdsformat.format.index import INDEX_NAME, FileInfo, ShardInfo
from mdsformat.format.shard import raw_pieces
from mdsformat.storage import receipts
from mdsformat.storage.budget import OVERHEAD, Budget, Demand
from mdsformat.storage.cache import CacheFolder
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.local import map_checked, pick_hash
from mdsformat.storage.store import Patience, redact
from mdsformat.storage.urls import open_store

_SPOT_CHECK = 1 << 16


@dataclass(frozen=True)
class Address:
    remote: str | None
    local: str | None
    patience: Patience
    validate_hash: str | None
    keep_zip: bool
    options: Mapping[str, Any] = field(repr=False)


def _stamp(version: str) -> int:
    return xxhash.xxh3_64_intdigest(version.encode()) | 1


class Origin:
    def __init__(self, address: Address) -> None:
        self._address = address
        if address.local and "://" in address.local and not address.local.startswith("file://"):
            raise ConfigError(f"local must be a folder; pass {redact(address.local)} as remote")
        local = open_store(address.local) if address.local else None
        remote = open_store(address.remote, address.options, address.patience) if address.remote else None
        same = local and remote and os.path.realpath(local.url) == os.path.realpath(remote.url)
        self.is_remote = remote is not None and not same
        store = remote if self.is_remote else local
        assert store is not None
        self.store = store
        self.index, data, self._index_stat = store.read_index()
        self.index_bytes = len(data) + OVERHEAD if self.is_remote else 0
        self._in_user_cache = not (self.is_remote and local)
        endpoint = getattr(store, "endpoint", None)
        default = receipts.user_cache() / "shards" / hashes.short_key(store.where(), endpoint)
        self.cache = CacheFolder(default if self._in_user_cache or local is None else Path(local.url))
        self._stamps = np.zeros((len(self.index), 2), np.uint64)
        self._claimed = False
        if self.is_remote:
            self._claim(data)
            self._list_stamps()

    @property
    def needs_cache(self) -> bool:
        return self.is_remote or bool(self.index.zip_bytes.any())

    def cached_bytes(self) -> np.ndarray:
        """How much of the cache each shard can take."""
        zipped = self.index.zip_bytes
        if not self.is_remote:
            return np.where(zipped > 0, self.index.raw_bytes + OVERHEAD, 0)
        return self.index.raw_bytes + OVERHEAD + zipped * self._address.keep_zip

    def _claim(self, index_data: bytes | None) -> None:
        try:
            if self._in_user_cache:
                receipts.make_private("shards")
            self.cache.claim(self.store.where(), self.index, index_data)
        except MDSError:
            raise
        except OSError as error:
            fix = "set MDSFORMAT_CACHE to a writable folder" if self._in_user_cache else "choose another local"
            raise CacheError(f"cannot use {self.cache.path} as a cache ({error.strerror}); {fix}") from None
        self._claimed = True

    def _list_stamps(self) -> None:
        """With no hashes, only the storage's own version marks can show that a shard was rewritten."""
        if self.index.all_hashed:
            return
        # HTTP cannot list, and some buckets may not: each shard is then asked about when it is first needed.
        with suppress(StorageError):
            listing = self.store.list()
            for number, info in enumerate(self.index):
                for form, file in enumerate(info.files):
                    if file.basename in listing:
                        self._stamps[number, form] = _stamp(listing[file.basename].version)

    def open(self, number: int, info: ShardInfo, budget: Budget, demand: Demand) -> tuple[Any, str]:
        """Return a shard's uncompressed bytes, and the name to give it in errors."""
        raw = info.raw_data
        if not self.is_remote:
            assert isinstance(self.store, FolderStore)
            try:
                return self._map_in_place(self.store, raw), self.store.where(raw.basename)
            except NotFoundError:
                if info.zip_data is None:
                    raise
            if not self._claimed:
                self._claim(None)
        where = self.store.where(info.files[0].basename)
        if not self._in_user_cache and (data := self._borrow(info)) is not None:
            return data, where
        identity = hashes.short_key(raw.bytes, sorted(raw.hashes.items()) or self._version(number, info))
        return self.cache.open(info, identity, partial(self._fetch, number, info, identity, budget, demand)), where

    def _map_in_place(self, folder: FolderStore, file: FileInfo) -> Any:
        descriptor = folder.descriptor(file.basename)
        try:
            return map_checked(descriptor, file, self._address.validate_hash, folder.where(file.basename))
        finally:
            os.close(descriptor)

    def _borrow(self, info: ShardInfo) -> Any:
        """Use a shard that another program put in `local`, if it is the remote's."""
        raw, path = info.raw_data, self.cache.path / info.raw_data.basename
        with suppress(FileNotFoundError, CorruptDataError):
            modified = path.stat().st_mtime
            if self.cache.holds(raw.basename):
                return None
            data = self._map_in_place(FolderStore(self.cache.path), raw)
            key = self.store.where(raw.basename), str(path), modified, self.cache.opened
            if not raw.hashes and key not in _borrowed:
                with suppress(NotFoundError):
                    if (self.store.stat(info.files[0].basename).modified or 0) > modified:
                        return None
                    span = max(raw.bytes - _SPOT_CHECK, raw.bytes // 2), raw.bytes
                    if info.zip_data is None and self.store.read(raw.basename, span) != data[span[0] :]:
                        return None
                _borrowed.add(key)
            return data
        return None

    def _version(self, number: int, info: ShardInfo) -> tuple[int, ...]:
        """Return the version marks that the shard's files had when this dataset first saw them."""
        if not self._stamps[number].any():
            form, stat = first_present(info, lambda file: self.store.stat(file.basename))
            self._stamps[number, form] = _stamp(stat.version)
            if self.is_remote and self.store.stat(INDEX_NAME) != self._index_stat:
                self._stamps[number, form] = 0
                raise self._rewritten(INDEX_NAME)
        return tuple(self._stamps[number].tolist())

    def _rewritten(self, name: str) -> StorageError:
        return StorageError(f"{self.store.where(name)}: was rewritten after this dataset was opened; open it again")

    def _fetch(
        self, number: int, info: ShardInfo, identity: str, budget: Budget, demand: Demand, receipt: Path
    ) -> None:
        keep_zip = self._address.keep_zip and self.is_remote
        size = info.raw_data.bytes + (info.zip_data.bytes if info.zip_data and keep_zip else 0)
        budget.reserve(receipt, size, demand)

        def accept(file: FileInfo, data: Buffer) -> None:
            where, raw = self.store.where(file.basename), info.raw_data
            if not raw.hashes and self._stamps[number, info.files.index(file)] != _stamp(
                self.store.stat(file.basename).version
            ):
                raise self._rewritten(file.basename)
            if file is not raw:
                file.check([data], pick_hash(file, None, where), where)
            algorithm = pick_hash(raw, self._address.validate_hash, where)
            files: dict[str, Iterable[Buffer]] = {
                raw.basename: raw.checked(raw_pieces(data, file, info, where), algorithm, where)
            }
            if keep_zip and file is not raw:
                files[file.basename] = [data]
            digest = raw.hashes[algorithm].lower() if algorithm == "xxh3_64" else ""
            self.cache.store(receipt, identity, files, size + OVERHEAD, digest)

        if isinstance(folder := self.store, FolderStore) and not self.is_remote:
            first_present(info, lambda file: accept(file, folder.map(file.basename)))
        else:
            first_present(info, lambda file: self.store.read_checked(file.basename, partial(accept, file)))


_borrowed: set[tuple[Any, ...]] = set()


def first_present(info: ShardInfo, action: Any) -> tuple[int, Any]:
    """Act on the compressed file or, where the dataset has only that, on the raw one."""
    try:
        return 0, action(info.files[0])
    except NotFoundError as error:
        if info.zip_data is not None:
            with suppress(NotFoundError):
                return 1, action(info.raw_data)
        raise error
