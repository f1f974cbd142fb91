"""Where the processor's time goes, over all threads and workers, as Linux's `perf` samples it."""

import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial

import psutil

_HERTZ = 1000
# By the name of the binary. In libc it is nearly all memcpy and malloc.
_PARTS = {
    "kernel": "[kernel",
    "copying": "libc.so",
    "NumPy": "_multiarray",
    "zstd": "backend_c",
    "hashing": "_xxhash",
    "JPEG": ("libjpeg", "_imaging"),
    "JSON": ("orjson", "_core.cpython"),
}
# Arrow has a zstd of its own, whose functions start with these.
_ZSTD = "ZSTD_", "HUF_", "FSE_", "HIST_"


def _part(binary, function):
    if function.startswith(_ZSTD):
        return "zstd"
    return next((part for part, names in _PARTS.items() if binary.startswith(names)), "Python")


def profiled(measure):
    """Call `measure` with a context manager, and describe what ran inside that."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = []
        measure(partial(_recording, f"{folder}/data", seconds))
        report = ["perf", "report", "-i", f"{folder}/data", "-q", "--stdio", "-F", "sample,dso,sym"]
        lines = subprocess.run(report, capture_output=True, text=True, check=True).stdout.splitlines()
    samples = Counter()
    for count, binary, *_, function in (line.split() for line in lines if line.strip()):
        samples[_part(binary, function)] += int(count)
    total = samples.total()
    shares = [f"{part} {count / total:.0%}" for part, count in samples.most_common() if count > total / 20]
    return f"{total / _HERTZ / seconds[0]:.1f} cores: {', '.join(shares)}"


@contextmanager
def _recording(path, seconds):
    options = "-q", "-N", "-B", "-e", "cpu-clock", "-F", str(_HERTZ), "-o", path
    # Workers descend from the fork server.
    processes = os.getpid(), *(child.pid for child in psutil.Process().children())
    perf = subprocess.Popen(["perf", "record", *options, "-p", ",".join(map(str, processes))])
    time.sleep(0.5)
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds.append(time.perf_counter() - start)
        perf.send_signal(signal.SIGINT)
        perf.wait()
