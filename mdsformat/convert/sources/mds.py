"""MDS datasets, read in order and past the cache."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mdsformat.convert.batch import Batch, counting_from
from mdsformat.convert.kinds import Kinds, unpack_type
from mdsformat.convert.sources.files import File
from mdsformat.convert.sources.piece import Format, Piece, Request
from mdsformat.convert.workers import Workers
from mdsformat.encodings.numbers import Scalar
from mdsformat.errors import CorruptDataError
from mdsformat.format.decoder import SampleDecoder
from mdsformat.format.index import INDEX_NAME, FileInfo, ShardInfo
from mdsformat.format.shard import load_shard
from mdsformat.storage.origin import first_present
from mdsformat.storage.store import Store


def fetch_shard(store: Store, info: ShardInfo) -> tuple[bytes, NDArray[np.int64], str]:
    """Return a checked, uncompressed shard, its offsets, and its name for errors."""

    def load(file: FileInfo) -> tuple[bytes, NDArray[np.int64], str]:
        where = store.where(file.basename)
        return *store.read_checked(file.basename, lambda data: load_shard(data, file, info, where)), where

    found: tuple[bytes, NDArray[np.int64], str] = first_present(info, load)[1]
    return found


def arrow_extras(kinds: Kinds) -> dict[str, Any]:
    """What an index records so that `to_arrow` can give back the source's column order and types."""
    return {"arrow": [[name, kind.arrow and base64.b64encode(kind.arrow).decode()] for name, kind in kinds.items()]}


def _arrow_types(extras: Mapping[str, Any], where: str) -> dict[str, Any]:
    try:
        return {name: text and unpack_type(base64.b64decode(text)) for name, text in extras.get("arrow", ())}
    except (ValueError, TypeError, LookupError, OSError, pa.ArrowException) as error:
        raise CorruptDataError(f"{where}: its record of Arrow types is damaged: {error}") from error


@dataclass(frozen=True)
class MdsFormat(Format):
    """Its files are indexes."""

    allow_unsafe: bool

    def pieces(self, files: Sequence[File], request: Request, workers: Workers) -> list[Piece]:
        pieces: list[Piece] = []
        for file in files:
            folder = file.name.removesuffix(INDEX_NAME).rstrip("/")
            index = file.store.read_index(folder)[0]
            extras = {key: value for key, value in index.extras.items() if key == "arrow"}
            for info in (info.under(folder) for info in index if info.samples):
                shard = File(file.store, info.raw_data.basename, file.stat)
                pieces.append(Shard(shard, info.raw_data.bytes, info, extras, self.allow_unsafe))
        return pieces


@dataclass(frozen=True)
class Shard(Piece):
    info: ShardInfo
    extras: Mapping[str, Any]
    allow_unsafe: bool

    def batches(self, columns: tuple[str, ...] | None) -> Iterator[Batch]:
        decoder = SampleDecoder(self.info, columns, self.allow_unsafe, str(self.file))
        types = _arrow_types(self.extras, self.file.store.where(INDEX_NAME))
        order = [name for name in dict.fromkeys([*types, *decoder.names]) if name in decoder.names]
        raw, offsets, where = fetch_shard(self.file.store, self.info)
        first = 0
        for length, found in decoder.decode_shard(raw, offsets, where):
            scalars = {name for name in order if isinstance(decoder.encodings[name], Scalar)}
            values = {name: np.array(found[name]) if name in scalars else found[name] for name in order}
            known = {name: types[name] for name in order if types.get(name) is not None}
            yield Batch(values, length, counting_from(where, first), known)
            first += length
