"""Time mdsformat beside its peers, in turn and in one run, and print a table. docs/benchmarks.md has the method."""

import argparse
import logging
import os
import shutil
import tempfile
import time
import warnings
from itertools import cycle, islice
from statistics import median

import numpy as np

from benchmarks.servers import LOOPBACK_ONLY

GOALS = {"write": 3, "iterate": 2, "subclass": 2, "random access": 5, "loader": 3, "loader, 2 workers": 3}


def measure(library, task, folder, columns, samples):
    """Return samples per second. Opening the dataset is not timed."""
    if task == "write":
        shutil.rmtree(folder, ignore_errors=True)
        start = time.perf_counter()
        library.write(folder, columns, samples)
        return len(samples) / (time.perf_counter() - start)
    dataset = library.open(folder, subclass=task == "subclass")
    wanted = np.random.default_rng(0).integers(len(samples), size=len(samples) // 10).tolist()
    start = time.perf_counter()
    if task == "random access":
        count = sum(dataset[at] is not None for at in wanted)
    elif task.startswith("loader"):
        count = sum(1 for _ in library.loader(dataset, 2 * ("workers" in task)))
        assert count >= len(samples) // 256
        count = len(samples)
    else:
        count = sum(1 for _ in dataset)
        assert count == len(samples)
    return count / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fifth of the samples, one round")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of samples")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default="/dev/shm" if os.path.isdir("/dev/shm") else None)
    arguments = parser.parse_args()
    scale, rounds = (0.2, 1) if arguments.quick else (arguments.scale, arguments.rounds)
    os.environ.update(LOOPBACK_ONLY)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    from benchmarks.libraries import LIBRARIES, WORKLOADS

    print(f"| Workload | Task | {' | '.join(library.name for library in LIBRARIES)} | Ratio | Goal |")
    print("|---|---|" + "--:|" * (len(LIBRARIES) + 2))
    for workload, (columns, make, count) in WORKLOADS.items():
        rng = np.random.default_rng(0)
        samples = list(islice(cycle([make(rng) for _ in range(2000)]), int(count * scale)))
        with tempfile.TemporaryDirectory(dir=arguments.folder) as root:
            os.environ["MDSFORMAT_CACHE"] = f"{root}/cache"
            for task, goal in GOALS.items():
                rates = [
                    [measure(library, task, f"{root}/{library.name}", columns, samples) for library in LIBRARIES]
                    for _ in range(rounds)
                ]
                ratio = median(ours / max(peers) for ours, *peers in rates)
                cells = " | ".join(f"{median(column) / 1000:,.0f}k" for column in zip(*rates))
                print(
                    f"| {workload} | {task} | {cells} | {ratio:.1f}x | {goal}x{' missed' * (ratio < goal)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
