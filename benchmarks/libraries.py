"""Each library behind the same few calls, with its best settings."""

import litdata.streaming.downloader
import numpy as np
import streaming
from litdata.streaming import Cache
from streaming.base.util import clean_stale_shared_memory

import mdsformat

# litdata has no setting that lets its fastest client talk to a server without TLS.
litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

BATCH = 256
_WORDS = ["the", "of", "stream", "training", "shard", "gradient", "a", "sample", "network", "epoch", "is", "data"]


def _words(rng, count):
    return [_WORDS[i] for i in rng.integers(len(_WORDS), size=count)]


# The columns, a maker of samples, and how many samples a full run takes.
WORKLOADS = {
    "JSON lists": (
        {"data1": "json", "data2": "json", "label": "int64"},
        lambda rng: {"data1": _words(rng, 4), "data2": rng.random(4).round(4).tolist(), "label": int(rng.integers(9))},
        100_000,
    ),
    "2 KB text": ({"text": "str"}, lambda rng: {"text": " ".join(_words(rng, 370))}, 100_000),
    "8 KB tokens": (
        {"tokens": "ndarray:int32:2048"},
        lambda rng: {"tokens": rng.integers(50_000, size=2048, dtype=np.int32)},
        50_000,
    ),
    "16 scalars": (
        {f"c{i:02}": "int64" if i % 2 else "float64" for i in range(16)},
        lambda rng: {f"c{i:02}": int(rng.integers(999)) if i % 2 else rng.random() for i in range(16)},
        100_000,
    ),
}


def _subclass(base):
    class Subclass(base):
        def __getitem__(self, at):
            return super().__getitem__(at)

    return Subclass


class Ours:
    name, module, options = "mdsformat", mdsformat, ()

    def write(self, out, columns, samples, compression=None, shard_bytes=1 << 26):
        with self.module.MDSWriter(columns=columns, out=out, compression=compression, size_limit=shard_bytes) as writer:
            for sample in samples:
                writer.write(sample)

    def open(self, local, subclass=False, remote=None):
        kind = _subclass(self.module.StreamingDataset) if subclass else self.module.StreamingDataset
        return kind(local=local, remote=remote, shuffle=True, batch_size=BATCH, **dict(self.options))

    def loader(self, dataset, workers):
        return self.module.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=workers)


class Mosaic(Ours):
    name, module, options = "mosaicml-streaming", streaming, (("predownload", 100_000),)

    def open(self, *arguments, **options):
        clean_stale_shared_memory()
        return super().open(*arguments, **options)


class Litdata(Ours):
    name, module = "litdata", litdata

    def write(self, out, columns, samples, compression=None, shard_bytes=1 << 26):
        cache = Cache(out, chunk_bytes=shard_bytes, compression=compression)
        for number, sample in enumerate(samples):
            cache[number] = sample
        cache.done()
        cache.merge()

    def open(self, local, subclass=False, remote=None):
        kind = _subclass(litdata.StreamingDataset) if subclass else litdata.StreamingDataset
        return kind(remote, cache_dir=local, shuffle=True) if remote else kind(local, shuffle=True)


LIBRARIES = [Ours(), Mosaic(), Litdata()]
