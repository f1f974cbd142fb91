"""One family of readers. All take the same arguments, and return `Records`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypedDict, Unpack

import numpy as np

from mdsformat.convert.part_writer import Schema
from mdsformat.convert.records import BLOCKSIZE, Records
from mdsformat.convert.sources.csv import CsvFormat
from mdsformat.convert.sources.files import File, Paths, each, find_files, format_of, suffix_of
from mdsformat.convert.sources.json import JsonFormat
from mdsformat.convert.sources.mds import MdsFormat
from mdsformat.convert.sources.pickle import PickleFormat
from mdsformat.convert.sources.piece import Format, Request
from mdsformat.convert.sources.text import codec_name
from mdsformat.errors import ConfigError, CorruptDataError, MDSError, UnsafeDataError
from mdsformat.format.index import INDEX_NAME
from mdsformat.format.quantities import parse_bytes
from mdsformat.storage import urls
from mdsformat.storage.urls import Location

_DTYPE_NAMES = {"string": "str", "float": "float64", "boolean": "optional[bool]"}


class ReadOptions(TypedDict, total=False):
    """The arguments that every reader takes."""

    columns: Iterable[str] | None
    """Read only these."""
    dtype: Mapping[str, Any] | None
    """The type of some columns: an encoding's name, a NumPy dtype, or `str`, `int`, `float` or `bool`."""
    blocksize: int | str | None
    """How much input makes a partition. The default is 64 MiB; None cuts no file."""
    files_per_partition: int | None
    """Make partitions of this many whole files, in place of `blocksize`."""
    add_filename: bool | str
    """Add a column, named `filename` or as given, with each sample's file below the folder that was read."""
    storage_options: Mapping[str, Any] | None
    """Settings for the storage client."""


def _encoding_of(name: str, dtype: Any) -> str:
    if not isinstance(dtype, str):
        try:
            dtype = dtype.__name__ if dtype in (str, bytes) else np.dtype(dtype).name
        except TypeError:
            raise ConfigError(f"dtype of {name!r}: {dtype!r} is not an encoding's name or a NumPy type") from None
    # pandas writes its nullable numbers with a capital.
    return f"optional[{dtype.lower()}]" if dtype[:1] in "IUF" else str(_DTYPE_NAMES.get(dtype, dtype))


def _records(kind: Format, files: Sequence[File], options: ReadOptions) -> Records:
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise ConfigError(f"{min(unknown)}= is not an argument of the reader for {files[0]}")
    given, dtype, count = options.get("columns"), options.get("dtype") or {}, options.get("files_per_partition")
    columns = None if given is None else (given,) if isinstance(given, str) else tuple(given)
    if columns == () or not isinstance(dtype, Mapping) or (count is not None and count < 1):
        raise ConfigError("columns cannot be empty, dtype must be a dict by column, and files_per_partition positive")
    encodings = {name: _encoding_of(name, own) for name, own in dtype.items() if name in (columns or dtype)}
    Schema.of(None, encodings)
    size = options.get("blocksize", BLOCKSIZE)
    blocksize = None if size is None or count else max(parse_bytes("blocksize", size), 1)
    extra = options.get("add_filename")
    return Records(
        kind, files, Request(columns, encodings, blocksize), count, "filename" if extra is True else extra or None
    )


def read_json(paths: Paths, *, encoding: str = "utf-8", **options: Unpack[ReadOptions]) -> Records:
    """Read JSON files that hold a record on each line, or one array of records."""
    files = find_files(paths, "json", options.get("storage_options"))
    return _records(JsonFormat(codec_name(encoding)), files, options)


def read_csv(
    paths: Paths,
    *,
    sep: str | None = None,
    encoding: str = "utf-8",
    skiprows: int | None = None,
    names: Sequence[str] | None = None,
    decimal: str = ".",
    **options: Unpack[ReadOptions],
) -> Records:
    """Read CSV files.

    Args:
        paths: A file, folder, glob or URL, or a list of them.
        sep: The separator. By default a comma, semicolon, tab or bar is recognised.
        encoding: The text encoding.
        skiprows: How many lines stand above the header. By default a title is recognised.
        names: The columns of files that have no header.
        decimal: The decimal mark, `.` or `,`.
        **options: See `ReadOptions`.
    """
    kind = CsvFormat(codec_name(encoding), sep, skiprows, None if names is None else tuple(names), decimal)
    return _records(kind, find_files(paths, "csv", options.get("storage_options")), options)


def read_parquet(paths: Paths, *, filters: Any = None, **options: Unpack[ReadOptions]) -> Records:
    """Read Parquet files. `filters` is an Arrow expression, or a list such as `[("lang", "==", "en")]`."""
    from mdsformat.convert.sources.parquet import ParquetFormat  # pyarrow.parquet is slow to import

    return _records(ParquetFormat(filters), find_files(paths, "parquet", options.get("storage_options")), options)


def read_pickle(paths: Paths, *, allow_unsafe_types: bool = False, **options: Unpack[ReadOptions]) -> Records:
    """Read pickled pandas frames or lists of dicts. That can run any code, so it needs `allow_unsafe_types=True`."""
    files = find_files(paths, "pickle", options.get("storage_options"))
    if not allow_unsafe_types:
        raise UnsafeDataError(
            f"{files[0]}: reading a pickle can run any code; pass allow_unsafe_types=True if you trust it"
        )
    return _records(PickleFormat(), files, options)


def _indexes(path: Location, options: Mapping[str, Any] | None) -> list[File]:
    return find_files(path if urls.split(path)[1] == INDEX_NAME else urls.join(path, INDEX_NAME), None, options)


def read_mds(paths: Paths, *, allow_unsafe_types: bool = False, **options: Unpack[ReadOptions]) -> Records:
    """Read MDS datasets, each given as its folder or its index."""
    files = [file for path in each(paths) for file in _indexes(path, options.get("storage_options"))]
    return _records(MdsFormat(allow_unsafe_types), files, options)


def _is_mds(path: Location, options: Mapping[str, Any] | None) -> bool:
    name = urls.split(path)[1]
    if name == INDEX_NAME or format_of(name) is None or os.path.isdir(path):
        with suppress(MDSError):
            file = _indexes(path, options)[0]
            with file.open() as data:
                return b'"shards"' in data.read(1 << 20)
    return False


def read(paths: Paths, **options: Any) -> Records:
    """Read files with the reader that their names call for. It takes that reader's arguments."""
    paths, storage = each(paths), options.get("storage_options")
    if all(_is_mds(path, storage) for path in paths):
        return read_mds(paths, **options)
    by_format = {format_of(file.name): file for file in find_files(paths, None, storage, quiet=True)}
    if None in by_format:
        unknown = by_format[None]
        if suffix_of(unknown.name) == ".mds":
            raise CorruptDataError(f"{unknown}: give the dataset's folder; if that has no index, merge or rebuild it")
        raise ConfigError(f"{unknown}: its name does not tell its format; leave it out with a glob, or name the format")
    if len(by_format) > 1:
        raise ConfigError(f"{' and '.join(map(str, by_format.values()))} differ in format; choose one with a glob")
    (kind,) = by_format
    if kind != "pickle":
        options.pop("allow_unsafe_types", None)
    return READERS[str(kind)](paths, **options)


READERS: dict[str, Callable[..., Records]] = {
    "json": read_json,
    "csv": read_csv,
    "parquet": read_parquet,
    "pickle": read_pickle,
    "mds": read_mds,
}
