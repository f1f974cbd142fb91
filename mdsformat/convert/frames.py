"""`dataframe_to_mds`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from mdsformat.convert import clusters
from mdsformat.convert.batch import frame_batches
from mdsformat.convert.part_writer import Part, PartWriter, Schema, Target
from mdsformat.convert.partitions import PartitionedWrite
from mdsformat.convert.sizes import rows_per_batch, slices
from mdsformat.convert.tables import to_frame
from mdsformat.convert.workers import Shipped, Workers, blamed
from mdsformat.errors import ConfigError
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.urls import open_store


@dataclass(frozen=True)
class FrameWriter:
    """Writes one partition, which comes as pandas frames or Arrow tables."""

    target: Target
    udf: Shipped | None

    def __call__(self, number: int, frames: Iterable[Any]) -> Part:
        return self.target.write(number, partial(self._write, f"partition {number}", frames))

    def _write(self, place: str, frames: Iterable[Any], writer: PartWriter) -> None:
        schema, first = self.target.schema, 0
        if self.udf is None:
            for batch in frame_batches(frames, place, schema.declared if schema.closed else None):
                writer.write_batch(batch)
            return
        for frame in frames:
            if not hasattr(frame, "iloc"):
                frame = to_frame(frame)
            try:
                writer.write_samples(self.udf.call(frame) if len(frame) else ())
            except Exception as error:
                raise blamed(f"{place}, rows {first} to {first + len(frame) - 1}", error) from error
            first += len(frame)


def _hugging_face(dataset: Any) -> Iterator[Any]:
    """Images and audio come as the bytes of their files."""
    if getattr(dataset, "format", {}).get("type") == "custom":
        raise ConfigError("the dataset has a transform, which would not be applied; apply it with map")
    media = [name for name, kind in (dataset.features or {}).items() if type(kind).__name__ in ("Image", "Audio")]
    size = rows_per_batch(len(dataset.data), dataset.data.nbytes) if hasattr(dataset, "data") else 256
    for table in dataset.with_format("arrow").iter(min(size, 64) if media else size):
        for name in media:
            files = [file and (file["bytes"] or Path(file["path"]).read_bytes()) for file in table[name].to_pylist()]
            table = table.set_column(table.column_names.index(name), name, pa.array(files, pa.large_binary()))
        yield table


def _local_frames(source: Any) -> Iterable[Any]:
    library, kind = type(source).__module__.partition(".")[0], type(source).__name__
    if library == "datasets" and hasattr(source, "iter"):
        return _hugging_face(source)
    if library == "polars" and hasattr(source, "collect_schema"):
        for name, dtype in source.collect_schema().items():
            # An Object leaves polars as its address in memory.
            if re.search(r"\b(Object|U?Int128)\b", str(dtype)):
                raise ConfigError(f"column {name!r} is {dtype}, which Arrow has no type for; cast it, or drop it")
        if kind == "LazyFrame":
            return (frame.to_arrow() for frame in source.collect_batches())
    if hasattr(source, "iloc") and source.ndim == 2:
        return [source]
    if isinstance(source, pa.Table | pa.RecordBatch):
        return slices(source)
    if hasattr(source, "to_batches"):
        return source.to_batches()  # type: ignore[no-any-return]
    if hasattr(source, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(source)  # type: ignore[no-any-return]
    raise ConfigError(f"expected a pandas, Arrow, polars, Hugging Face, Spark or Dask frame, got {kind}")


def _returned(out: Any) -> tuple[str, str]:
    if not isinstance(out, str | os.PathLike):
        return os.fspath(out[0] or ""), os.fspath(out[1] or "")
    return (os.fspath(out), "") if isinstance(open_store(out), FolderStore) else ("", os.fspath(out))


def dataframe_to_mds(
    dataframe: Any,
    merge_index: bool = True,
    mds_kwargs: Mapping[str, Any] | None = None,
    udf_iterable: Callable[..., Iterable[Mapping[str, Any]]] | None = None,
    udf_kwargs: Mapping[str, Any] | None = None,
) -> tuple[str, str]:
    """Write a frame as an MDS dataset, in order. Return `(local, remote)`, with `""` for the one that is not used.

    Args:
        dataframe: From pandas, pyarrow (a table, reader or dataset), polars, Hugging Face datasets, Spark or Dask.
            Spark and Dask write their partitions on their own workers, which must be able to reach `out`.
        merge_index: Write one index for all of it. If false, each partition's folder gets its own.
        mds_kwargs: `MDSWriter`'s arguments. `out` is required, `compression` defaults to zstd, and without `columns`
            the encodings are inferred.
        udf_iterable: Takes a pandas frame, a piece of the whole, and yields samples.
        udf_kwargs: More arguments for it.
    """
    options = {"compression": "zstd", **(mds_kwargs or {})}
    if not options.get("out"):
        raise ConfigError("mds_kwargs must say where to write, as in {'out': 'data'}")
    if not merge_index and options.get("mode") == "append":
        raise ConfigError("mode='append' adds to one index, so it needs merge_index=True")
    schema = Schema.of(options.pop("columns", None))
    udf = udf_iterable and Shipped(partial(udf_iterable, **(udf_kwargs or {})))
    cluster = clusters.cluster_of(dataframe, schema.declared if schema.closed and not udf else None)
    frames = () if cluster else _local_frames(dataframe)
    with PartitionedWrite(schema, options, resumable=False) as write:
        writer = FrameWriter(write.target, udf)
        parts = cluster.write(writer) if cluster else [writer(0, frames)]
        write.publish(parts, cluster or Workers(1), merged=merge_index)
    return _returned(options["out"])
