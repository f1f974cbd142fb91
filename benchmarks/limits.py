"""The work that every library has to do, alone and with no checks, in samples per second."""

import io
import mmap
import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import repeat
from pathlib import Path
from statistics import median

import msgspec
import numpy as np
import zstandard
from PIL import Image

from benchmarks.timing import seconds, warm_pages
from mdsformat import RandomAccessDataset


def _on_two_threads(function, items):
    with ThreadPoolExecutor(2) as pool:
        for _ in pool.map(function, items):
            pass


def store(folder, pieces, synced=False):
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.writelines(pieces)
        if synced:
            file.flush()
            os.fsync(file.fileno())


def inflated(data):
    stream, buffer = zstandard.ZstdDecompressor().stream_reader(data), memoryview(bytearray(1 << 20))
    while size := stream.readinto(buffer):
        yield buffer[:size]


def _copying(paths, count):
    """Seconds to copy one sample at random out of shards that were just mapped, with its place known."""
    maps, spans = [], []
    for number, path in enumerate(paths):
        with open(path, "rb") as file:
            maps.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        offsets = np.frombuffer(maps[-1], "<u4", int.from_bytes(maps[-1][:4], "little") + 1, 4)
        spans.append(np.stack([np.full(len(offsets) - 1, number), offsets[:-1], offsets[1:]], 1))
    places = np.random.default_rng(0).permutation(np.concatenate(spans))[:count].T.tolist()
    return seconds(lambda: sum(len(maps[n][a:b]) for n, a, b in zip(*places))) / len(places[0])


def _making(samples):
    """Seconds to make one sample's values: arrays empty, and text and lists by one call of msgspec for a batch."""
    arrays, plain = [], []
    for name, first in samples[0].items():
        if isinstance(first, np.ndarray):
            arrays.append([sample[name].shape for sample in samples])
        elif isinstance(first, str | list | dict):
            # From a copy, since msgspec leaves a string's UTF-8 cached in it.
            plain.append(msgspec.msgpack.encode(pickle.loads(pickle.dumps([sample[name] for sample in samples]))))

    def make():
        return [*map(msgspec.msgpack.decode, plain), *(list(map(np.empty, shapes, repeat("u1"))) for shapes in arrays)]

    return median(seconds(make) for _ in range(99)) / len(samples)


def _unmaking(samples):
    """Seconds to turn one sample into bytes, by one call of msgspec, with its arrays as buffers already."""
    plain = [
        {name: bytes(own) if isinstance(own, np.ndarray | bytes) else own for name, own in sample.items()}
        for sample in samples
    ]
    return median(seconds(lambda: list(map(msgspec.msgpack.encode, plain))) for _ in range(99)) / len(samples)


def limit(task, folder, samples, whole_job=False):
    """`folder` holds our copy of the samples. `whole_job` adds the files and the values to the codec's work."""
    dataset = RandomAccessDataset(folder)
    paths = [Path(folder, shard.files[0].basename) for shard in dataset.shards]
    writes, is_packed = task == "write", dataset.shards[0].compression
    if not writes and "image" in samples[0]:
        some = samples[:3000]
        return len(some) / seconds(lambda: [Image.open(io.BytesIO(s["image"])).load() and None for s in some])
    if not writes and not is_packed:
        count = max(len(dataset) // 5, 1000) if task == "random access" else len(dataset)
        return 1 / (_copying(paths, count) + _making(samples[:256]))
    count, files = int(dataset.samples_per_shard[:8].sum()), list(map(Path.read_bytes, paths[:8]))
    if not writes:
        work = inflated
    elif is_packed:
        files, work = list(map(zstandard.decompress, files)), lambda data: [zstandard.compress(data)]
        if len(files) == 1:
            files = np.array_split(np.frombuffer(files[0], np.uint8), 2)
    else:
        laps = max(len(paths) // len(files), 1)
        count, files, work = count * laps, files * laps, lambda data: [data]
    with tempfile.TemporaryDirectory(dir=Path(folder).parent) as out:
        if with_files := whole_job or not is_packed:
            warm_pages(out, count * int(dataset.shards[0].raw_data.bytes / dataset.shards[0].samples))
        finish = partial(store, out, synced=writes) if with_files else list
        each = seconds(lambda: _on_two_threads(lambda data: finish(work(data)) and None, files)) / count
        if not whole_job:
            return 1 / each
        values = _unmaking(samples[:256]) if writes else _copying(Path(out).iterdir(), count) + _making(samples[:256])
    # Values take one thread. At best the codec fills the rest of both cores meanwhile.
    return 1 / max(values, each + values / 2)
