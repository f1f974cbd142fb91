"""The shards of one `MDSWriter`, as its journal records them and a resume finds them."""

import time
from collections.abc import Sequence
from functools import partial

from mdsformat.encodings.base import Buffer
from mdsformat.errors import ConfigError, CorruptDataError
from mdsformat.format.index import ShardInfo
from mdsformat.format.shard import describe_shard
from mdsformat.writing.names import natural, parse_shard_name
from mdsformat.writing.progress import progress
from mdsformat.writing.transaction import Transaction

# Shards stored since the journal was last saved are read back on a resume, so this bounds that work.
_JOURNAL_SECONDS = 10


class ShardLog:
    def __init__(self, transaction: Transaction, columns: dict[str, str], resume: bool, show: bool) -> None:
        self._transaction, self._stored = transaction, transaction.journal.stored
        try:
            found = self._recover() if resume else []
            for theirs in [config.columns for config in transaction.kept.configs] + [info.columns for info in found]:
                if theirs != columns:
                    where = transaction.destination.store.where()
                    raise ConfigError(f"{where} has the columns {theirs}, so samples with {columns} cannot be added")
            self._stored += found
            for name in self._own_files()[len(self._stored) :] if resume else ():
                transaction.destination.delete(name)
        except BaseException:
            transaction.close(discard=not transaction.resumed)
            raise
        self.name = partial(self._name, len(self._stored))
        self.touched = False
        self.bar = progress(show, "sample", initial=self.samples)
        self._saved = time.monotonic()

    @property
    def samples(self) -> int:
        return int(self._transaction.kept.samples.sum()) + sum(info.samples for info in self._stored)

    def _own_files(self) -> list[str]:
        """One file for each shard of this write that is in the folder, in order."""
        names = sorted(filter(self._transaction.journal.wrote, self._transaction.names), key=natural)
        return list({parse_shard_name(name): name for name in names}.values())

    def _recover(self) -> list[ShardInfo]:
        """Read back the shards stored since the journal was saved, up to the first that is missing or cut."""
        store, found = self._transaction.destination.store, list[ShardInfo]()
        for number, name in enumerate(self._own_files()):
            if not name.startswith(self._transaction.shard_name(number)):
                del self._stored[number:]
                break
            if number >= len(self._stored):
                try:
                    found.append(describe_shard(store.read(name), name, store.where(name)))
                except CorruptDataError:
                    break
        del self._stored[len(self._own_files()) :]
        return found

    def _name(self, first: int, number: int) -> str:
        return self._transaction.shard_name(first + number)

    def store(self, name: str, pieces: Sequence[Buffer]) -> None:
        self._transaction.check_owner()
        self.touched = True
        self._transaction.destination.write(name, pieces, exclusive=True)

    def add(self, info: ShardInfo) -> None:
        self._stored.append(info)
        self.bar.update(info.samples)
        if time.monotonic() - self._saved > _JOURNAL_SECONDS:
            self._transaction.save_journal()
            self._saved = time.monotonic()
