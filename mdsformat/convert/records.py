"""`Records`: what every reader returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from mdsformat.convert import exports, plan, tables
from mdsformat.convert.batch import Batch
from mdsformat.convert.part_writer import Schema
from mdsformat.convert.partitions import PartitionedWrite, check_found
from mdsformat.convert.sources.files import File
from mdsformat.convert.sources.mds import Shard
from mdsformat.convert.sources.piece import Format, Piece, Request
from mdsformat.convert.workers import Shipped, Workers
from mdsformat.errors import ConfigError
from mdsformat.format.hashes import short_key
from mdsformat.format.index import shared_extras
from mdsformat.storage.urls import Location
from mdsformat.writing.destination import Out

BLOCKSIZE = 1 << 26
# Shards are copied in long runs, so that few new ones are left part full.
_COPY_BYTES = 1 << 31


@dataclass(frozen=True, repr=False)
class Records:
    """Samples in files. Nothing is read until they are iterated over or written somewhere."""

    _format: Format
    _files: Sequence[File]
    _request: Request
    _files_per_partition: int | None
    _filename_column: str | None

    def __repr__(self) -> str:
        return f"<Records of {self._files[0]}{f' and {len(self._files) - 1} more' * (len(self._files) > 1)}>"

    def _pieces(self, workers: Workers) -> list[Piece]:
        return self._format.pieces(self._files, self._request, workers)

    def _partitions(self, pieces: Sequence[Piece], size: int | None = None) -> list[plan.Partition]:
        groups = plan.group(pieces, size or self._request.blocksize or BLOCKSIZE, self._files_per_partition)
        return [plan.Partition(own, self._request, self._filename_column) for own in groups]

    def _checked(self, partitions: Sequence[plan.Partition]) -> list[Iterator[Batch]]:
        """Return each partition's batches. The last fails at its end if no sample had a column that was asked for."""
        seen: set[str] = set()

        def watch(partition: plan.Partition) -> Iterator[Batch]:
            for batch in partition:
                seen.update(batch.columns.keys() - batch.absent, [""])
                yield batch
            if partition is partitions[-1] and seen:
                check_found(self._request.named, seen)

        return list(map(watch, partitions))

    def _batches(self) -> Iterator[Batch]:
        return chain.from_iterable(self._checked(self._partitions(self._pieces(Workers(1)))))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each sample as a dict, in this process."""
        return chain.from_iterable(batch.rows() for batch in self._batches())

    def to_mds(
        self,
        out: Out,
        fn: Callable[[dict[str, Any]], Any] | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        num_workers: int | None = None,
        executor: Executor | None = None,
        **writer_options: Any,
    ) -> int:
        """Write an MDS dataset in parallel and in order. Return how many samples it has.

        Args:
            out: A folder, a URL, or `(folder, URL)`.
            fn: Takes each sample, and returns a sample, returns None to drop it, or yields several.
            columns: The name and encoding of each column to store. Without it they are inferred.
            num_workers: How many processes to start. The default is one for each core; 1 stays in this process.
            executor: Any `concurrent.futures` executor to use in their place.
            **writer_options: `MDSWriter`'s. With `mode="resume"`, finished partitions are not read again.
        """
        source = self if fn is not None or columns is None else self._narrowed(columns)
        with Workers(num_workers, executor) as workers:
            pieces, request = source._pieces(workers), source._request
            shards = [piece for piece in pieces if isinstance(piece, Shard)]
            schema, extras, work, size = Schema.of(columns), None, plan.Write, None
            if fn is not None:
                work = partial(plan.Transform, function=Shipped(fn))  # type: ignore[assignment]
            elif shards and not (request.columns or request.encodings or self._filename_column):
                work, size = plan.CopyShards, _COPY_BYTES
                extras = shared_extras([shard.extras for shard in shards])
            else:
                stored = _agreed_encodings(shards, request.columns)
                schema = Schema.of(columns, stored | dict(request.encodings))
            partitions = source._partitions(pieces, size)
            with PartitionedWrite(schema, writer_options | {"out": out}, resumable=True) as write:
                parts = write.run(list(map(work, partitions)), list(map(short_key, partitions)), workers)
                return write.publish(parts, workers, request.named, extras)

    def _narrowed(self, columns: Mapping[str, str]) -> Records:
        """Read only what is stored, and parse it as it is declared."""
        Schema.of(columns)
        wanted = {name: encoding for name, encoding in columns.items() if name != self._filename_column}
        if unread := [name for name in wanted if name not in (self._request.columns or wanted)]:
            raise ConfigError(f"the column {unread[0]!r} is not among those that are read")
        return replace(self, _request=replace(self._request, columns=tuple(wanted), encodings=wanted))

    def to_arrow(self) -> Any:
        """Return all of the samples as one `pyarrow.Table`."""
        batches = list(self._batches())
        schema = tables.find_schema(lambda: batches)
        return pa.concat_tables([tables.to_table(batch, schema) for batch in batches] or [schema.empty_table()])

    def to_pandas(self) -> Any:
        """Return all of the samples as one `pandas.DataFrame`."""
        return tables.to_frame(self.to_arrow())

    def to_parquet(
        self, out: Location, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> int:
        """Write one `.parquet` file or, if `out` has no suffix, an empty folder with a file for each partition."""
        partitions = self._partitions(self._pieces(Workers(1)))
        schema = tables.find_schema(lambda: chain.from_iterable(self._checked(partitions)))
        write = partial(exports.write_parquet, schema)
        return exports.export(partitions, write, ".parquet", out, overwrite, storage_options)

    def to_json(
        self, out: Location, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> int:
        """Write `.jsonl` lines or a `.json` array, either perhaps `.gz` or `.zst`, or a folder of `.jsonl` files."""
        partitions = self._checked(self._partitions(self._pieces(Workers(1))))
        return exports.export(partitions, exports.write_json, ".jsonl", out, overwrite, storage_options)


def _agreed_encodings(shards: Sequence[Shard], wanted: Sequence[str] | None) -> dict[str, str]:
    """A column keeps its encoding if every shard has the same. Otherwise one is inferred that holds all of it."""
    first = shards[0].info.columns.items() if shards else ()
    shared = set(first).intersection(*(shard.info.columns.items() for shard in shards))
    return {name: encoding for name, encoding in shared if wanted is None or name in wanted}
