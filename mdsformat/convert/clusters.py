"""Spark and Dask. Their workers write the shards, and only each partition's list of shards comes back."""

import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from mdsformat.convert.part_writer import Part
from mdsformat.errors import ConfigError, TaskError

WritePartition = Callable[[int, Iterable[Any]], Part]
Task = Callable[[], Part]


def _as_row(part: Part) -> Any:
    return pa.record_batch([pa.array([pickle.dumps(part)])], ["part"])


def _write_on_spark(write: WritePartition, names: list[str], batches: Iterator[Any]) -> Iterator[Any]:
    from pyspark import TaskContext

    # Spark 4.1 sends empty inner lists without offsets, which crash Arrow's `nbytes`. A copy has them.
    whole = (pa.concat_batches([batch]).rename_columns(names) for batch in batches)
    yield _as_row(write(TaskContext.get().partitionId(), whole))


def _run_on_spark(tasks: Sequence[Task], batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        for number in batch["id"].to_pylist():
            yield _as_row(tasks[number]())


class Spark:
    """Spark returns the result of one attempt at each task, so a retried or speculative one is never listed."""

    def __init__(self, frame: Any) -> None:
        if vectors := [field.name for field in frame.schema if type(field.dataType).__name__ == "VectorUDT"]:
            from pyspark.ml.functions import vector_to_array

            frame = frame.withColumns({name: vector_to_array(frame[_quoted(name)]) for name in vectors})
        self._frame = frame

    def write(self, write: WritePartition) -> list[Part]:
        names = self._frame.columns
        # mapInArrow fails on a name with a dot in it.
        plain = self._frame.toDF(*(f"c{number}" for number in range(len(names))))
        return self._collect(plain, partial(_write_on_spark, write, names))

    def run(self, tasks: Sequence[Task], tick: Any = None) -> list[Part]:
        numbers = self._frame.sparkSession.range(len(tasks), numPartitions=len(tasks))
        return self._collect(numbers, partial(_run_on_spark, tasks))

    @staticmethod
    def _collect(frame: Any, function: Any) -> list[Part]:
        from pyspark.errors import PythonException

        try:
            return [pickle.loads(row.part) for row in frame.mapInArrow(function, "part binary").collect()]
        except PythonException as error:
            raise TaskError(f"a Spark task failed: {str(error).strip().splitlines()[-1]}") from error


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class Dask:
    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def write(self, write: WritePartition) -> list[Part]:
        import dask

        # Dask would take a dataclass among the arguments apart, so it travels inside the function.
        task = dask.delayed(lambda number, frame: write(number, [frame]), name="write-mds", pure=False)
        return list(dask.compute(*(task(n, frame) for n, frame in enumerate(self._frame.to_delayed()))))

    def run(self, tasks: Sequence[Task], tick: Any = None) -> list[Part]:
        import dask

        return list(dask.compute(*(dask.delayed(lambda task=task: task(), pure=False)() for task in tasks)))


def cluster_of(frame: Any, wanted: Collection[str] | None) -> Spark | Dask | None:
    """Return the engine of a distributed frame, which then computes only the columns that are stored."""
    library = type(frame).__module__.partition(".")[0]
    if library not in ("pyspark", "dask"):
        return None
    if hasattr(frame, "to_spark"):
        frame = frame.to_spark()
    if not hasattr(frame, "mapInArrow" if library == "pyspark" else "columns"):
        raise ConfigError(f"expected a DataFrame, got {library}'s {type(frame).__name__}")
    names = [name for name in frame.columns if wanted is None or str(name) in wanted] or list(frame.columns)
    return Spark(frame.select(*map(_quoted, names))) if library == "pyspark" else Dask(frame[names])
