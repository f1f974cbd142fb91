"""Pieces of files, grouped into partitions, and what is done to their batches on the way."""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from mdsformat.convert.batch import Batch
from mdsformat.convert.part_writer import PartWriter
from mdsformat.convert.sources.mds import Shard, fetch_shard
from mdsformat.convert.sources.piece import Piece, Request
from mdsformat.convert.workers import Shipped, blamed
from mdsformat.encodings.numbers import Scalar
from mdsformat.errors import ConfigError, EncodeError
from mdsformat.format.allocator import keep_freed_memory
from mdsformat.format.encoder import SampleEncoder


def group(pieces: Sequence[Piece], size: int, files: int | None) -> list[Sequence[Piece]]:
    """Put `files` files in each partition, or else small pieces together up to `size` bytes."""
    if files:
        by_file = [list(own) for _, own in groupby(pieces, lambda piece: id(piece.file))]
        return [[piece for own in by_file[at : at + files] for piece in own] for at in range(0, len(by_file), files)]
    groups: list[list[Piece]] = []
    room = -1
    for piece in pieces:
        if piece.size > room:
            groups.append([])
            room = size
        groups[-1].append(piece)
        room -= piece.size
    return list(groups)


@dataclass(frozen=True)
class Partition:
    pieces: Sequence[Piece]
    request: Request
    filename_column: str | None

    def __str__(self) -> str:
        return str(self.pieces[0].file)

    def as_read(self) -> Iterator[Batch]:
        wanted, extra = self.request.columns, self.filename_column
        keep_freed_memory()
        for piece in self.pieces:
            for batch in piece.batches(wanted):
                for name in self.request.named:
                    if name not in batch.columns:
                        batch.columns[name] = [None] * batch.length
                        batch.absent.add(name)
                batch.columns = {name: batch.columns[name] for name in wanted or batch.columns}
                if extra in batch.columns:
                    raise ConfigError(f"{piece.file}: has a column {extra!r}; give add_filename another name")
                if extra:
                    batch.columns[extra] = [piece.file.name] * batch.length
                yield batch

    def __iter__(self) -> Iterator[Batch]:
        """Yield batches whose columns have the types that `dtype` asks for."""
        encoders = {name: SampleEncoder({name: encoding}) for name, encoding in self.request.encodings.items()}
        for batch in self.as_read():
            for name, encoder in encoders.items():
                batch.columns[name] = _converted(batch, name, encoder)
                batch.types.pop(name, None)
            yield batch


def _converted(batch: Batch, name: str, encoder: SampleEncoder) -> Any:
    encoding, items = encoder.encodings[0], list[bytes]()
    try:
        items.extend(map(encoder.encoders[0], batch.values(name)))
    except Exception as error:
        refusal = encoder.refusal(0, len(items), error)
        raise batch.located(refusal) if isinstance(refusal, EncodeError) else refusal from error
    values = encoding.decode_many(items)
    return np.array(values, encoding.item) if isinstance(encoding, Scalar) else values


@dataclass(frozen=True)
class Write:
    """Writes a partition's samples as they are."""

    partition: Partition

    def __call__(self, writer: PartWriter) -> None:
        # Parsed values hold no cycles, and looking for some took half of the time.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            for batch in self.partition.as_read():
                writer.write_batch(batch)
        finally:
            if was_enabled:
                gc.enable()

    def __str__(self) -> str:
        return str(self.partition)


class CopyShards(Write):
    """Moves encoded samples from shard to shard, so it needs neither their encodings nor consent to unpickle."""

    def __call__(self, writer: PartWriter) -> None:
        for shard in self.partition.pieces:
            assert isinstance(shard, Shard)
            raw, offsets, _ = fetch_shard(shard.file.store, shard.info)
            writer.write_stored(shard.info.config, memoryview(raw), offsets)


@dataclass(frozen=True)
class Transform(Write):
    """Writes what the caller's function makes of each sample."""

    function: Shipped

    def __call__(self, writer: PartWriter) -> None:
        for batch in self.partition:
            writer.saw(batch)
            self._write(batch, writer)

    def _write(self, batch: Batch, writer: PartWriter) -> None:
        function, at = self.function.call, 0

        def samples() -> Iterator[Any]:
            nonlocal at
            for at, row in enumerate(batch.rows()):  # noqa: B007
                result = function(row)
                yield from () if result is None else (result,) if hasattr(result, "keys") else result

        try:
            writer.write_samples(samples())
        except EncodeError as error:
            raise batch.located(error, at) from error
        except Exception as error:
            raise blamed(batch.where(at), error) from error
