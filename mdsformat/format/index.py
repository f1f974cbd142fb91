"""`index.json`: parsed, checked, and held in flat arrays that forked workers share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from mdsformat.encodings.base import Buffer
from mdsformat.errors import ConfigError, CorruptDataError
from mdsformat.format import compression, hashes

INDEX_NAME = "index.json"
# Offsets are uint32.
MAX_SHARD_BYTES = (1 << 32) - 1
MAX_INDEX_BYTES = 1 << 30

_Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_SHARD_BYTES)]


class FileInfo(msgspec.Struct, frozen=True, gc=False):
    basename: str
    bytes: Annotated[int, msgspec.Meta(ge=0, le=2 * MAX_SHARD_BYTES)]
    hashes: dict[str, str] = {}

    @classmethod
    def of(cls, basename: str, pieces: Sequence[Buffer], algorithms: Iterable[str]) -> FileInfo:
        return cls(basename, sum(map(len, pieces)), {name: hashes.digest(name, pieces) for name in algorithms})

    def checked(self, pieces: Iterable[Buffer], algorithm: str | None, where: str) -> Iterator[Buffer]:
        """Pass a file's pieces through, and fail at the end unless its size and hash are the recorded ones."""
        size, state = 0, hashes.new(algorithm) if algorithm else None
        for piece in pieces:
            size += len(piece)
            if state:
                state.update(piece)
            yield piece
        self.check_size(size, where)
        if state and algorithm and (found := state.hexdigest()) != self.hashes[algorithm].lower():
            raise CorruptDataError(
                f"{where}: its {algorithm} is {found} and the index says {self.hashes[algorithm]}; "
                "the file is damaged, or was rewritten after the index was read"
            )

    def check(self, pieces: Iterable[Buffer], algorithm: str | None, where: str) -> None:
        for _ in self.checked(pieces, algorithm, where):
            pass

    def check_size(self, size: int, where: str) -> None:
        if size != self.bytes:
            raise CorruptDataError(f"{where}: has {size} bytes and the index says {self.bytes}; it is cut or damaged")


class ShardConfig(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """What a shard records about itself."""

    column_names: tuple[str, ...]
    column_encodings: tuple[str, ...]
    column_sizes: tuple[_Size | None, ...]
    compression: str | None = None
    hashes: tuple[str, ...] = ()
    size_limit: int | float | str | None = None
    format: str = "mds"
    version: int = 2

    @property
    def columns(self) -> dict[str, str]:
        return dict(zip(self.column_names, self.column_encodings))

    def to_bytes(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), sort_keys=True).encode()

    def check(self) -> None:
        names = self.column_names
        if self.version != 2:
            raise ValueError(f"shard version {self.version} is not supported")
        if not len(set(names)) == len(names) == len(self.column_encodings) == len(self.column_sizes) > 0:
            raise ValueError("column names, encodings and sizes do not line up")
        if self.compression:
            compression.extension(self.compression)


class ShardInfo(ShardConfig, frozen=True, gc=False, kw_only=True):
    """A shard's entry in the index."""

    samples: _Size
    raw_data: FileInfo
    zip_data: FileInfo | None = None

    @classmethod
    def of(cls, config: ShardConfig, samples: int, raw: FileInfo, zipped: FileInfo | None) -> ShardInfo:
        return cls(**msgspec.structs.asdict(config), samples=samples, raw_data=raw, zip_data=zipped)

    @property
    def config(self) -> ShardConfig:
        return ShardConfig(**{name: getattr(self, name) for name in ShardConfig.__struct_fields__})

    @property
    def files(self) -> list[FileInfo]:
        """The forms in which the shard may be stored, the compressed one first."""
        return [self.zip_data, self.raw_data] if self.zip_data else [self.raw_data]

    def under(self, folder: str) -> ShardInfo:
        """Return the entry as an index in a parent of `folder` lists it."""
        if not folder:
            return self
        moved = [msgspec.structs.replace(file, basename=f"{folder}/{file.basename}") for file in self.files]
        return msgspec.structs.replace(self, raw_data=moved[-1], zip_data=moved[0] if self.zip_data else None)


class _Document(msgspec.Struct):
    shards: list[ShardInfo]
    version: int
    mdsformat: dict[str, Any] = {}


class _Format(msgspec.Struct):
    format: str = "mds"


