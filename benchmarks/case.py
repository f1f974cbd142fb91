"""One workload in one codec: each library's copy of it, and the timing of each task."""

import gc
import os
import shutil
import time
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, islice, takewhile
from typing import NamedTuple

import numpy as np

from benchmarks.timing import in_a_fork, warm_pages
from benchmarks.workloads import Workload

_WRITTEN_AT_A_TIME = 100
# An epoch has started once each of two workers could have delivered.
_FIRST_ITEMS = 2


class Round(NamedTuple):
    ours: float
    peers: dict
    limits: list


@dataclass
class Case:
    workload: Workload
    samples: list
    copies: int
    """The dataset is `samples`, this many times over."""
    codec: str | None
    root: str
    patience: float

    @property
    def total(self):
        return len(self.samples) * self.copies

    def make_room(self):
        # Small datasets fit in pages that are never handed back.
        if self.copies > 1:
            warm_pages(self.root, self.total * self.workload.sample_bytes * 9 // 8)

    def folder(self, library):
        return f"{self.root}/{library.name}"

    def _write(self, library, out, samples):
        columns = self.workload.columns | (self.workload.portable if library.name != "mdsformat" else {})
        library.write(out, columns, samples, self.codec)

    def build(self, library):
        """The peers would take minutes to write all of it, so shards are written once and copied."""
        self._write(library, self.folder(library), library.prepare(self.samples))
        library.multiply(self.folder(library), self.copies)

    def measure(self, library, task, watch=nullcontext):
        """Return samples per second. Only the timed part runs inside `watch()`."""
        gc.collect()
        return self._writing(library, watch) if task == "write" else self._reading(library, task, watch)

    def _writing(self, library, watch):
        samples, out, sizes = library.prepare(self.samples), f"{self.root}/written", []
        runs = [samples[at : at + _WRITTEN_AT_A_TIME] for at in range(0, len(samples), _WRITTEN_AT_A_TIME)]

        def in_time(run):
            if found := time.perf_counter() - start < self.patience:
                sizes.append(len(run))
            return found

        self.make_room()
        with watch():
            start = time.perf_counter()
            runs = takewhile(in_time, islice(cycle(runs), len(runs) * self.copies))
            self._write(library, out, chain.from_iterable(runs))
            elapsed = time.perf_counter() - start
        shutil.rmtree(out)
        return sum(sizes) / elapsed

    def _reading(self, library, task, watch):
        folder, total, step = self.folder(library), self.total, 1
        if self.codec:
            # The peers decompress in place, so each read gets a fresh copy, and an empty cache.
            for old in (f"{self.root}/copy", f"{self.root}/cache"):
                shutil.rmtree(old, ignore_errors=True)
            folder = shutil.copytree(folder, f"{self.root}/copy", copy_function=os.link)
            self.make_room()
        items = library.open(folder, subclass=task == "subclass")
        if task == "random access":
            total = max(total // 5, 1000)
            items = map(items.__getitem__, np.random.default_rng(0).integers(self.total, size=total).tolist())
        elif "oader" in task:
            items, step = library.loader(items, 2 * ("workers" in task), task[0] == "D", self.workload.ragged), 256
        with watch():
            return self._drain(items, step, total, "jpeg" in self.workload.columns.values())

    def _drain(self, items, step, total, has_images):
        """Time an epoch. One that is cut short is taken to go on at the pace that it had after its start."""
        start, count, started = time.perf_counter(), 0, 0.0
        for count, item in enumerate(items, 1):
            # mosaicml-streaming leaves an image's pixels to be decoded later.
            if has_images and step == 1:
                getattr(item["image"], "load", int)()
            elif has_images:
                [image.load() for image in item["image"] if hasattr(image, "load")]
            if count <= _FIRST_ITEMS:
                started = time.perf_counter()
            elif (step > 1 or not count & 63) and (elapsed := time.perf_counter() - started) > self.patience:
                whole = max((total / step - _FIRST_ITEMS) / (count - _FIRST_ITEMS), 1)
                return total / (started - start + elapsed * whole)
        assert 0 <= count * step - total < 3 * step
        return total / (time.perf_counter() - start)

    def apart(self, action, task=""):
        """A read that is cut short leaves threads behind that slow the next, so a large case gets a fork for each.

        Workers take their threads with them, and a fork could not use this process's fork server.
        """
        return in_a_fork(action) if self.copies > 1 and "workers" not in task else action()

    def rounds(self, libraries, task, limits):
        """Yield, round after round, the rate of each library and of each limit, all timed in turn."""
        while True:
            ours = self.apart(partial(self.measure, libraries[0], task), task)
            bounds = list(map(self.apart, limits))
            peers = {each: self.apart(partial(self.measure, each, task), task) for each in libraries[1:]}
            yield Round(ours, peers, bounds)
            # A peer at under half the speed of another cannot change the ratio, and takes most of the time.
            libraries = [libraries[0], *(each for each, own in peers.items() if own > max(peers.values()) / 2)]
