"""Each library behind the same few calls, with its best settings."""

import json
import shutil
from pathlib import Path

import datasets
import litdata.streaming.downloader
import streaming
import torch
from litdata.streaming import Cache
from streaming.base.util import clean_stale_shared_memory

import mdsformat
from benchmarks.workloads import JpegFile

# litdata has no setting that lets its fastest client talk to a server without TLS.
litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

BATCH = 256


def _subclass(base):
    class Subclass(base):
        def __getitem__(self, at):
            return super().__getitem__(at)

    return Subclass


def _by_column(samples):
    """The peers' collation fails on ragged values and on images, so they get the cheapest one there is."""
    return {name: [sample[name] for sample in samples] for name in samples[0]}


def _pins():
    """Batches are pinned where there is a GPU, as in training. Its driver starts here, outside the timing."""
    return torch.accelerator.is_available() and torch.zeros(1).pin_memory().is_pinned()


def _each_value(samples, kind, change):
    """Change the values of one type, once for each distinct sample."""
    if not any(isinstance(value, kind) for value in samples[0].values()):
        return samples
    distinct = {id(sample): sample for sample in samples}
    changed = {key: {k: change(v) if isinstance(v, kind) else v for k, v in s.items()} for key, s in distinct.items()}
    return [changed[id(sample)] for sample in samples]


class Ours:
    name, module, options, listed = "mdsformat", mdsformat, (), "shards"

    def write(self, out, columns, samples, compression=None, shard_bytes=1 << 26):
        with self.module.MDSWriter(columns=columns, out=out, compression=compression, size_limit=shard_bytes) as writer:
            for sample in samples:
                writer.write(sample)

    def multiply(self, folder, copies):
        """Make the dataset this many times as long, with real copies of its files."""
        index = json.loads(Path(folder, "index.json").read_text())
        entries = json.dumps(index[self.listed])
        for number in range(1, copies):
            index[self.listed] += [self._copy(folder, entry, number) for entry in json.loads(entries)]
        Path(folder, "index.json").write_text(json.dumps(index))

    def _copy(self, folder, entry, number):
        stored = (entry["zip_data"] or entry["raw_data"])["basename"]
        shutil.copy(Path(folder, stored), Path(folder, f"{number}-{stored}"))
        for file in filter(None, [entry["raw_data"], entry["zip_data"]]):
            file["basename"] = f"{number}-{file['basename']}"
        return entry

    def open(self, local, subclass=False, remote=None):
        kind = _subclass(self.module.StreamingDataset) if subclass else self.module.StreamingDataset
        return kind(local=local, remote=remote, shuffle=True, batch_size=BATCH, **dict(self.options))

    def prepare(self, samples):
        """Return the samples in the form that this library writes fastest."""
        return samples

    def loader(self, dataset, workers, plain=False, ragged=False):
        kind = torch.utils.data.DataLoader if plain else self.module.StreamingDataLoader
        collate = _by_column if ragged and self.module is not mdsformat else None
        return kind(dataset, batch_size=BATCH, num_workers=workers, collate_fn=collate, pin_memory=_pins())


class Mosaic(Ours):
    name, module, options = "mosaicml-streaming", streaming, (("predownload", 100_000),)

    def prepare(self, samples):
        return _each_value(samples, JpegFile, JpegFile.opened)

    def open(self, *arguments, **options):
        clean_stale_shared_memory()
        return super().open(*arguments, **options)


class Boxed(list):
    pass


class Litdata(Ours):
    name, module, listed = "litdata", litdata, "chunks"

    def prepare(self, samples):
        samples = _each_value(samples, JpegFile, JpegFile.opened)
        if len({len(value) for sample in samples[:50] for value in sample.values() if isinstance(value, list)}) < 2:
            return samples
        # It flattens lists and needs one structure for all samples, so lists that vary go in a box that it pickles.
        return _each_value(samples, list, Boxed)

    def write(self, out, columns, samples, compression=None, shard_bytes=1 << 26):
        cache = Cache(out, chunk_bytes=shard_bytes, compression=compression)
        for number, sample in enumerate(samples):
            cache[number] = sample
        cache.done()
        cache.merge()

    def _copy(self, folder, entry, number):
        name = entry["filename"].replace("chunk-0-", f"chunk-{number}-")
        shutil.copy(Path(folder, entry["filename"]), Path(folder, name))
        return entry | {"filename": name}

    def open(self, local, subclass=False, remote=None):
        kind = _subclass(litdata.StreamingDataset) if subclass else litdata.StreamingDataset
        return kind(remote, cache_dir=local, shuffle=True) if remote else kind(local, shuffle=True)


class HuggingFace(Ours):
    """Timed on shuffled batches only."""

    name = "datasets"

    def write(self, out, columns, samples, compression=None):
        table = datasets.concatenate_datasets(
            [datasets.Dataset.from_list(samples[at : at + 2000]) for at in range(0, len(samples), 2000)]
        )
        for name in (name for name, encoding in columns.items() if encoding == "jpeg"):
            table = table.cast_column(name, datasets.Image())
        table.save_to_disk(f"{out}-once")

    def multiply(self, folder, copies):
        datasets.concatenate_datasets([datasets.load_from_disk(f"{folder}-once")] * copies).save_to_disk(folder)
        shutil.rmtree(f"{folder}-once")

    def open(self, local, subclass=False):
        dataset = datasets.load_from_disk(local).shuffle(seed=0, keep_in_memory=True)
        # Arrays come fastest as NumPy, and everything else as Python values.
        has_arrays = any(isinstance(v, list) and len(v) > 64 for v in dataset[0].values())
        return _Batches(dataset.with_format("numpy") if has_arrays else dataset)

    def loader(self, dataset, workers, plain=False, ragged=False):
        return torch.utils.data.DataLoader(
            dataset, batch_size=None, num_workers=workers, collate_fn=dict, pin_memory=_pins()
        )


class _Batches:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return -(-len(self.dataset) // BATCH)

    def __getitem__(self, number):
        return self.dataset[number * BATCH : (number + 1) * BATCH]


datasets.disable_progress_bars()
LIBRARIES = [Ours(), Mosaic(), Litdata()]
