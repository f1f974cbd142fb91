"""Write and stream training data in the MDS shard format."""

import importlib
from typing import TYPE_CHECKING, Any

from mdsformat.encodings.base import Encoding
from mdsformat.encodings.registry import register_encoding
from mdsformat.errors import (
    CacheError,
    ConfigError,
    CorruptDataError,
    EncodeError,
    ExistsError,
    ForbiddenError,
    MDSError,
    MissingExtraError,
    NotFoundError,
    SampleIndexError,
    StateError,
    StorageError,
    TaskError,
    UnknownEncodingError,
    UnknownLengthError,
    UnsafeDataError,
)

if TYPE_CHECKING:
    from mdsformat.convert.frames import dataframe_to_mds
    from mdsformat.convert.parallel import write_parallel
    from mdsformat.convert.readers import ReadOptions, read, read_csv, read_json, read_mds, read_parquet, read_pickle
    from mdsformat.convert.records import Records
    from mdsformat.pytorch.collation import collate
    from mdsformat.pytorch.dataset import StreamingDataset
    from mdsformat.pytorch.loader import StreamingDataLoader
    from mdsformat.reading.random_access import LocalDataset, RandomAccessDataset
    from mdsformat.reading.sample import Sample
    from mdsformat.reading.stream import Stream
    from mdsformat.writing.merge import merge_index, rebuild_index
    from mdsformat.writing.verify import Verification, verify
    from mdsformat.writing.writer import MDSWriter

# These are imported when they are first used, so that a program or a worker pays only for what it needs.
_LAZY = {
    "dataframe_to_mds": "convert.frames",
    "write_parallel": "convert.parallel",
    "Records": "convert.records",
    **dict.fromkeys(
        ("ReadOptions", "read", "read_csv", "read_json", "read_mds", "read_parquet", "read_pickle"), "convert.readers"
    ),
    "collate": "pytorch.collation",
    "StreamingDataset": "pytorch.dataset",
    "StreamingDataLoader": "pytorch.loader",
    **dict.fromkeys(("LocalDataset", "RandomAccessDataset"), "reading.random_access"),
    "Sample": "reading.sample",
    "Stream": "reading.stream",
    **dict.fromkeys(("merge_index", "rebuild_index"), "writing.merge"),
    **dict.fromkeys(("Verification", "verify"), "writing.verify"),
    "MDSWriter": "writing.writer",
}

__all__ = [
    "CacheError",
    "ConfigError",
    "CorruptDataError",
    "EncodeError",
    "Encoding",
    "ExistsError",
    "ForbiddenError",
    "LocalDataset",
    "MDSError",
    "MDSWriter",
    "MissingExtraError",
    "NotFoundError",
    "RandomAccessDataset",
    "ReadOptions",
    "Records",
    "Sample",
    "SampleIndexError",
    "StateError",
    "StorageError",
    "Stream",
    "StreamingDataLoader",
    "StreamingDataset",
    "TaskError",
    "UnknownEncodingError",
    "UnknownLengthError",
    "UnsafeDataError",
    "Verification",
    "collate",
    "dataframe_to_mds",
    "merge_index",
    "read",
    "read_csv",
    "read_json",
    "read_mds",
    "read_parquet",
    "read_pickle",
    "rebuild_index",
    "register_encoding",
    "verify",
    "write_parallel",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'mdsformat' has no attribute {name!r}")
        return globals().setdefault(name, getattr(importlib.import_module(f"mdsformat.{_LAZY[name]}"), name))

    def __dir__() -> list[str]:
        return __all__
