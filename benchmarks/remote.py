"""The first shuffled epoch from a real S3 server into an empty cache, beside the peers and a bare download."""

import logging
import multiprocessing
import os
import shutil
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import median
from unittest import mock

import boto3

from benchmarks.limits import inflated, store
from benchmarks.servers import LOOPBACK_ONLY, delayed, seaweed
from benchmarks.timing import row, table
from benchmarks.workloads import WORKLOADS

SAMPLES, SHARD_BYTES, ROUNDS = 32_000, 8 << 20, 5


def use(url):
    os.environ.update(LOOPBACK_ONLY | {"S3_ENDPOINT_URL": url, "AWS_ENDPOINT_URL": url})


def bare(prefix, cache, inflates):
    client = boto3.client("s3")

    def fetch(item):
        data = client.get_object(Bucket="bench", Key=item["Key"])["Body"].read()
        store(cache, inflated(data) if inflates and item["Key"].endswith(".zstd") else [data])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, client.list_objects_v2(Bucket="bench", Prefix=prefix)["Contents"]))


def epoch(root, library, prefix, inflates=False):
    """Return the seconds to the first batch and to the last. With no library, only download."""
    # Otherwise one contender could pay for writing out the files of the last.
    os.sync()
    with tempfile.TemporaryDirectory(dir=root) as cache:
        start = time.perf_counter()
        if library is None:
            bare(prefix, cache, inflates)
            return (time.perf_counter() - start,) * 2
        batches = iter(library.loader(library.open(cache, remote=f"s3://bench/{prefix}"), 0))
        count, first = len(next(batches)["tokens"]), time.perf_counter() - start
        assert count + sum(len(batch["tokens"]) for batch in batches) == SAMPLES
        return first, time.perf_counter() - start


def downloads_per_shard(root):
    from mdsformat import StreamingDataLoader, StreamingDataset
    from mdsformat.storage.s3 import S3Store

    log, read = Path(root, "downloads"), S3Store._read

    def counted(store, name, span):
        with log.open("a") as file:
            file.write("x" * name.startswith("shard"))
        return read(store, name, span)

    with mock.patch.object(S3Store, "_read", counted):
        limit = SAMPLES * 8192 // 4
        dataset = StreamingDataset(
            remote="s3://bench/mdsformat-None", local=f"{root}/q", shuffle=True, cache_limit=limit
        )
        # Only forked workers have the patch.
        loader = StreamingDataLoader(dataset, 256, num_workers=2, multiprocessing_context="fork")
        assert sum(len(batch["tokens"]) for batch in loader) == SAMPLES
    return log.stat().st_size / dataset.num_shards


def compare(url, codec, root):
    from benchmarks.libraries import LIBRARIES

    use(url)
    contenders = [(library, f"{library.name}-{codec}") for library in LIBRARIES]
    contenders += [(None, f"mdsformat-{codec}/", inflates) for inflates in (False, True)[: 2 if codec else 1]]
    rounds = []
    for number in range(ROUNDS):
        # Each goes first in turn, since a place in the order has moved the same code by a fifth.
        found = {each: epoch(root, *each) for each in contenders[number:] + contenders[:number]}
        rounds.append([found[each] for each in contenders])
    firsts, lasts = ([median(each[part] for each in times) for times in zip(*rounds)] for part in (0, 1))
    cells = [f"{last:.2f} ({first:.2f})" for first, last in zip(firsts[:3], lasts)]
    cells += [f"{last:.2f}" for last in lasts[3:]] + [""] * (not codec)
    ratio = median(min(mosaic[1], lit[1]) / ours[1] for ours, mosaic, lit, *_ in rounds)
    over = median(ours[1] / least[1] for ours, *_, least in rounds)
    return *cells, f"{ratio:.1f}x", f"{over:.2f}x"


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    use(LOOPBACK_ONLY["AWS_ENDPOINT_URL"])
    from benchmarks.libraries import LIBRARIES

    columns, samples = WORKLOADS["8 KB tokens"].columns, WORKLOADS["8 KB tokens"].samples(SAMPLES)
    with tempfile.TemporaryDirectory() as root, seaweed(root, "bench") as url, delayed(url, 0.03) as slow:
        client = boto3.client("s3", endpoint_url=url)
        for library in LIBRARIES:
            for codec in (None, "zstd"):
                library.write(f"{root}/out", columns, samples, codec, SHARD_BYTES)
                for path in Path(root, "out").iterdir():
                    client.put_object(Bucket="bench", Key=f"{library.name}-{codec}/{path.name}", Body=path.read_bytes())
                shutil.rmtree(f"{root}/out")
        table("Data", "Delay", *(each.name for each in LIBRARIES), "Bare", "Decompressed", "Ratio", "Time over that")
        for codec in (None, "zstd"):
            for delay, endpoint in (("none", url), ("30 ms", slow)):
                # The libraries keep their clients, so each endpoint gets a process of its own.
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                    row(codec or "raw", delay, *pool.submit(compare, endpoint, codec, root).result())
        use(url)
        print(f"Downloads per shard with a cache of a quarter of the data: {downloads_per_shard(root):.2f}")


if __name__ == "__main__":
    main()
