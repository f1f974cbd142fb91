"""Shard compression. Decompression stops at the size that the index declares."""

import bz2
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import zstandard

from mdsformat.encodings.base import Buffer
from mdsformat.errors import ConfigError, CorruptDataError, MDSError, require

# Small enough to stay in the processor's cache between decompressing, hashing and writing.
_PIECE = 1 << 20
_ZSTD_THREADS = 4
# These shard sizes are cut into `_ZSTD_THREADS` jobs on any machine. zstd's own, of 8 MiB or more, suit larger ones.
_CUT_EVENLY = range(1 << 20, 1 << 25)


def _read_pieces(stream: Any) -> Iterator[bytes]:
    with stream:
        while piece := stream.read(_PIECE):
            yield piece


def _zstd(pieces: list[Buffer], level: int, threaded: bool) -> list[Buffer]:
    size = sum(map(len, pieces))
    return (_zstd_on_threads if threaded and size >= _CUT_EVENLY.start else _zstd_at_once)(pieces, size, level)


def _zstd_at_once(pieces: list[Buffer], size: int, level: int) -> list[Buffer]:
    """One call is up to a fifth faster than a stream, if it needs few fresh pages. Arrow's pool keeps most."""
    import pyarrow as pa  # slow to import

    whole = pa.allocate_buffer(size)
    with pa.FixedSizeBufferWriter(whole) as file:
        pieces.reverse()
        while pieces:
            file.write(pieces.pop())
    return [memoryview(pa.Codec("zstd", level).compress(whole)).cast("B")]


def _zstd_on_threads(pieces: list[Buffer], size: int, level: int) -> list[Buffer]:
    # The output is the same for any number of threads from one up.
    threads = min(os.process_cpu_count() or 1, _ZSTD_THREADS)
    job_size = -(-size // _ZSTD_THREADS) if size in _CUT_EVENLY else 0
    settings = zstandard.ZstdCompressionParameters(compression_level=level, threads=threads, job_size=job_size)
    stream: Any = zstandard.ZstdCompressor(compression_params=settings).chunker(size, _PIECE)
    return [*chain.from_iterable(map(stream.compress, pieces)), *stream.finish()]


def _unzstd(data: Buffer, limit: int) -> Iterator[bytes]:
    return _read_pieces(zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True))


def _unbrotli(data: Buffer, limit: int) -> Iterator[bytes]:
    stream = require("brotli", "codecs").Decompressor()
    piece = stream.process(bytes(data), output_buffer_limit=_PIECE)
    while piece:
        yield piece
        piece = b"" if stream.is_finished() else stream.process(b"", output_buffer_limit=_PIECE)


def _unsnappy(data: Buffer, limit: int) -> Iterator[bytes]:
    snappy = require("cramjam", "codecs").snappy
    # No snappy block expands by more than this, whatever its header claims.
    if snappy.decompress_raw_len(data) > min(limit, 32 * len(data)):
        raise ValueError(f"inflates past its declared size of {limit} bytes")
    yield bytes(snappy.decompress_raw(data))


@dataclass(frozen=True)
class _Codec:
    compress: Callable[[list[Buffer], int, bool], list[Buffer]]
    decompress: Callable[[Buffer, int], Iterator[bytes]]
    levels: range = range(0)
    default_level: int = 0


_CODECS = {
    "zstd": _Codec(_zstd, _unzstd, range(1, 23), 3),
    "gz": _Codec(
        lambda pieces, level, _: [zlib.compress(b"".join(pieces), level, wbits=31)],
        lambda data, _: _read_pieces(gzip.open(io.BytesIO(data))),
        range(10),
        9,
    ),
    "bz2": _Codec(
        lambda pieces, level, _: [bz2.compress(b"".join(pieces), level)],
        lambda data, _: _read_pieces(bz2.open(io.BytesIO(data))),
        range(1, 10),
        9,
    ),
    "br": _Codec(
        lambda pieces, level, _: [require("brotli", "codecs").compress(b"".join(pieces), quality=level)],
        _unbrotli,
        range(12),
        11,
    ),
    "snappy": _Codec(
        lambda pieces, *_: [bytes(require("cramjam", "codecs").snappy.compress_raw(b"".join(pieces)))], _unsnappy
    ),
}
EXTENSIONS = tuple(_CODECS)


def _parse(name: str) -> tuple[_Codec, int]:
    family, colon, level = name.partition(":")
    codec = _CODECS.get(family)
    if codec is None or (colon and level not in map(str, codec.levels)):
        choices = (f"{n} (levels {c.levels[0]}-{c.levels[-1]})" if c.levels else n for n, c in _CODECS.items())
        raise ConfigError(f"unknown compression {name!r}; use {', '.join(choices)}, as in 'zstd' or 'zstd:7'")
    return codec, int(level) if colon else codec.default_level


def extension(name: str) -> str:
    _parse(name)
    return name.partition(":")[0]


def compress(name: str, pieces: list[Buffer], threaded: bool = False) -> list[Buffer]:
    """This may empty `pieces`, so that their memory can take the next shard meanwhile."""
    codec, level = _parse(name)
    return codec.compress(pieces, level, threaded)


def decompress(name: str, data: Buffer, limit: int, where: str) -> Iterator[bytes]:
    """Yield the decompressed data in pieces, and fail as soon as it passes `limit` bytes."""
    size = 0
    try:
        for piece in _parse(name)[0].decompress(data, limit):
            size += len(piece)
            if size > limit:
                raise ValueError(f"inflates past its declared size of {limit} bytes")
            yield piece
    except MDSError:
        raise
    except Exception as error:  # every codec has errors of its own
        raise CorruptDataError(f"{where}: bad {name} data: {error}") from error