class _Formats(msgspec.Struct):
    shards: list[_Format] = []


def _check_entry(entry: ShardInfo) -> None:
    for file in entry.files:
        name = file.basename
        if not name or name[0] == "/" or "\0" in name or "://" in name or (".." in name and ".." in name.split("/")):
            raise ValueError(f"the basename {name!r} does not stay inside the dataset's folder")
    if not 8 + 4 * entry.samples <= entry.raw_data.bytes <= MAX_SHARD_BYTES:
        raise ValueError(f"{entry.raw_data.basename} cannot hold {entry.samples} samples in its declared size")
    if entry.zip_data and not entry.compression:
        raise ValueError(f"{entry.zip_data.basename} has no compression named")


def _parse(data: bytes) -> _Document:
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        document = msgspec.json.decode(data, type=_Document)
        formats = {entry.format for entry in document.shards}
    except msgspec.ValidationError:
        formats = {entry.format for entry in msgspec.json.decode(data, type=_Formats).shards}
        if formats <= {"mds"}:
            raise
    if others := formats - {"mds"}:
        raise ValueError(f"it lists shards in the {min(others)!r} format, and only MDS is read here")
    if document.version != 2:
        raise ValueError(f"index version {document.version} is not supported")
    return document


_decode_files = msgspec.msgpack.Decoder(tuple[FileInfo, FileInfo | None]).decode


class Index(Sequence[ShardInfo]):
    """The shards of one dataset. An entry becomes an object only when it is asked for."""

    def __init__(self, entries: Sequence[ShardInfo], extras: Mapping[str, Any] | None = None) -> None:
        self.extras = dict(extras or {})
        self.samples = np.array([entry.samples for entry in entries], np.int64)
        self.raw_bytes = np.array([entry.raw_data.bytes for entry in entries], np.int64)
        self.zip_bytes = np.array([entry.zip_data.bytes if entry.zip_data else 0 for entry in entries], np.int64)
        numbers: dict[tuple[Any, ...], int] = {}
        fields = len(ShardConfig.__struct_fields__)
        keys = [msgspec.structs.astuple(entry)[:fields] for entry in entries]
        self.config_of = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
        self.configs = [ShardConfig(**dict(zip(ShardConfig.__struct_fields__, key))) for key in numbers]
        packed = [msgspec.msgpack.encode((entry.raw_data, entry.zip_data)) for entry in entries]
        self._files, self._ends = b"".join(packed), np.cumsum([0, *map(len, packed)])
        self.all_hashed = all(entry.raw_data.hashes for entry in entries)
        # Identifies the samples wherever they are stored, so it leaves out the names of the files.
        content = [(e.samples, e.raw_data.bytes, e.raw_data.hashes) for e in entries if e.samples]
        columns = [config.columns for config in self.configs]
        self.fingerprint = hashes.digest("xxh3_64", [msgspec.msgpack.encode([content, columns], order="sorted")])

    @classmethod
    def parse(cls, data: bytes, where: str) -> Index:
        try:
            document = _parse(data)
            for entry in document.shards:
                _check_entry(entry)
            index = cls(document.shards, document.mdsformat)
            for config in index.configs:
                config.check()
        except (ValueError, RecursionError, OverflowError, ConfigError, msgspec.MsgspecError) as error:
            raise CorruptDataError(f"{where}: not a usable MDS index: {error}") from error
        return index

    def same_shards(self, other: Index) -> bool:
        return (self.fingerprint, self._files) == (other.fingerprint, other._files)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[i] for i in range(len(self))[number]]
        number = range(len(self))[number]
        raw, zipped = _decode_files(self._files[self._ends[number] : self._ends[number + 1]])
        return ShardInfo.of(self.configs[self.config_of[number]], int(self.samples[number]), raw, zipped)


def shared_extras(all_extras: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return what still holds once the shards of several indexes are listed together."""
    first = all_extras[0] if all_extras else {}
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in all_extras)}


def index_bytes(entries: Iterable[ShardInfo], extras: Mapping[str, Any] | None = None) -> bytes:
    """Serialise an index. Anything of ours goes under one top-level key, where other readers ignore it."""
    document = {"shards": msgspec.to_builtins(list(entries)), "version": 2}
    return json.dumps(document | ({"mdsformat": extras} if extras else {}), sort_keys=True).encode()
