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

from benchmarks.servers import LOOPBACK_ONLY, delayed, seaweed
from benchmarks.workloads import WORKLOADS

SAMPLES, SHARD_BYTES, ROUNDS = 32_000, 8 << 20, 3


def use(url):
    os.environ.update(LOOPBACK_ONLY | {"S3_ENDPOINT_URL": url, "AWS_ENDPOINT_URL": url})


def bare(prefix, cache):
    client = boto3.client("s3")

    def fetch(item):
        Path(cache, Path(item["Key"]).name).write_bytes(
            client.get_object(Bucket="bench", Key=item["Key"])["Body"].read()
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, client.list_objects_v2(Bucket="bench", Prefix=prefix)["Contents"]))


def epoch(library, prefix, root):
    """Return the seconds to the first batch and to the last. With no library, only download."""
    with tempfile.TemporaryDirectory(dir=root) as cache:
        start = time.perf_counter()
        if library is None:
            bare(prefix, cache)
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
    contenders = [(library, f"{library.name}-{codec}") for library in LIBRARIES] + [(None, f"mdsformat-{codec}/")]
    rounds = [[epoch(library, prefix, root) for library, prefix in contenders] for _ in range(ROUNDS)]
    cells = [f"{median(t[1] for t in times):.2f} ({median(t[0] for t in times):.2f})" for times in zip(*rounds)]
    ratio = median(min(mosaic[1], lit[1]) / ours[1] for ours, mosaic, lit, _ in rounds)
    over = median(ours[1] / plain[1] for ours, *_, plain in rounds)
    return f"{' | '.join(cells[:3])} | {cells[3].split()[0]} | {ratio:.1f}x | {over:.2f}x"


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
        print("| Data | Delay | mdsformat | mosaicml-streaming | litdata | Bare | Ratio | Time over bare |")
        print("|---|---|" + "--:|" * 6, flush=True)
        for codec in (None, "zstd"):
            for delay, endpoint in (("none", url), ("30 ms", slow)):
                # The libraries keep their clients, so each endpoint gets a process of its own.
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                    print(
                        f"| {codec or 'raw'} | {delay} | {pool.submit(compare, endpoint, codec, root).result()} |",
                        flush=True,
                    )
        use(url)
        print(f"Downloads per shard with a cache of a quarter of the data: {downloads_per_shard(root):.2f}")


if __name__ == "__main__":
    main()
