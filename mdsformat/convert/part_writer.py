"""One attempt at one partition: its shards go in a folder of their own, which counts only if the driver lists it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import msgspec
import numpy as np
from numpy.typing import NDArray

from mdsformat.convert.batch import Batch
from mdsformat.convert.kinds import Kind, Kinds, join_all, kind_of_column, kind_of_value
from mdsformat.convert.sizes import check_gaps
from mdsformat.encodings import registry
from mdsformat.encodings.base import Buffer, describe
from mdsformat.errors import EncodeError
from mdsformat.format.encoder import SampleEncoder
from mdsformat.format.index import ShardConfig, ShardInfo
from mdsformat.writing.batches import EncodedBatch
from mdsformat.writing.destination import Destination
from mdsformat.writing.journal import check_owner
from mdsformat.writing.names import PartName, shard_name, token
from mdsformat.writing.shards import ShardOptions, ShardSink

DONE = ".done.json"


@dataclass(frozen=True)
class Schema:
    declared: Mapping[str, str]
    closed: bool
    """Whether other columns are left out. If not, their encodings are inferred."""

    @classmethod
    def of(cls, columns: Mapping[str, str] | None, some: Mapping[str, str] | None = None) -> Schema:
        schema = cls(some or {}, False) if columns is None else cls(columns, True)
        if schema.closed or schema.declared:
            SampleEncoder(schema.declared)
        return schema

    def columns(self, kinds: Kinds) -> dict[str, str]:
        return {name: kind.encoding for name, kind in kinds.items()} | dict(self.declared)

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (dict(self.declared), self.closed, registry.export(self.declared.values(), cloudpickle.dumps))


def _adopt(declared: dict[str, str], closed: bool, encodings: bytes) -> Schema:
    registry.adopt(encodings)
    return Schema(declared, closed)


class Part(msgspec.Struct):
    """A finished partition. Its shards' names are relative to its folder."""

    name: PartName
    key: str
    """Identifies the input, so that a resume redoes a partition whose input has changed."""
    shards: list[ShardInfo]
    kinds: Kinds
    seen: set[str]


Work = Callable[["PartWriter"], None]


@dataclass(frozen=True)
class Target:
    """What a task needs to know about the write that it belongs to."""

    destination: Destination
    options: ShardOptions
    schema: Schema
    owner: str
    run: str
    first: int

    def write(self, number: int, work: Work, key: str = "") -> Part:
        check_owner(self.destination.store, self.owner)
        writer = PartWriter(self, PartName(self.first + number, self.run, token()))
        try:
            work(writer)
            return writer.finish(key)
        except BaseException:
            writer.abandon()
            raise


