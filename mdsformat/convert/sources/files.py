"""From paths, folders, globs and URLs to the files that they name. None is passed over in silence."""

import gzip
import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from compression import zstd
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from mdsformat.errors import ConfigError, CorruptDataError, NotFoundError
from mdsformat.format.index import INDEX_NAME
from mdsformat.storage import urls
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.store import FileStat, Store
from mdsformat.storage.urls import Location
from mdsformat.writing.names import JOURNAL, natural

logger = logging.getLogger("mdsformat")

Paths = Location | Iterable[Location]

SUFFIXES = {
    "json": (".json", ".jsonl", ".ndjson"),
    "csv": (".csv", ".tsv"),
    "parquet": (".parquet", ".pq", ".parq"),
    "pickle": (".pkl", ".pickle"),
}
_PACKED = re.compile(r"\.(gz|zst|zstd)$", re.IGNORECASE)
# Public corpora are packed with --long=31.
_LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
_MARKERS = re.compile(r"(^|/)(_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|\.DS_Store|.*\.crc)$")
_NOT_DATA = re.compile(r"(^|/)([._]|(readme|licen[cs]e)[^/]*$)|\.md$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?\[]")


def codec_of(name: str) -> str | None:
    match = _PACKED.search(name)
    return match and match[1].lower()


def suffix_of(name: str) -> str:
    return os.path.splitext(_PACKED.sub("", name))[1].lower()


def format_of(name: str) -> str | None:
    return next((kind for kind, suffixes in SUFFIXES.items() if suffix_of(name) in suffixes), None)


@dataclass(frozen=True)
class File:
    store: Store
    name: str
    """Its path below the folder that was given, or below the fixed part of the glob."""
    stat: FileStat

    def __str__(self) -> str:
        return self.store.where(self.name)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Give its contents, decompressed if its name says so."""
        with self.store.open(self.name, self.stat.size) as file:
            codec = codec_of(self.name)
            unpacked: Any = gzip.open(file) if codec == "gz" else codec and zstd.open(file, options=_LONG_WINDOW)
            try:
                yield unpacked or file
            except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
                raise CorruptDataError(f"{self}: is cut or damaged: {error}") from error
        if self.store.stat(self.name).size != self.stat.size:
            raise CorruptDataError(f"{self}: has changed since it was found; read it again once it is complete")


def each(paths: Paths) -> list[Location]:
    found = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not found or isinstance(paths, set | frozenset):
        raise ConfigError("give a path, folder, glob or URL, or a list of them")
    return found


def _one_file(path: Location, options: Mapping[str, Any] | None) -> File | None:
    folder, name = urls.split(path)
    if not name or folder.endswith(":/") or os.path.isdir(os.path.expanduser(path)):
        return None
    store = urls.open_store(folder, options)
    with suppress(NotFoundError):
        stat = store.stat(name)
        # Some object stores answer for a prefix as for an empty file.
        if stat.size != 0 or isinstance(store, FolderStore) or format_of(name):
            return None if isinstance(store, FolderStore) and (store.path / name).is_dir() else File(store, name, stat)
    return None


def _listing(path: Location, options: Mapping[str, Any] | None) -> tuple[list[File], bool]:
    """Return the files under a folder or those that match a glob, and whether it was a glob."""
    base, pattern = os.fspath(path), list[str]()
    while _WILDCARD.search(base) and not os.path.isdir(base) and not base.startswith(("http://", "https://")):
        base, name = urls.split(base)
        pattern.insert(0, name)
    store, glob = urls.open_store(base, options), "/".join(pattern)
    if store.url.startswith(("http://", "https://")):
        raise NotFoundError(f"{store.where()}: not found, and HTTP cannot list a folder; name the files")
    stats = store.list(deep=not glob or "/" in glob or "**" in glob)
    if JOURNAL in stats and INDEX_NAME not in stats:
        raise CorruptDataError(f"{store.where()}: the write of this folder has not finished")
    if not glob and any(name.startswith("_delta_log/") for name in stats):
        raise ConfigError(f"{store.where()}: is a Delta table, whose files hold deleted rows too; read it with Spark")
    if glob:
        from fsspec.utils import glob_translate  # fsspec is slow to import

        matches = re.compile(glob_translate(glob)).match
        stats = {name: stat for name, stat in stats.items() if matches(name)}
    return [File(store, name, stats[name]) for name in sorted(stats, key=natural)], bool(glob)


def find_files(paths: Paths, kind: str | None, options: Mapping[str, Any] | None, quiet: bool = False) -> list[File]:
    """A file that is named, or that matches a glob, is read whatever its suffix. A folder must hold only `kind`."""
    files: list[File] = []
    for path in each(paths):
        if file := _one_file(path, options):
            files.append(file)
            continue
        listed, is_glob = _listing(path, options)
        listed = [file for file in listed if not _MARKERS.search(file.name)]
        found = [file for file in listed if not _NOT_DATA.search(file.name)]
        if not quiet and (skipped := [file.name for file in listed if _NOT_DATA.search(file.name)]):
            logger.warning("%s: not read, as hidden or not data: %s", listed[0].store.where(), _some(skipped))
        if not found:
            raise NotFoundError(f"{urls.open_store(path, options).where()}: there is no such file, or no data in it")
        if not is_glob and kind and (others := [file.name for file in found if format_of(file.name) != kind]):
            raise ConfigError(
                f"{found[0].store.where()} also holds {_some(others)}, which would not be read as {kind}; choose the "
                f"files with a glob, such as **/*{SUFFIXES[kind][0]}*"
            )
        files += found
    if not quiet and (empty := [str(file) for file in files if file.stat.size == 0]):
        logger.warning("empty, and so without samples: %s", _some(empty))
    return files


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
