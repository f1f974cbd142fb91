import subprocess
import sys
import time

import psutil
import pytest
from torch.utils.data import DataLoader

from mdsformat import StreamingDataLoader, StreamingDataset
from tests.support import batch_ids, flat, python, write_ids

TRAINER = """
import multiprocessing, sys, time
from torch.utils.data import DataLoader
from mdsformat import RandomAccessDataset, StreamingDataLoader, StreamingDataset

passes = [iter(DataLoader(RandomAccessDataset(sys.argv[1]), 2, num_workers=1))]
for kind in DataLoader, StreamingDataLoader:
    passes.append(iter(kind(StreamingDataset(local=sys.argv[1]), 2, num_workers=1)))
list(map(next, passes))
print(*(worker.pid for worker in multiprocessing.active_children()), flush=True)
time.sleep(200)
"""


def is_running(worker):
    try:
        return worker.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a fork server by default")
def test_workers_find_torch_imported_and_end_with_a_killed_trainer(tmp_path):
    trainer = python(TRAINER, write_ids(tmp_path, 100), wait=False)
    workers = [psutil.Process(int(pid)) for pid in trainer.stdout.readline().split()]
    (server,) = {worker.parent() for worker in workers}
    has_torch = any("libtorch" in mapped.path for mapped in server.memory_maps())
    trainer.kill()
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert server.pid != trainer.pid and has_torch
    assert list(map(is_running, workers)) == [False, False, False]


def test_a_process_that_is_no_loaders_worker_outlives_its_parent(tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, os, sys, time, torch.utils.data, mdsformat\n"
        "def read(dataset):\n"
        "    multiprocessing.parent_process().join()\n"
        "    time.sleep(0.5)\n"
        "    print(dataset[3]['id'])\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.Process(target=read, args=[mdsformat.RandomAccessDataset(sys.argv[1])]).start()\n"
        "    os._exit(0)\n"
    )
    command = [sys.executable, tmp_path / "script.py", write_ids(tmp_path / "data", 5)]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "3\n"


@pytest.mark.parametrize("loader", [DataLoader, StreamingDataLoader])
def test_workers_go_by_a_rank_that_was_set_or_unset_after_their_server_started(tmp_path, loader, monkeypatch):
    write_ids(tmp_path, 8)

    def read():
        return flat(batch_ids(loader(StreamingDataset(local=tmp_path), 2, num_workers=1)))

    assert read() == list(range(8))
    with monkeypatch.context() as launched:
        launched.setenv("WORLD_SIZE", "2")
        launched.setenv("RANK", "1")
        assert read() == [sample["id"] for sample in StreamingDataset(local=tmp_path, batch_size=2)] != list(range(8))
    assert read() == list(range(8))
