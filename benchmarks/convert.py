"""Converting Arrow, Parquet, JSONL and Spark frames, beside what the peers offer for each."""

import contextlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from functools import partial
from itertools import starmap
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

import mdsformat
from benchmarks.servers import local_spark
from benchmarks.timing import peak_growth, rate, row, scratch, seconds, table, warm_pages
from benchmarks.workloads import WORKLOADS

ROUNDS, MORE_ROUNDS, FILES, LARGEST_OUTPUT = 3, 4, 4, 1400 << 20
# With no checks, hashes or shards.
PARSE_AND_STORE = """
import gc, sys, msgspec
gc.disable()
with open(sys.argv[1], "wb") as out:
    for file in (open(path, "rb") for path in sys.argv[2:]):
        while block := file.read(1 << 20) + file.readline():
            out.write(msgspec.msgpack.encode(msgspec.json.Decoder().decode_lines(block)))
"""


def versus(name, peer, goal, out, ours, theirs, count, their_count=None, best=None):
    """The peer may get fewer samples, where its speed does not depend on how many. `best` stands in for `ours`."""

    def timed(action, samples):
        shutil.rmtree(out, ignore_errors=True)
        warm_pages(Path(out).parent, LARGEST_OUTPUT)
        found = samples / seconds(action)
        assert action is best or Path(out, "index.json").exists()
        return found

    actions = [(ours, count), (theirs, their_count or count), *[(best, count)] * bool(best)]
    rounds = [list(starmap(timed, actions)) for _ in range(ROUNDS + MORE_ROUNDS * bool(best))]
    ratio, at_best = (round(median(each[n] / each[1] for each in rounds), 1) for n in (0, -1))
    rates = [rate(median(each[n] for each in rounds)) for n in (0, 1)]
    row(name, peer, *rates, f"{ratio}x", f"{at_best}x" if best else "", f"{goal}x{' missed' * (ratio < goal)}")


def two_pythons(code="", arguments=((), ())):
    """Run `code` in two new interpreters at once, after the imports that any worker needs."""
    command = [sys.executable, "-c", f"import numpy, pyarrow.compute\n{code}"]
    processes = [subprocess.Popen([*command, *own]) for own in arguments]
    assert {process.wait() for process in processes} == {0}


def parse_and_store(paths, out):
    os.makedirs(out)
    two_pythons(PARSE_AND_STORE, [[f"{out}/{n}", *paths[n::2]] for n in range(2)])


def in_halves(paths, out):
    """What two cores allow: those imports, then two forks that each convert half and share nothing."""
    two_pythons()
    fork, halves = multiprocessing.get_context("fork").Process, [mdsformat.read(paths[n::2]) for n in range(2)]
    forks = [fork(target=partial(half.to_mds, f"{out}/{n}", num_workers=1)) for n, half in enumerate(halves)]
    for each in forks:
        each.start()
    for each in forks:
        each.join()
        assert not each.exitcode


def write_loop(out, columns, samples):
    import streaming

    with streaming.MDSWriter(columns=columns, out=out) as writer:
        for sample in samples():
            writer.write(sample)


def lines(path):
    with open(path) as file:
        yield from map(json.loads, file)


def optimize(paths, out):
    import litdata

    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{out}-work"
    with open(os.devnull, "w") as quiet, contextlib.redirect_stdout(quiet):
        litdata.optimize(
            lines, paths, output_dir=out, chunk_bytes="64MB", num_workers=2, start_method="fork", verbose=False
        )


