"""Writing Parquet and JSON files, each of which appears whole or not at all."""

import base64
import datetime as dt
import gzip
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from compression import zstd
from contextlib import closing, contextmanager, nullcontext, suppress
from decimal import Decimal
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from mdsformat.convert.batch import Batch
from mdsformat.convert.sources.files import codec_of, format_of, suffix_of
from mdsformat.convert.tables import image_file, to_table
from mdsformat.encodings.arrays import is_tensor
from mdsformat.encodings.images import is_image
from mdsformat.encodings.json import Json
from mdsformat.errors import ConfigError, EncodeError, ExistsError, MDSError, NotFoundError
from mdsformat.storage import urls
from mdsformat.storage.files import replacing
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.store import Store
from mdsformat.storage.urls import Location
from mdsformat.writing.names import JOURNAL
from mdsformat.writing.progress import progress

_ROW_GROUP_BYTES = 1 << 26

Write = Callable[[Iterable[Batch], BinaryIO, str], None]


def write_parquet(schema: Any, batches: Iterable[Batch], file: BinaryIO, name: str) -> None:
    import pyarrow.parquet as pq  # slow to import

    try:
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            tables: list[Any] = []
            for batch in batches:
                tables.append(to_table(batch, schema))
                if sum(table.nbytes for table in tables) > _ROW_GROUP_BYTES:
                    writer.write_table(pa.concat_tables(tables))
                    tables = []
            if tables:
                writer.write_table(pa.concat_tables(tables))
    except pa.ArrowException as error:
        raise EncodeError(f"Parquet cannot hold these columns: {error}") from error


def _as_text(value: Any) -> Any:
    """Spell the values that JSON has no type for."""
    if is_tensor(value) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_as_text, value))
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: _as_text(item) for key, item in value.items()}
        return _as_text(list(value.items()))
    if isinstance(value, bytes) or is_image(value):
        return base64.b64encode(value if isinstance(value, bytes) else image_file(value)).decode()
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        nanos = (value.days * 86_400 + value.seconds) * 10**9 + value.microseconds * 1000
        seconds = Decimal(nanos + getattr(value, "nanoseconds", 0)).scaleb(-9).normalize()
        return f"{'-' * (seconds < 0)}PT{abs(seconds):f}S"
    return str(value) if isinstance(value, Decimal | np.generic) else value


def json_line(row: Mapping[str, Any]) -> bytes:
    try:
        return Json().encode(row)
    except TypeError:
        return Json().encode(_as_text(row))


def _json_lines(batch: Batch) -> bytes:
    """The last line has no end."""
    rows, lines = list(batch.rows()), list[bytes]()
    with suppress(TypeError, ValueError):
        return Json().encode_lines(rows)[0][:-1]
    try:
        lines.extend(map(json_line, rows))
    except (TypeError, ValueError, RecursionError) as error:
        raise EncodeError(f"{batch.where(len(lines))}: {error}") from error
    return b"\n".join(lines)


def write_json(batches: Iterable[Batch], file: BinaryIO, name: str) -> None:
    is_array, codec = suffix_of(name) == ".json", codec_of(name)
    packed: Any = nullcontext(file)
    if codec:
        packed = gzip.open(file, "wb", 6) if codec == "gz" else zstd.open(file, "wb")
    with packed as out:
        out.write(b"[" * is_array)
        between, before = b",\n" if is_array else b"\n", b"\n" * is_array
        for batch in batches:
            if batch.length:
                out.write(before + _json_lines(batch).replace(b"\n", between))
                before = between
        out.write(b"\n]\n" if is_array else b"\n" * (before == between))


@contextmanager
def _creating(store: Store, name: str) -> Iterator[BinaryIO]:
    if isinstance(store, FolderStore):
        with replacing(store.path / name) as file:
            yield file
        return
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        store.write(name, [file.read()])


def export(
    partitions: Sequence[Iterable[Batch]],
    write: Write,
    suffix: str,
    out: Location,
    overwrite: bool,
    options: Mapping[str, Any] | None,
) -> int:
    """Write one file if `out` is named like one, or else a file for each partition. Return the number of samples."""
    samples, bar = 0, progress(None, "sample")

    def counted(batches: Iterable[Batch]) -> Iterator[Batch]:
        nonlocal samples
        for batch in batches:
            yield batch
            samples += batch.length
            bar.update(batch.length)

    folder, name = urls.split(out)
    with closing(bar):
        if format_of(name) is None:
            _export_folder(list(map(counted, partitions)), write, suffix, urls.open_store(out, options))
        else:
            batches = counted(chain.from_iterable(partitions))
            _export_file(batches, write, suffix, urls.open_store(folder, options), name, overwrite)
    return samples


def _export_file(batches: Iterable[Batch], write: Write, suffix: str, store: Store, name: str, overwrite: bool) -> None:
    if format_of(name) != format_of(f"_{suffix}") or (codec_of(name) and suffix == ".parquet"):
        raise ConfigError(f"{name} is not a name for a {suffix} file")
    with suppress(NotFoundError):
        if not overwrite and store.stat(name):
            raise ExistsError(f"{store.where(name)} exists; pass overwrite=True, or write elsewhere")
    with _creating(store, name) as file:
        write(batches, file, name)


def _export_folder(partitions: Sequence[Iterable[Batch]], write: Write, suffix: str, store: Store) -> None:
    if store.list():
        raise ExistsError(f"{store.where()} is not empty; remove it, or write elsewhere")
    names = [f"part.{number:05d}{suffix}" for number in range(len(partitions))]
    # Until this mark is gone, our readers refuse the folder.
    store.write(JOURNAL, [b"{}"], exclusive=True)
    try:
        for name, batches in zip(names, partitions):
            with _creating(store, name) as file:
                write(batches, file, name)
    except BaseException:
        with suppress(MDSError):
            for name in [*names, JOURNAL]:
                store.delete(name)
        raise
    store.delete(JOURNAL)