class PartWriter:
    """Inferred encodings widen as new values come. Each change ends a shard; the driver evens them out at the end."""

    def __init__(self, target: Target, name: PartName) -> None:
        self._target, self._name, self._schema = target, name, target.schema
        self._shards: list[ShardInfo] = []
        self._sink: ShardSink | None = None
        self._config: ShardConfig | None = None
        self._columns: dict[str, str] = {}
        self._kinds: Kinds | None = None
        self._signatures: set[tuple[Any, ...]] = set()
        self._seen: set[str] = set()
        self._widest = 0

    def write_batch(self, batch: Batch) -> None:
        if not batch.length:
            return
        self.saw(batch)
        try:
            self._infer(batch.columns, lambda name, values: kind_of_column(values, batch.types.get(name)), batch.gaps)
        except EncodeError as error:
            raise batch.located(error) from error.__cause__
        for run in batch.runs(len(self._columns.keys() - batch.columns.keys())):
            self._write_filled(run)

    def _write_filled(self, batch: Batch) -> None:
        nulls = [None] * batch.length
        try:
            encoded = self._widening(lambda encoder: EncodedBatch(encoder, self._filled(batch.columns, nulls), 0))
            sink = self._open(self._layout)
            sink.check_fits(*encoded.longest)
        except EncodeError as error:
            raise batch.located(error) from error.__cause__
        sink.add_many(encoded.records())

    def saw(self, batch: Batch) -> None:
        self._seen.update(batch.columns.keys() - batch.absent)

    def write_samples(self, samples: Iterable[Any]) -> None:
        """Each sample is encoded as it comes, so the caller may go on to change it."""
        if isinstance(samples, Mapping):
            samples = [samples]
        if self._schema.closed:
            self._choose({})
        encode, add = self._encoder.encode if self._schema.closed else self._encode_inferred, None
        for number, sample in enumerate(samples):
            record = encode(sample, number)
            if add is None or self._config is not self._layout:
                add = self._open(self._layout).add
            add(record)
        if add is not None and self._schema.closed:
            self._seen.update(self._columns)

    def _encode_inferred(self, sample: Any, number: int) -> bytes:
        if not isinstance(sample, Mapping):
            raise EncodeError(f"sample {number}: expected a dict of columns, got {describe(sample)}")
        signature = (*sample, *[value.dtype if type(value) is np.ndarray else type(value) for value in sample.values()])
        if signature not in self._signatures:
            self._infer(sample, lambda _, value: kind_of_value(value))
            self._signatures.add(signature)
            self._seen.update(sample)
        with suppress(EncodeError):
            return self._encoder.encode(sample, number)
        return bytes(self._widening(lambda encoder: encoder.encode(self._filled(sample, None), number)))

    def write_stored(self, config: ShardConfig, data: memoryview, offsets: NDArray[np.int64]) -> None:
        """Copy samples out of another shard, without decoding them."""
        self._seen.update(config.column_names)
        self._open(self._target.options.config_like(config)).add_many([(data, offsets)])

    def _filled(self, columns: Mapping[str, Any], missing: Any) -> dict[str, Any]:
        return {name: columns.get(name, missing) for name in self._columns}

    def _infer(self, columns: Mapping[str, Any], kind_of: Callable[[str, Any], Kind], gaps: int = 0) -> None:
        found = {}
        for name in () if self._schema.closed else columns:
            try:
                if name not in self._schema.declared:
                    found[name] = kind_of(name, columns[name])
            except TypeError as error:
                raise EncodeError(f"column {name!r}: {error}") from None
        kinds = found if self._kinds is None else join_all([self._kinds, found])
        self._widest = max(self._widest, len(found) - gaps)
        check_gaps(len(kinds) - self._widest)
        self._choose(kinds)

    def _choose(self, kinds: Kinds) -> None:
        self._kinds, columns = kinds, self._schema.columns(kinds)
        if not columns:
            raise EncodeError("the sample has none of the columns to store")
        if columns != self._columns:
            self._columns, self._encoder = columns, SampleEncoder(columns)
            self._layout = self._target.options.config(self._encoder)

    def _widening(self, encode: Callable[[SampleEncoder], Any]) -> Any:
        while True:
            try:
                return encode(self._encoder)
            except EncodeError as error:
                kinds, name = self._kinds or {}, error.column or ""
                if name not in kinds or (wider := kinds[name].widened()) is None:
                    raise
                self._choose(kinds | {name: wider})

    def _open(self, config: ShardConfig) -> ShardSink:
        if self._sink is None or config != self._config:
            if self._sink is not None:
                self._sink.close()
            first = len(self._shards)
            self._sink = ShardSink(
                config, self._target.options, lambda n: shard_name(first + n), self._store, self._shards.append
            )
        self._config = config
        return self._sink

    def _store(self, name: str, pieces: Sequence[Buffer]) -> None:
        check_owner(self._target.destination.store, self._target.owner)
        self._target.destination.write(f"{self._name}/{name}", pieces, exclusive=True)

    def finish(self, key: str) -> Part:
        if self._sink is not None:
            self._sink.close()
        part = Part(self._name, key, self._shards, self._kinds or {}, self._seen)
        if self._shards or key:
            check_owner(self._target.destination.store, self._target.owner)
            self._target.destination.store.write(f"{self._name}/{DONE}", [msgspec.json.encode(part)])
        return part

    def abandon(self) -> None:
        if self._sink is not None:
            self._sink.abandon()