def from_tables(root, name):
    workload, out, count = WORKLOADS[name], f"{root}/out", 2_000_000
    few = pa.Table.from_pylist(workload.samples(100_000))
    pq.write_table(whole := pa.concat_tables([few] * (count // len(few))), f"{root}/all.parquet", len(few))
    pq.write_table(few, f"{root}/few.parquet")

    def rows(batches):
        return (sample for batch in batches() for sample in batch.to_pylist())

    options = {"out": out, "columns": workload.columns, "compression": None}
    for source, ours, batches in [
        ("Arrow", lambda: mdsformat.dataframe_to_mds(whole, mds_kwargs=options), partial(few.to_batches, 1000)),
        (
            "Parquet",
            lambda: mdsformat.read(f"{root}/all.parquet").to_mds(**options),
            lambda: pq.ParquetFile(f"{root}/few.parquet").iter_batches(1000),
        ),
    ]:
        theirs = partial(write_loop, out, workload.columns, partial(rows, batches))
        versus(f"{source}, {name}", "a mosaicml-streaming loop", 10, out, ours, theirs, count, len(few))


def save_lines(folder, samples, repeats):
    text = "".join(json.dumps(sample) + "\n" for sample in samples)
    os.makedirs(folder)
    for number in range(FILES):
        with open(f"{folder}/{number}.jsonl", "w") as file:
            file.writelines([text] * repeats)
    return sorted(map(str, Path(folder).iterdir()))


def from_lines(root, name, repeats):
    workload, out = WORKLOADS[name], f"{root}/out"
    samples = workload.samples(50_000)
    paths, few = save_lines(f"{root}/all", samples, repeats), save_lines(f"{root}/few", samples, 1)
    count = FILES * len(samples) * repeats
    one, two = (partial(mdsformat.read(paths).to_mds, out, num_workers=n) for n in (1, 2))
    loop = partial(write_loop, out, workload.columns, partial(lines, few[0]))
    bare, halves = partial(parse_and_store, paths, out), partial(in_halves, paths, out)
    versus(f"JSONL, {name}", "a mosaicml-streaming loop", 5, out, two, loop, count, len(samples), best=bare)
    versus(
        f"JSONL, {name}", "litdata's optimize", 2, out, two, partial(optimize, few, out), count, FILES * len(samples)
    )
    versus(f"JSONL, {name}", "one worker of ours", 1.7, out, two, one, count, best=halves)
    shutil.rmtree(f"{root}/all"), shutil.rmtree(f"{root}/few")


def from_spark(root):
    from streaming.base.converters import dataframe_to_mds

    out, count = f"{root}/out", 1_000_000
    with local_spark("local[2]") as spark:
        values = (
            "id",
            "concat('sample ', id, repeat(' word', 20)) as text",
            "cast(array(rand(1), rand(2), rand(3)) as array<double>) as scores",
        )
        frame = spark.range(count, numPartitions=4).selectExpr(*values).cache()
        frame.count()
        columns = {"id": "int64", "text": "str", "scores": "ndarray:float64"}
        ours, theirs = (
            lambda convert=convert: convert(frame, mds_kwargs={"out": out, "columns": columns})
            for convert in (mdsformat.dataframe_to_mds, dataframe_to_mds)
        )
        versus("Spark", "mosaicml-streaming's dataframe_to_mds", 2, out, ours, theirs, count)


def at_two_gigabytes(root):
    save_lines(f"{root}/all", WORKLOADS["2 KB text"].samples(25_000), 11)
    size = sum(path.stat().st_size for path in Path(root, "all").iterdir())
    for workers in (1, 2):
        convert = partial(mdsformat.read(f"{root}/all").to_mds, f"{root}/out", num_workers=workers, mode="overwrite")
        print(f"{size / 1e9:.1f} GB of JSONL on {workers} of our workers: {peak_growth(convert):.0f} MB at the peak")
    idle = partial(mdsformat.read(save_lines(f"{root}/few", [{"a": 1}], 1), blocksize=1).to_mds, num_workers=2)
    print(f"Starting and ending two workers: {median(seconds(partial(idle, f'{root}/{n}')) for n in range(5)):.2f} s")
    least = median(seconds(two_pythons) for _ in range(5))
    print(f"Two Pythons that only import NumPy and pyarrow: {least:.2f} s")
    info = partial(
        subprocess.run, [sys.executable, "-m", "mdsformat", "info", f"{root}/out"], capture_output=True, check=True
    )
    print(f"mdsformat info: {median(seconds(info) for _ in range(5)):.2f} s (goal 0.5)")


def main():
    table("Source", "Against", "mdsformat", "Peer", "Ratio", "At best", "Goal")
    with scratch() as root:
        for name in ("JSON lists", "16 scalars"):
            from_tables(root, name)
        from_lines(root, "JSON lists", 12)
        from_lines(root, "2 KB text", 3)
        from_spark(root)
    with scratch() as root:
        at_two_gigabytes(root)


if __name__ == "__main__":
    main()
