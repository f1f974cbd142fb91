"""What features cost beside plain reading, and how time and memory grow."""

import gc
import struct
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.timing import own_memory, row, scratch, seconds, table
from benchmarks.workloads import WORKLOADS
from mdsformat import MDSWriter, RandomAccessDataset, Stream, StreamingDataLoader, StreamingDataset

SAMPLES, ROUNDS = 200_000, 7


class PassThrough(StreamingDataset):
    def expand(self, sample, carry):
        yield sample


class Overriding(StreamingDataset):
    def __getitem__(self, at):
        return super().__getitem__(at)


def write(out, columns, samples):
    with MDSWriter(columns=columns, out=out, size_limit="2mb") as writer:
        for sample in samples:
            writer.write(sample)
    return out


def loader(kind=StreamingDataset, **options):
    return StreamingDataLoader(kind(shuffle=True, **options), 256)


def each_sample(source, after=None):
    """Return the seconds that one sample takes."""
    start, count = time.perf_counter(), 0
    for item in source:
        count += len(next(iter(item.values()))) if isinstance(source, StreamingDataLoader) else 1
        if after:
            after()
    return (time.perf_counter() - start) / count


def cost(name, feature, plain, after=None):
    """Return the extra time for each sample, in batches and one by one."""
    cells = []
    for own, base, hook in [(feature, plain, after), (feature.dataset, plain.dataset, None)][: 1 if after else 2]:
        cells.append(f"{median(each_sample(own, hook) / each_sample(base) for _ in range(ROUNDS)) - 1:+.0%}")
    row(name, *[*cells, ""][:2])


def least(name, extra, plain):
    """Report work that a feature cannot avoid, as a share of the time without it."""
    row(name, f"{median(extra() / each_sample(plain) for _ in range(ROUNDS)):+.0%}", "")


def least_for_expand(samples):
    """Seconds to make a sample's dict from values at hand, pass it through `expand`, and take the values out again."""
    names, expand = list(samples[0]), partial(PassThrough.expand, None)
    first, second, third = names
    columns = [[sample[name] for sample in samples[:256]] for name in names]

    def batch():
        outputs = [out for a, b, c in zip(*columns) for out in expand({first: a, second: b, third: c}, None)]
        return [[output[name] for output in outputs] for name in names]

    return median(seconds(batch) for _ in range(99)) / 256


def least_for_one_value(folder):
    """Return a timer of the seconds to touch the bytes that lead to `label`, with all of their places known.

    They are a sample's offset, its lengths if it has any, and the value, at random in one map of all the shards.
    """
    places = []
    with tempfile.TemporaryFile(dir=folder) as file:
        for shard in RandomAccessDataset(folder).shards:
            data = Path(folder, shard.raw_data.basename).read_bytes()
            starts, touched = np.frombuffer(data, "<u4", shard.samples, 4), [4 + 4 * np.arange(shard.samples)]
            if header := 4 * shard.column_sizes.count(None):
                before = shard.column_names.index("label")
                ahead = [sum(struct.unpack_from(f"<{before}I", data, start)) for start in starts]
                touched += [starts, starts + header - 1, starts + header + np.array(ahead)]
            else:
                touched.append(starts)
            places.append(np.stack(touched, 1) + file.tell())
            file.write(data)
        file.flush()
        memory = np.memmap(file, np.uint8, "r")
    shuffled = np.random.default_rng(0).permutation(np.concatenate(places))
    return lambda: seconds(partial(memory.take, shuffled)) / SAMPLES


def main():
    workload = WORKLOADS["JSON lists"]
    samples, columns = workload.samples(SAMPLES), workload.columns
    gc.freeze()
    table("Feature", "Extra time, in batches", "Extra time, by sample", text=1)
    with scratch() as root:
        plain = loader(local=write(f"{root}/plain", columns, samples))
        streams = [Stream(local=write(f"{root}/{n}", columns, samples[n::10]), proportion=n + 5) for n in range(10)]
        cost("Ten weighted streams", loader(streams=streams), plain)
        expanding, overriding = (loader(kind, local=f"{root}/plain") for kind in (PassThrough, Overriding))
        cost("A pass-through `expand`", expanding, plain)
        least("The least that it could cost", partial(least_for_expand, samples), plain)
        cost("`expand`, against a pass-through `__getitem__`", expanding, overriding)
        cost("A subset of half", StreamingDataLoader(plain.dataset.subset(np.arange(0, SAMPLES, 2)), 256), plain)
        saving = loader(local=f"{root}/plain")
        cost("`state_dict()` after every batch", saving, plain, saving.state_dict)
        padding = {f"text{n}": "x" * 100 for n in range(10)}
        wide = write(f"{root}/wide", columns | dict.fromkeys(padding, "str"), (s | padding for s in samples))
        alone = write(f"{root}/alone", {"label": "int64"}, samples)
        narrowed, narrow = loader(local=wide, columns=["label"]), loader(local=alone)
        cost("One integer of 13 columns, against that alone", narrowed, narrow)
        far, near = map(least_for_one_value, (wide, alone))
        least("The least that it could cost", lambda: far() - near(), narrow)
        cost("One integer, against all 13 columns", narrowed, loader(local=wide))
        large = loader(local=write(f"{root}/large", columns, samples * 10))
        cost("Ten times the samples", large, plain)
        gaps, memory = [], []
        for _ in range(10):
            batches = iter(large)
            gaps.append(seconds(partial(next, batches)))
            memory.append(sum(1 for _ in batches) and own_memory())
        print(f"\nFrom an epoch's start to its first batch: {median(gaps) * 1000:.0f} ms")
        print(f"Memory after epoch 10, over that after epoch 1: {memory[-1] - memory[0]:+.0f} MB")
        writing = median(seconds(partial(write, f"{root}/one-{n}", columns, samples[:1])) for n in range(99))
        reading = median(each_sample(loader(local=f"{root}/one-{n}")) for n in range(99))
        print(f"A dataset of one sample: {writing * 1000:.1f} ms to write, {reading * 1000:.1f} ms for an epoch")
    for code in ("import mdsformat", "from mdsformat import MDSWriter, RandomAccessDataset"):
        load = partial(subprocess.run, [sys.executable, "-c", code], check=True)
        print(f"Starting Python, and {code}: {median(seconds(load) for _ in range(9)):.2f} s")


if __name__ == "__main__":
    main()
