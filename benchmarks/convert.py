"""Converting Arrow, Parquet, JSONL and Spark frames, beside what the peers offer for each."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

import mdsformat
from benchmarks.servers import local_spark
from benchmarks.timing import peak_growth, rate, row, scratch, seconds, table, warm_pages
from benchmarks.workloads import WORKLOADS

ROUNDS, FILES, LARGEST_OUTPUT = 3, 4, 1400 << 20


def versus(name, peer, goal, out, ours, theirs, count, their_count=None):
    """The peer may get fewer samples, where its speed does not depend on how many."""

    def timed(action, samples):
        shutil.rmtree(out, ignore_errors=True)
        warm_pages(Path(out).parent, LARGEST_OUTPUT)
        found = samples / seconds(action)
        assert sum(1 for _ in Path(out).glob("index.json")) == 1
        return found

    rounds = [(timed(ours, count), timed(theirs, their_count or count)) for _ in range(ROUNDS)]
    ratio = median(a / b for a, b in rounds)
    ours_rate, peer_rate = (rate(median(column)) for column in zip(*rounds))
    row(name, peer, ours_rate, peer_rate, f"{ratio:.1f}x", f"{goal}x{' missed' * (round(ratio, 1) < goal)}")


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
    versus(f"JSONL, {name}", "a mosaicml-streaming loop", 5, out, two, loop, count, len(samples))
    versus(
        f"JSONL, {name}", "litdata's optimize", 2, out, two, partial(optimize, few, out), count, FILES * len(samples)
    )
    versus(f"JSONL, {name}", "one worker of ours", 1.7, out, two, one, count)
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
    bare = partial(subprocess.Popen, [sys.executable, "-c", "import numpy, pyarrow.compute"])
    least = median(seconds(lambda: [process.wait() for process in (bare(), bare())]) for _ in range(5))
    print(f"Two Pythons that only import NumPy and pyarrow: {least:.2f} s")
    info = partial(
        subprocess.run, [sys.executable, "-m", "mdsformat", "info", f"{root}/out"], capture_output=True, check=True
    )
    print(f"mdsformat info: {median(seconds(info) for _ in range(5)):.2f} s (goal 0.5)")


def main():
    table("Source", "Against", "mdsformat", "Peer", "Ratio", "Goal")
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
