"""Time mdsformat beside its peers, in turn and in one run, and print a table. docs/benchmarks.md has the method."""

import argparse
import gc
import importlib
import multiprocessing
from functools import partial
from itertools import islice, product
from statistics import median

from benchmarks.case import Case
from benchmarks.limits import limit
from benchmarks.profile import profiled
from benchmarks.timing import RAM_DISK, peak_growth, rate, row, scratch, start_fork_server, table
from benchmarks.workloads import WORKLOADS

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
ZSTD_TASKS = ("write", "iterate")
TASKS_WITH_A_LIMIT = ("write", "iterate")
# A result within this factor of its goal, on either side, gets this many more rounds.
CLOSE, MORE_ROUNDS = 1.2, 4
# What each library writes for itself. The rest of a dataset is copies of those shards.
WRITTEN_SAMPLES, WRITTEN_BYTES = 100_000, 120 << 20


def ratio(rounds):
    return round(median(each.ours / max(each.peers.values()) for each in rounds), 1)


def share(rounds):
    return round(median(each.ours / each.limits[0] for each in rounds), 2)


def report_task(name, case, libraries, task, given):
    measure_limit = partial(limit, task, case.folder(libraries[0]), case.samples)
    if name == "JPEG" and task != "write":
        score, goal, limits = share, 0.9, [measure_limit]
    elif case.codec:
        score, goal, limits = share, 0.8, [measure_limit, partial(measure_limit, whole_job=True)]
    else:
        score, goal, limits = ratio, GOALS[task][case.workload.sample_bytes > 8192], []
    timings = case.rounds(libraries, task, limits)
    rounds = list(islice(timings, given.rounds))
    if goal / CLOSE <= score(rounds) <= goal * CLOSE and given.rounds > 1:
        rounds += islice(timings, MORE_ROUNDS)
    missed = score(rounds) < goal
    if limits:
        bound = median(each.limits[0] for each in rounds)
        verdict = f"{goal:.0%} of the limit: {share(rounds):.0%}"
        if len(limits) > 1:
            verdict += f", at best {median(each.limits[1] / each.limits[0] for each in rounds):.0%}"
    else:
        wanted = missed or task in TASKS_WITH_A_LIMIT
        bound, verdict = median(case.apart(measure_limit) for _ in range(3)) if wanted else None, f"{goal}x"
    peers = [median(each.peers[peer] for each in rounds if peer in each.peers) for peer in libraries[1:]]
    rates = median(each.ours for each in rounds), *[*peers, None][:3], bound
    cells = [*map(rate, rates), f"{ratio(rounds)}x", verdict + " missed" * missed]
    if given.profile:
        cells.append(case.apart(partial(profiled, partial(case.measure, libraries[0], task)), task) if missed else "")
    row(f"{name}{', zstd' * bool(case.codec)}", task, *cells)


def report(name, case, tasks, given):
    from benchmarks.libraries import LIBRARIES, HuggingFace

    batched = [*LIBRARIES, HuggingFace()] if any("oader" in task for task in tasks) else LIBRARIES
    for library in batched if tasks != ["write"] else batched[:1]:
        case.build(library)
    if any("workers" in task for task in tasks):
        start_fork_server("benchmarks.libraries")
    for task in tasks:
        report_task(name, case, batched if "oader" in task else LIBRARIES, task, given)


def report_memory(name, case):
    from benchmarks.libraries import LIBRARIES

    for library in LIBRARIES:
        case.build(library)
    for task in ("write", "iterate"):
        row(name, task, *(f"{peak_growth(partial(case.measure, each, task)):.0f} MB" for each in LIBRARIES))


def run(name, codec, given):
    workload = WORKLOADS[name]
    count = min(given.samples, (given.megabytes << 20) // workload.sample_bytes)
    copies = -(-count // min(WRITTEN_SAMPLES, WRITTEN_BYTES // workload.sample_bytes))
    samples = workload.samples(count // copies)
    # Otherwise every library would pay for the collector's walks over the benchmark's own samples.
    gc.freeze()
    tasks = [task for task in GOALS if task in (given.task or GOALS) and (codec == "raw" or task in ZSTD_TASKS)]
    with scratch(given.folder) as root:
        # One shard can take a second to compress, and the waits for a first epoch's shards may come after its start.
        packing, patience = (None, given.seconds) if codec == "raw" else (codec, 3 * given.seconds)
        case = Case(workload, samples, copies, packing, root, patience)
        report_memory(name, case) if given.memory else report(name, case, tasks, given)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000, help="at most this many")
    parser.add_argument("--megabytes", type=int, default=2000, help="and at most this much")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="a timing stops after this long")
    parser.add_argument("--folder", default=RAM_DISK)
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--task", action="append", choices=GOALS)
    parser.add_argument("--codec", action="append", choices=["raw", "zstd"])
    parser.add_argument("--memory", action="store_true", help="report peak memory in place of speed")
    parser.add_argument("--profile", action="store_true", help="profile each miss with Linux's perf")
    given = parser.parse_args()
    with scratch():
        importlib.import_module("benchmarks.libraries")
    titles = "Workload", "Task", "mdsformat", "mosaicml-streaming", "litdata"
    table(*titles, *(() if given.memory else ("datasets", "Limit", "Ratio", "Goal", *["Profile"] * given.profile)))
    for codec, name in product(given.codec or ["raw", "zstd"], given.workload or WORKLOADS):
        # The peers leak descriptors and shared memory, so each workload gets a process of its own.
        child = multiprocessing.get_context("fork").Process(target=run, args=(name, codec, given))
        child.start()
        child.join()
        if child.exitcode:
            raise SystemExit(f"{name} failed")


if __name__ == "__main__":
    main()
