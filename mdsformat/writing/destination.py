"""Where a writer's files go: a store, and perhaps a local copy."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mdsformat.encodings.base import Buffer
from mdsformat.errors import ConfigError
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.store import Patience, Store
from mdsformat.storage.urls import Location, open_store

logger = logging.getLogger("mdsformat")

Out = Location | tuple[Location, Location | None]


@dataclass(frozen=True)
class Destination:
    store: Store
    copy: Store | None = None

    @classmethod
    def of(cls, out: Out, keep_local: bool, retry: int, options: Mapping[str, Any] | None) -> Destination:
        if isinstance(out, str | os.PathLike):
            local, remote = None, out
        elif isinstance(out, tuple | list) and len(out) == 2:
            local, remote = (out[0], out[1]) if out[1] else (None, out[0])
        else:
            raise ConfigError("out must be a folder, a URL, or a pair (local folder, URL)")
        store = open_store(remote, options, Patience(retry))
        if keep_local and not local and not isinstance(store, FolderStore):
            logger.warning("keep_local keeps nothing without a folder to keep it in; pass out=(folder, URL)")
        copy = open_store(local) if local and keep_local else None
        return cls(store, copy if copy and os.path.realpath(copy.url) != os.path.realpath(store.url) else None)

    @property
    def stores(self) -> list[Store]:
        return [self.store, self.copy] if self.copy else [self.store]

    def write(self, name: str, pieces: Sequence[Buffer], exclusive: bool = False) -> None:
        if self.copy:
            self.copy.write(name, pieces)
        self.store.write(name, pieces, exclusive)

    def delete(self, name: str) -> None:
        for store in self.stores:
            store.delete(name)
