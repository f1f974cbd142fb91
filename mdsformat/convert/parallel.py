"""`write_parallel`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import cloudpickle

from mdsformat.convert.part_writer import PartWriter, Schema
from mdsformat.convert.partitions import PartitionedWrite
from mdsformat.convert.workers import Shipped, Workers, blamed
from mdsformat.errors import ConfigError
from mdsformat.format import hashes
from mdsformat.reading.summary import shorten
from mdsformat.storage.store import redact
from mdsformat.writing.destination import Out
from mdsformat.writing.names import token

# A shard does not span partitions, so a million one-sample inputs must not each be one.
_PARTITIONS = 512


@dataclass(frozen=True)
class _Inputs:
    function: Shipped
    first: int
    inputs: Sequence[Any]

    def __call__(self, writer: PartWriter) -> None:
        for at, value in enumerate(self.inputs):
            try:
                writer.write_samples(self.function.call(value))
            except Exception as error:
                raise blamed(self._name(at), error) from error

    def _name(self, at: int) -> str:
        value = self.inputs[at]
        shown = redact(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
        return f"input {self.first + at} ({shorten(shown, 200)})"

    def __str__(self) -> str:
        return self._name(0)

    @property
    def key(self) -> str:
        try:
            return hashes.digest("xxh3_128", [cloudpickle.dumps(self.inputs)])
        except Exception:
            # Threads can take such inputs, but a resume cannot recognise them.
            return token()


def write_parallel(
    inputs: Iterable[Any],
    fn: Callable[[Any], Iterable[Mapping[str, Any]] | Mapping[str, Any]],
    *,
    out: Out,
    columns: Mapping[str, str] | None = None,
    num_workers: int | None = None,
    executor: Executor | None = None,
    inputs_per_partition: int | None = None,
    **writer_options: Any,
) -> int:
    """Write the samples that `fn(input)` yields, in the order of `inputs`. Return how many the dataset has.

    Args:
        inputs: Anything picklable, in an order that is the same on every run.
        fn: Yields any number of samples for one input, or returns one.
        out: A folder, a URL, or `(folder, URL)`, which every worker must be able to reach.
        columns: The name and encoding of each column. Without it they are inferred.
        num_workers: How many processes to start. The default is one for each core; 1 stays in this process.
        executor: Any `concurrent.futures` executor to use in their place.
        inputs_per_partition: How many inputs share a task and its shards. The default is one, or as many as it
            takes to make at most 512 partitions.
        **writer_options: `MDSWriter`'s. With `mode="resume"`, finished partitions are not run again.
    """
    if isinstance(inputs, str | bytes | os.PathLike | set | frozenset):
        raise ConfigError(f"inputs must be a list or another ordered collection, not a {type(inputs).__name__}")
    if inputs_per_partition is not None and inputs_per_partition < 1:
        raise ConfigError(f"inputs_per_partition must be at least 1, got {inputs_per_partition}")
    values, function = list(inputs), Shipped(fn)
    step = inputs_per_partition or -(-len(values) // _PARTITIONS) or 1
    works = [_Inputs(function, at, values[at : at + step]) for at in range(0, len(values), step)]
    workers, schema = Workers(num_workers, executor), Schema.of(columns)
    with PartitionedWrite(schema, writer_options | {"out": out}, resumable=True) as write, workers:
        return write.publish(write.run(works, [work.key for work in works], workers), workers)
