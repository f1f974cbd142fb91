"""The driver of a parallel write: partitions are written independently, then one index lists them in input order."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, Protocol, Self

import msgspec
import numpy as np

from mdsformat.convert.batch import Batch, counting_from
from mdsformat.convert.kinds import join_all
from mdsformat.convert.part_writer import DONE, Part, PartWriter, Schema, Target, Work
from mdsformat.convert.sizes import check_gaps
from mdsformat.convert.sources.mds import arrow_extras, fetch_shard
from mdsformat.errors import ConfigError, ExistsError, MDSError, TaskError
from mdsformat.format.decoder import SampleDecoder
from mdsformat.format.encoder import SampleEncoder
from mdsformat.format.hashes import short_key
from mdsformat.format.index import INDEX_NAME, index_bytes
from mdsformat.storage.store import Store
from mdsformat.writing.batches import Encoded
from mdsformat.writing.destination import Destination
from mdsformat.writing.names import part_of
from mdsformat.writing.progress import progress
from mdsformat.writing.shards import ShardOptions
from mdsformat.writing.transaction import Transaction
from mdsformat.writing.writer import MDSWriter, resolve_mode


class Engine(Protocol):
    def run(self, tasks: Sequence[Callable[[], Part]], tick: Callable[[], object] = ...) -> list[Part]: ...


@dataclass(frozen=True)
class _Task:
    target: Target
    number: int
    work: Work
    key: str

    def __call__(self) -> Part:
        try:
            return self.target.write(self.number, self.work, self.key)
        except SystemExit as error:
            raise TaskError(f"{self}: the function called sys.exit({error.code!r})") from None

    def __str__(self) -> str:
        return str(self.work)


@dataclass(frozen=True)
class _Widen:
    """Writes a part again from its own shards, since its source may be readable only once."""

    store: Store
    part: Part

    def __call__(self, writer: PartWriter) -> None:
        for info in self.part.shards:
            raw, offsets, where = fetch_shard(self.store, info.under(str(self.part.name)))
            # Only inferred columns widen. Encoding a declared one a second time could refuse or alter it.
            declared = set(info.column_names) - self.part.kinds.keys()
            decoder = SampleDecoder(info, None, True, where, undecoded=declared)
            for length, columns in decoder.decode_shard(raw, offsets, where):
                for name, values in columns.items():
                    if name in declared:
                        columns[name] = Encoded(values)
                    elif isinstance(values[0], np.number):
                        columns[name] = np.array(values).tolist()
                writer.write_batch(Batch(columns, length, counting_from(where, 0)))

    def __str__(self) -> str:
        return str(self.part.name)


class _RefusedError(ConfigError):
    """The finished parts can never be published, so a resume has no use for them."""


def check_found(wanted: Collection[str], seen: Collection[str]) -> None:
    if missing := [name for name in wanted if name not in seen]:
        raise _RefusedError(f"no sample has the column {missing[0]!r}")


class PartitionedWrite:
    """Holds the destination for the length of a `with` block. It takes `MDSWriter`'s arguments but for `columns`."""

    def __init__(self, schema: Schema, writer_options: Mapping[str, Any], resumable: bool) -> None:
        try:
            bound = inspect.signature(MDSWriter).bind(columns=None, **writer_options)
        except TypeError as error:
            raise ConfigError(f"the writer's options are not MDSWriter's: {error}") from None
        bound.apply_defaults()
        given = bound.arguments
        self.mode, self._resumable = resolve_mode(given["mode"], given["exist_ok"]), resumable
        if self.mode == "resume" and not resumable:
            raise ConfigError("mode='resume' cannot tell whether a dataframe is the same as before; use 'overwrite'")
        self._show = writer_options.get("progress_bar")
        options = ShardOptions.of(given["compression"], given["hashes"], given["size_limit"], given["max_workers"])
        destination = Destination.of(given["out"], given["keep_local"], given["retry"], given["storage_options"])
        self._store, self._job, self._ended = destination.store, "", False
        job = repr((sorted(schema.declared.items()), schema.closed))
        self._transaction = transaction = Transaction(destination, self.mode, job, in_parts=True)
        numbers = [part.number for info in transaction.kept if (part := part_of(info.raw_data.basename))]
        journal = transaction.journal
        self.target = Target(destination, options, schema, journal.owner, journal.run, max(numbers, default=-1) + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._ended:
            return
        transaction, keep = self._transaction, True
        # The error that brought us here matters more than one met while tidying.
        with suppress(MDSError, OSError):
            can_resume = self._resumable and not isinstance(error, _RefusedError) and self._finished()
            # Once the index may have been swapped, the parts may be the dataset.
            if not (can_resume or transaction.journal.obsolete):
                transaction.discard_parts()
                # Without its journal, a resumed overwrite would take the old dataset for its own result.
                keep = self._resumable and len(transaction.old) > len(transaction.kept)
        with suppress(MDSError, OSError):
            transaction.close(discard=not keep)

    def _finished(self) -> list[Part]:
        """Return the parts of this write that are whole."""
        files, parts = self._store.list(), []
        for name in filter(self._transaction.journal.wrote, files):
            if name.endswith(DONE):
                with suppress(msgspec.MsgspecError):
                    parts.append(msgspec.json.decode(self._store.read(name), type=Part))
        return [
            part
            for part in parts
            if all(
                getattr(files.get(f"{part.name}/{file.basename}"), "size", None) == file.bytes
                for file in (info.files[0] for info in part.shards)
            )
        ]

    def run(self, works: Sequence[Work], keys: Sequence[str], engine: Engine) -> list[Part]:
        """Write the partitions that an earlier run did not finish, and return all of them."""
        transaction, self._job = self._transaction, short_key(self._transaction.journal.job, keys)
        journal = transaction.journal
        if self.mode == "resume" and journal.inputs != self._job and transaction.old.extras.get("job") == self._job:
            # These inputs are in the dataset already, whatever other write may have stopped since.
            transaction.close(discard=not transaction.resumed)
            self._ended = True
            return []
        if self.mode == "resume" and not transaction.resumed and len(transaction.old):
            raise ExistsError(
                f"{self._store.where()} holds a finished dataset that was written from other inputs; pass "
                "mode='append' or 'overwrite'"
            )
        journal.inputs = self._job
        transaction.save_journal()
        earlier = self._finished() if transaction.resumed else []
        found = {(part.name.number - self.target.first, part.key): part for part in earlier}
        done = [found[key] for key in enumerate(keys) if key in found]
        tasks = [_Task(self.target, n, works[n], key) for n, key in enumerate(keys) if (n, key) not in found]
        bar = progress(self._show, "part", len(keys), len(done))
        try:
            return done + engine.run(tasks, bar.update)
        finally:
            bar.close()

    def publish(
        self,
        parts: Sequence[Part],
        engine: Engine,
        wanted: Collection[str] = (),
        extras: Mapping[str, Any] | None = None,
        merged: bool = True,
    ) -> int:
        """List the parts in one index, or each in its own. Return how many samples the dataset has."""
        schema, transaction = self.target.schema, self._transaction
        parts = sorted((part for part in parts if part.shards), key=lambda part: part.name.number)
        if self._ended:
            return int(transaction.old.samples.sum())
        if not parts and not len(transaction.kept):
            raise _RefusedError("there is no sample to write: the input is empty, or the function yields nothing")
        if parts:
            check_found([*schema.declared, *wanted], set().union(*(part.seen for part in parts)))
        if kinds := join_all(part.kinds for part in parts):
            check_gaps(len(kinds) - max(len(part.kinds) for part in parts))
            parts = self._even_out(parts, Schema(schema.columns(kinds), True), engine)
            extras = arrow_extras(kinds)
        entries = [info.under(str(part.name)) for part in parts for info in part.shards]
        for theirs in (config.columns for config in transaction.kept.configs):
            if other := next((info.columns for info in entries if info.columns != theirs), None):
                raise _RefusedError(
                    f"{self._store.where()} has the columns {theirs}, so samples with {other} cannot be added"
                )
        transaction.publish(entries, extras, self._job)
        self._ended = True
        if not merged:
            for part in parts:
                transaction.destination.write(f"{part.name}/{INDEX_NAME}", [index_bytes(part.shards, extras)])
            transaction.destination.delete(INDEX_NAME)
        return int(transaction.kept.samples.sum()) + sum(info.samples for info in entries)

    def _even_out(self, parts: Sequence[Part], schema: Schema, engine: Engine) -> list[Part]:
        """Write again the parts that began before a column was known to need a wider encoding."""
        target, layout = replace(self.target, schema=schema, first=0), SampleEncoder(schema.declared)
        columns = dict(zip(layout.names, layout.stored))
        narrow = [part for part in parts if any(info.columns != columns for info in part.shards)]
        # With no key, a resume never takes one of these for the partition as it was read.
        tasks = [_Task(target, part.name.number, _Widen(self._store, part), "") for part in narrow]
        wide = {part.name.number: part for part in engine.run(tasks)} if tasks else {}
        return [wide.get(part.name.number, part) for part in parts]
