"""A shard's header: the sample count, the offsets and the config."""

from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from mdsformat.encodings.base import Buffer
from mdsformat.encodings.block import Block
from mdsformat.errors import CorruptDataError
from mdsformat.format import compression, hashes
from mdsformat.format.index import MAX_SHARD_BYTES, FileInfo, ShardConfig, ShardInfo


def header_size(samples: int, config: bytes) -> int:
    return 8 + 4 * samples + len(config)


def pack_header(ends: NDArray[np.uint32], config: bytes) -> bytes:
    """Build the header for samples that end at `ends`, counted from the first sample's start."""
    table = np.zeros(len(ends) + 2, "<u4")
    table[2:] = ends
    table += header_size(len(ends), config)
    table[0] = len(ends)
    return table.tobytes() + config


def read_offsets(data: Buffer, where: str) -> memoryview:
    """Return where each sample starts, and where the last one ends, once they are known to be sound."""
    count = int.from_bytes(data[:4], "little")
    table_end = 8 + 4 * count
    if table_end > len(data):
        raise CorruptDataError(f"{where}: {len(data)} bytes cannot hold the {count} samples that it declares")
    offsets = np.frombuffer(data, "<u4", count + 1, 4)
    if offsets[0] < table_end or offsets[-1] != len(data) or (offsets[1:] < offsets[:-1]).any():
        raise CorruptDataError(f"{where}: its sample offsets are out of order or miss the end; it is cut or damaged")
    return memoryview(data)[4:table_end].cast("I")


def find_samples(shards: Block, rows: NDArray[np.int64]) -> Block:
    """Narrow each entry from a whole shard to one of its rows."""
    starts, ends = shards.gather(4 + 4 * rows, 8).view("<u4").T
    # The offsets were sound when their shard was opened, but its file may have been written to since.
    return shards.narrowed(starts, ends)


def excerpt(data: memoryview, offsets: memoryview, rows: NDArray[np.int64]) -> tuple[bytes, NDArray[np.int64]]:
    """Copy these rows into a shard with no config. Return that, and their rows in it."""
    kept, places = np.unique(rows, return_inverse=True)
    samples = [data[offsets[row] : offsets[row + 1]] for row in kept.tolist()]
    return b"".join([pack_header(np.cumsum(list(map(len, samples)), dtype=np.uint32), b""), *samples]), places


def read_config(data: Buffer, offsets: memoryview, where: str) -> ShardConfig:
    try:
        config = msgspec.json.decode(data[4 + 4 * len(offsets) : offsets[0]], type=ShardConfig)
        config.check()
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise CorruptDataError(f"{where}: its description of itself is damaged: {error}") from error
    return config


def check_shard(data: Buffer, info: ShardInfo, where: str) -> memoryview:
    """Hold an uncompressed shard to its entry in the index, and return its offsets."""
    info.raw_data.check_size(len(data), where)
    offsets = read_offsets(data, where)
    if len(offsets) - 1 != info.samples:
        raise CorruptDataError(f"{where}: holds {len(offsets) - 1} samples and the index says {info.samples}")
    # Names and encodings are not compared: people rename columns by editing the index.
    if (sizes := read_config(data, offsets, where).column_sizes) != info.column_sizes:
        raise CorruptDataError(f"{where}: its column sizes are {sizes} and the index says {info.column_sizes}")
    return offsets


def raw_pieces(data: Buffer, file: FileInfo, info: ShardInfo, where: str) -> Iterable[Buffer]:
    """Return the uncompressed shard, given the contents of one of its files."""
    if file is info.raw_data or info.compression is None:
        return [data]
    return compression.decompress(info.compression, data, info.raw_data.bytes, where)


def load_shard(
    data: Buffer, file: FileInfo, info: ShardInfo, where: str, every_hash: bool = False
) -> tuple[bytes, NDArray[np.int64]]:
    """Check the contents of one of a shard's files, and return the uncompressed shard and its offsets."""
    file.check_size(len(data), where)
    raw = b"".join(raw_pieces(data, file, info, where))
    for recorded, content in {id(file): (file, data), id(info.raw_data): (info.raw_data, raw)}.values():
        for algorithm in hashes.known(recorded.hashes)[: None if every_hash else 1]:
            recorded.check([content], algorithm, where)
    return raw, np.array(check_shard(raw, info, where), np.int64)


def describe_shard(data: Buffer, basename: str, where: str) -> ShardInfo:
    """Work out the index entry of a shard file from the file alone."""
    raw_name, _, suffix = basename.rpartition(".")
    if suffix in compression.EXTENSIONS:
        raw: Buffer = b"".join(compression.decompress(suffix, data, MAX_SHARD_BYTES, where))
    else:
        raw, raw_name = data, basename
    offsets = read_offsets(raw, where)
    config = read_config(raw, offsets, where)
    zipped = None if raw is data else FileInfo.of(basename, [data], config.hashes)
    return ShardInfo.of(config, len(offsets) - 1, FileInfo.of(raw_name, [raw], config.hashes), zipped)
