"""Building an index out of other indexes, or out of the shards themselves."""

import os
import posixpath
from collections.abc import Mapping
from typing import Any

from mdsformat.errors import ConfigError, CorruptDataError, ExistsError, NotFoundError
from mdsformat.format.index import INDEX_NAME, Index, ShardInfo, index_bytes, shared_extras
from mdsformat.format.shard import describe_shard
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.store import FileStat, Patience, Store
from mdsformat.storage.urls import open_store
from mdsformat.writing.destination import Destination, Out
from mdsformat.writing.names import JOURNAL, natural, parse_shard_name


def merge_index(
    source: Out | list[Out],
    out: Out | None = None,
    keep_local: bool = True,
    download_timeout: float = 60,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write one index for datasets that were written in parts.

    `merge_index(root)` takes every dataset under `root`, at any depth, in natural order. `merge_index(indexes, out)`
    takes the listed ones in the order given; they must lie under `out`. No shard is counted twice.
    """
    if isinstance(source, list) == (out is None):
        raise ConfigError("call merge_index(root), or merge_index([index files], out)")
    root: Any = source if out is None else out
    destination = Destination.of(root, keep_local and not isinstance(root, str | os.PathLike), 2, storage_options)
    store = destination.store
    store.patience = Patience(store.patience.retries, download_timeout)
    files = store.list()
    if isinstance(source, list):
        indexes = {folder: store.read_index(folder)[0] for folder in (_folder_under(store, item) for item in source)}
        entries = [entry.under(folder) for folder, index in indexes.items() for entry in index]
    else:
        indexes, entries = _find_parts(store, files)
    if not indexes:
        raise NotFoundError(f"{store.where()}: there is no {INDEX_NAME} to merge")
    unique: dict[str, ShardInfo] = {}
    for entry in entries:
        _check_present(store, entry, files)
        unique.setdefault(_identity(store, entry.raw_data.basename), entry)
    extras = shared_extras([index.extras for index in indexes.values() if len(index)])
    destination.write(INDEX_NAME, [index_bytes(unique.values(), extras)])


def _folder_under(store: Store, item: Out) -> str:
    if isinstance(item, tuple):
        item = item[1] or item[0]
    where = open_store(item).where().removesuffix(f"/{INDEX_NAME}")
    if not f"{where}/".startswith(f"{store.where()}/"):
        raise ConfigError(f"{where} is not under {store.where()}, and an index lists only files below its own folder")
    return where[len(store.where()) + 1 :]


def _identity(store: Store, name: str) -> str:
    if isinstance(store, FolderStore):
        return os.path.join(os.path.realpath(store.path / posixpath.dirname(name)), posixpath.basename(name))
    return posixpath.normpath(name)


def _check_present(store: Store, entry: ShardInfo, files: Mapping[str, FileStat]) -> None:
    # A listing shows a folder once, however many links lead to it.
    if not any(file.basename in files and files[file.basename].size for file in entry.files):
        try:
            store.stat(entry.raw_data.basename)
        except NotFoundError:
            store.stat(entry.files[0].basename)


def _visible(files: Mapping[str, FileStat]) -> list[str]:
    return [name for name in files if not any(part.startswith(".") for part in name.split("/")[:-1])]


def _find_parts(store: Store, files: Mapping[str, FileStat]) -> tuple[dict[str, Index], list[ShardInfo]]:
    """A folder's own index speaks for its shards. An index above it adds only what no deeper one can know."""
    names = [posixpath.split(name) for name in _visible(files)]
    if unfinished := [folder for folder, leaf in names if leaf == JOURNAL and not _is_indexed(folder, files)]:
        raise CorruptDataError(f"{store.where(unfinished[0])}: its write has not finished; resume or remove it first")
    folders = sorted((folder for folder, leaf in names if leaf == INDEX_NAME), key=len, reverse=True)
    indexes = {folder: store.read_index(folder)[0] for folder in folders}
    occupied = {folder for folder, _ in names}
    by_folder: dict[str, list[ShardInfo]] = {}
    for folder, index in indexes.items():
        spoken_for = set(by_folder) | (set(indexes) - {folder})
        for entry in (entry.under(folder) for entry in index):
            home = posixpath.dirname(posixpath.normpath(entry.raw_data.basename))
            if home not in spoken_for and home in occupied:
                by_folder.setdefault(home, []).append(entry)
    for folder, leaf in names:
        if parse_shard_name(leaf) and folder not in by_folder and folder not in indexes:
            raise CorruptDataError(f"{store.where(folder)}: has shards and no index; run rebuild_index, or remove it")
    return indexes, [entry for folder in sorted(by_folder, key=natural) for entry in by_folder[folder]]


def _is_indexed(folder: str, files: Mapping[str, FileStat]) -> bool:
    return posixpath.join(folder, INDEX_NAME) in files


def rebuild_index(path: Out, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None) -> int:
    """Write the index of the shards under `path` from the shards themselves, and return the number of samples."""
    destination = Destination.of(path, False, 2, storage_options)
    store = destination.store
    names = _visible(store.list())
    if INDEX_NAME in names and not overwrite:
        raise ExistsError(f"{store.where(INDEX_NAME)} exists; pass overwrite=True to replace it")
    if journal := next((name for name in names if posixpath.basename(name) == JOURNAL), None):
        raise CorruptDataError(f"{store.where(journal)}: a write has not finished; resume it, or delete this file")
    folders: dict[str, dict[tuple[int, int], str]] = {}
    for name in sorted(names, key=natural):
        folder, leaf = posixpath.split(name)
        if key := parse_shard_name(leaf):
            folders.setdefault(folder, {})[key] = name
    if not folders:
        raise NotFoundError(f"{store.where()}: there are no shards here")
    entries = []
    for folder, shards in folders.items():
        version = min(shards)[0]
        if sorted(shards) != [(version, number) for number in range(len(shards))]:
            raise CorruptDataError(f"{store.where(folder)}: its shards have a gap in their numbers, or mix two writes")
        entries += [describe_shard(store.read(name), name, store.where(name)) for name in shards.values()]
    destination.write(INDEX_NAME, [index_bytes(entries)])
    return sum(entry.samples for entry in entries)
