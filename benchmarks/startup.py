"""The time and memory to the first shuffled batch of a billion samples, and to a resume near their end."""

import json
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from mdsformat import MDSWriter, StreamingDataLoader, StreamingDataset

SHARDS, PER_SHARD = 33_000, 30_304


def first_batch(folder, offset):
    loader = StreamingDataLoader(StreamingDataset(local=folder, shuffle=True), batch_size=256)
    loader.load_state_dict(loader.state_dict() | {"sample_in_epoch": offset})
    return next(iter(loader))


def main():
    with tempfile.TemporaryDirectory() as folder:
        with MDSWriter(columns={"x": "int64"}, out=folder) as writer:
            writer.write_batch({"x": np.arange(PER_SHARD)})
        # Every entry names the one real shard.
        index = json.loads((path := Path(folder, "index.json")).read_text())
        path.write_text(json.dumps(index | {"shards": index["shards"] * SHARDS}))
        for offset in (0, SHARDS * PER_SHARD - 1000):
            start = time.perf_counter()
            first_batch(folder, offset)
            seconds = time.perf_counter() - start
            tracemalloc.start()
            first_batch(folder, offset)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            print(f"first batch from sample {offset:,}: {seconds:.2f} s (goal 1.5), {peak:.0f} MB allocated (goal 200)")


if __name__ == "__main__":
    main()
