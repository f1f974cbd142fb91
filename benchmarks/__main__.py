"""Time mdsformat beside its peers, in turn and in one run, and print a table. docs/benchmarks.md has the method."""

import argparse
import gc
import importlib
import multiprocessing
import os
import shutil
import time
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np

from benchmarks.limits import limit
from benchmarks.timing import RAM_DISK, peak_growth, rate, row, scratch, seconds, table
from benchmarks.workloads import WORKLOADS, Workload

# The goal for samples of up to 8 KB, and for larger ones.
GOALS = {
    "write": (3, 2),
    "iterate": (2, 1),
    "subclass": (2, 1),
    "random access": (5, 1),
    "DataLoader": (2, 1),
    "DataLoader, 2 workers": (2, 1),
    "loader": (3, 1),
    "loader, 2 workers": (3, 2),
}
# Once shards are decompressed, reading them is reading raw ones.
ZSTD_TASKS = ("write", "iterate", "loader, 2 workers")


@dataclass
class Case:
    workload: Workload
    samples: list
    codec: str | None
    root: str
    patience: float

    def folder(self, library):
        return f"{self.root}/{library.name}"

    def write(self, library):
        columns = self.workload.columns | (self.workload.portable if library.name != "mdsformat" else {})
        samples = library.prepare(self.samples)
        shutil.rmtree(self.folder(library), ignore_errors=True)
        return len(samples) / seconds(partial(library.write, self.folder(library), columns, samples, self.codec))

    def measure(self, library, task):
        """Return samples per second. Opening the dataset is not timed."""
        gc.collect()
        if task == "write":
            return self.write(library)
        folder, total, step = self.folder(library), len(self.samples), 1
        if self.codec:
            # The peers decompress in place, so each read gets a fresh copy, and an empty cache.
            for old in (f"{self.root}/copy", f"{self.root}/cache"):
                shutil.rmtree(old, ignore_errors=True)
            folder = shutil.copytree(folder, f"{self.root}/copy", copy_function=os.link)
        items = library.open(folder, subclass=task == "subclass")
        if task == "random access":
            total = max(total // 5, 1000)
            items = map(items.__getitem__, np.random.default_rng(0).integers(len(self.samples), size=total).tolist())
        elif "oader" in task:
            items, step = library.loader(items, 2 * ("workers" in task), task[0] == "D", self.workload.ragged), 256
        return self._drain(items, step, total, "jpeg" in self.workload.columns.values())

    def _drain(self, items, step, total, has_images):
        start, count = time.perf_counter(), 0
        for count, item in enumerate(items, 1):
            # mosaicml-streaming leaves an image's pixels to be decoded later.
            if has_images and step == 1:
                getattr(item["image"], "load", int)()
            elif has_images:
                [image.load() for image in item["image"] if hasattr(image, "load")]
            if (step > 1 or not count & 63) and time.perf_counter() - start > self.patience:
                break
        else:
            assert 0 <= count * step - total < 3 * step
        return min(count * step, total) / (time.perf_counter() - start)

    def compare(self, libraries, task, rounds):
        """Return each library's median, and the median of our ratios to the fastest peer."""
        rates = {library: [] for library in libraries}
        ratios = []
        for _ in range(rounds):
            ours, *peers = found = [self.measure(library, task) for library in libraries]
            ratios.append(ours / max(peers))
            for library, value in zip(libraries, found):
                rates[library].append(value)
            # A peer at under half the speed of another cannot change the ratio, and takes most of the time.
            libraries = [libraries[0], *(each for each, own in zip(libraries[1:], peers) if own > max(peers) / 2)]
        return [median(values) for values in rates.values()], median(ratios)


def report(name, case, tasks, rounds):
    from benchmarks.libraries import LIBRARIES, HuggingFace

    batched = [*LIBRARIES, HuggingFace()] if any("oader" in task for task in tasks) and not case.codec else LIBRARIES
    for library in batched[3:] if "write" in tasks else batched:
        case.write(library)
    for task in tasks:
        medians, ratio = case.compare(batched if "oader" in task else LIBRARIES, task, rounds)
        goal = GOALS[task][case.workload.sample_bytes > 8192]
        is_bound = case.codec or (name == "JPEG" and task != "write")
        bound = limit(task, case.folder(LIBRARIES[0]), case.samples) if task in ("write", "iterate") else None
        cells = map(rate, [*[*medians, None][:4], bound])
        verdict = "" if is_bound else f"{goal}x{' missed' * (round(ratio, 1) < goal)}"
        row(f"{name}{', zstd' * bool(case.codec)}", task, *cells, f"{ratio:.1f}x", verdict)


def report_memory(name, case):
    from benchmarks.libraries import LIBRARIES

    for task in ("write", "iterate"):
        row(name, task, *(f"{peak_growth(partial(case.measure, each, task)):.0f} MB" for each in LIBRARIES))


def run(name, given):
    workload = WORKLOADS[name]
    count = min(given.samples, (given.megabytes << 20) // workload.sample_bytes // (8 if name == "JPEG" else 1))
    samples = workload.samples(count // 5 if given.quick else count)
    # Otherwise every library would pay for the collector's walks over the benchmark's own samples.
    gc.freeze()
    for codec in given.codec or ["raw", "zstd"][: 1 if given.quick or given.memory else 2]:
        tasks = [task for task in GOALS if task in (given.task or GOALS) and (codec == "raw" or task in ZSTD_TASKS)]
        with scratch(given.folder) as root:
            case = Case(workload, samples, None if codec == "raw" else codec, root, given.seconds)
            if given.memory:
                report_memory(name, case)
            else:
                report(name, case, tasks, 1 if given.quick else given.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fifth of the data, raw, one round")
    parser.add_argument("--samples", type=int, default=80_000, help="at most this many")
    parser.add_argument("--megabytes", type=int, default=400, help="and at most this much")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="a read stops after this long")
    parser.add_argument("--folder", default=RAM_DISK)
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--task", action="append", choices=GOALS)
    parser.add_argument("--codec", action="append", choices=["raw", "zstd"])
    parser.add_argument("--memory", action="store_true", help="report peak memory in place of speed")
    given = parser.parse_args()
    with scratch():
        importlib.import_module("benchmarks.libraries")
    titles = "Workload", "Task", "mdsformat", "mosaicml-streaming", "litdata"
    table(*titles, *(() if given.memory else ("datasets", "Limit", "Ratio", "Goal")))
    for name in given.workload or WORKLOADS:
        # The peers leak descriptors and shared memory, so each workload gets a process of its own.
        child = multiprocessing.get_context("fork").Process(target=run, args=(name, given))
        child.start()
        child.join()
        if child.exitcode:
            raise SystemExit(f"{name} failed")


if __name__ == "__main__":
    main()
