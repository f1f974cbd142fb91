"""How a writer claims a folder.

A journal in the folder says which write is under way, so that it can be resumed, and so that a writer finds out if
another has taken over. On a file system a lock also refuses the second writer at once.
"""

import os
from contextlib import suppress

import msgspec

from mdsformat.errors import ExistsError, StorageError
from mdsformat.format.index import ShardInfo
from mdsformat.storage.files import lock_file, map_file
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.store import Store
from mdsformat.writing.names import JOURNAL, LOCK, parse_shard_name, part_of


class Journal(msgspec.Struct):
    owner: str
    job: str
    """What is being written, so that a resume with other columns is refused."""
    base: str | None
    """The hash of the index when the write began."""
    appends: bool
    version: int
    first: int
    run: str = ""
    """For a write in parts, what their folders' names share."""
    inputs: str = ""
    """For a write in parts, identifies what it reads."""
    stored: list[ShardInfo] = []
    obsolete: list[str] = []

    def wrote(self, name: str) -> bool:
        """Tell whether a file is this write's."""
        if part := part_of(name):
            return part.run == self.run
        key = parse_shard_name(name)
        return key is not None and key[0] == self.version and key[1] >= self.first


def read_journal(store: Store) -> Journal | None:
    try:
        return msgspec.json.decode(store.read_if_present(JOURNAL) or b"", type=Journal)
    except msgspec.MsgspecError:
        return None


def check_owner(store: Store, owner: str) -> None:
    found = read_journal(store)
    if found is None:
        raise ExistsError(
            f"{store.where()}: the write that this belongs to is not there, so it has stopped; either another writer "
            "took over, or this machine does not share the folder"
        )
    if found.owner != owner:
        raise ExistsError(f"{store.where()}: another writer took over this dataset, so this one has stopped")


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
            os.ftruncate(descriptor, 1)  # an empty file cannot be mapped
            self._hold = map_file(descriptor, 1)
        os.close(descriptor)

    def release(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
        self._path = self._hold = None
