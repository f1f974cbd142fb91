"""What the benchmarks share."""

import logging
import multiprocessing
import os
import tempfile
import threading
import time
import warnings
from contextlib import contextmanager

import psutil

from benchmarks.servers import LOOPBACK_ONLY

RAM_DISK = "/dev/shm" if os.path.isdir("/dev/shm") else None


@contextmanager
def scratch(folder=RAM_DISK):
    """Give a folder that also holds our cache, with the libraries quiet and kept on loopback."""
    os.environ.update(LOOPBACK_ONLY)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=folder) as root:
        os.environ["MDSFORMAT_CACHE"] = f"{root}/cache"
        yield root


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def warm_pages(folder, size):
    """Fill this much of a RAM disk and free it, so that the next writer finds it as the last one did.

    A virtual machine may hand pages back to its host soon after they are freed. They then take several times as long
    to fill, which would fall on whoever writes first or most. A real disk is made to finish its earlier writes.
    """
    if RAM_DISK and os.stat(folder).st_dev == os.stat(RAM_DISK).st_dev:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines([bytes(1 << 20)] * (size >> 20))
    else:
        os.sync()


def in_a_fork(action):
    """Return what `action` returns, and end every thread that it started."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: (theirs.send(action()), os._exit(0)))
    child.start()
    theirs.close()
    found = ours.recv()
    child.join()
    return found


def start_fork_server(module):
    """Start workers as Python does by default, from a server that has imported what a training script would."""
    # A process that was forked takes forking for its default.
    multiprocessing.set_start_method("forkserver", force=True)
    multiprocessing.set_forkserver_preload([module, "mdsformat.pytorch.loader"])
    first = multiprocessing.Process(target=int)
    first.start()
    first.join()


def own_memory(process=None):
    """Resident megabytes, less mapped files and shared memory, which the system can take back."""
    found = (process or psutil.Process()).memory_info()
    return (found.rss - getattr(found, "shared", 0)) / 1e6


def peak_growth(action):
    """Run `action` in a fork, and return by how many megabytes that process and its children grew at most."""
    before, peak = own_memory(), 0
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    waiter, process = threading.Thread(target=child.join), psutil.Process(child.pid)
    waiter.start()
    while waiter.is_alive():
        try:
            peak = max(peak, sum(map(own_memory, [process, *process.children(recursive=True)])))
        except psutil.Error:
            continue
        time.sleep(0.01)
    assert child.exitcode == 0
    return max(peak - before, 0)


def table(*titles, text=2):
    row(*titles)
    print("|" + "---|" * text + "--:|" * (len(titles) - text))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def rate(value):
    return "" if value is None else f"{value / 1000:,.{1 if value < 9950 else 0}f}k"
