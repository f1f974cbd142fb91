"""What no library can beat: the copy, the codec or the image decoder alone, in samples per second."""

import io
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import zstandard
from PIL import Image

from benchmarks.timing import seconds
from mdsformat import RandomAccessDataset


def _rate(count, action):
    return count / median(seconds(action) for _ in range(3))


def _on_two_threads(function, items):
    with ThreadPoolExecutor(2) as pool:
        for _ in pool.map(function, items):
            pass


def _inflate(data):
    stream, buffer = zstandard.ZstdDecompressor().stream_reader(data), bytearray(1 << 20)
    while stream.readinto(buffer):
        pass


def _store(folder, data):
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.write(data)


def limit(task, folder, samples):
    """`folder` holds our copy of the samples."""
    shards = RandomAccessDataset(folder).shards[:8]
    count, files = sum(s.samples for s in shards), [Path(folder, s.files[0].basename).read_bytes() for s in shards]
    if task != "write" and "image" in samples[0]:
        some = samples[:1000]
        return _rate(len(some), lambda: [Image.open(io.BytesIO(s["image"])).load() and None for s in some])
    if shards[0].compression and task == "write":
        raw = list(map(zstandard.decompress, files))
        return _rate(count, lambda: _on_two_threads(lambda data: len(zstandard.compress(data)), raw))
    if shards[0].compression:
        return _rate(count, lambda: _on_two_threads(_inflate, files))
    if task == "write":
        with tempfile.TemporaryDirectory(dir=Path(folder).parent) as out:
            return _rate(count, lambda: _on_two_threads(partial(_store, out), files))
    data, size = b"".join(files), sum(map(len, files)) // count
    places = (np.random.default_rng(0).permutation(count) * size).tolist()
    return _rate(count, lambda: sum(len(data[at : at + size]) for at in places))
