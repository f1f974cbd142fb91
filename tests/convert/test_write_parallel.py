import gc
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from mdsformat import (
    ConfigError,
    EncodeError,
    ExistsError,
    RandomAccessDataset,
    TaskError,
    merge_index,
    rebuild_index,
    register_encoding,
    write_parallel,
)
from tests.support import COLUMNS, files, finished, python, row, stored_ids, write_ids


def tens(n):
    time.sleep(0.02 * (n == 0))
    yield from map(row, range(10 * n, 10 * n + 10))


class Twice(Executor):
    """Runs every task two times, as a cluster may."""

    def submit(self, task):
        task()
        future = Future()
        future.set_result(task())
        return future


@pytest.mark.parametrize("how", [1, 3, ThreadPoolExecutor, ProcessPoolExecutor, Twice])
def test_the_dataset_does_not_depend_on_the_workers(tmp_path, how):
    options = {"num_workers": how} if isinstance(how, int) else {"executor": how()}
    assert write_parallel(range(12), lambda n: tens(n), out=tmp_path, columns=COLUMNS, size_limit=600, **options) == 120
    assert stored_ids(tmp_path) == list(range(120))
    assert len(files(tmp_path)) == 12 * 2 + 1
    merge_index(tmp_path)
    rebuild_index(tmp_path, overwrite=True)
    assert stored_ids(tmp_path) == list(range(120))


def test_workers_collect_garbage_and_keep_the_environment(tmp_path, monkeypatch):
    def settings(_):
        return {"collects": gc.isenabled(), "timeout": os.environ["OPENBLAS_THREAD_TIMEOUT"], "own": os.environ["OWN"]}

    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "9")
    monkeypatch.setenv("OWN", "kept")
    write_parallel(range(2), settings, out=tmp_path, num_workers=2)
    assert list(RandomAccessDataset(tmp_path)) == [{"collects": True, "timeout": "9", "own": "kept"}] * 2


def test_many_small_inputs_share_shards(tmp_path):
    write_parallel(range(1500), row, out=tmp_path, columns=COLUMNS, num_workers=1)
    assert (stored_ids(tmp_path), RandomAccessDataset(tmp_path).num_shards) == (list(range(1500)), 500)


def test_a_reused_sample_and_a_local_encoding(tmp_path):
    register_encoding("complex", encode=lambda z: repr(z).encode(), decode=lambda data: complex(data.decode()))

    def reusing(n):
        sample = {"z": 1j * n, "array": np.zeros(1, np.int8)}
        for _ in range(2):
            sample["array"] += 1
            yield sample

    write_parallel([1, 2], reusing, out=tmp_path, columns={"z": "complex", "array": "ndarray"}, num_workers=2)
    assert [(s["z"], *s["array"]) for s in RandomAccessDataset(tmp_path)] == [(1j, 1), (1j, 2), (2j, 1), (2j, 2)]


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        (lambda name: row(0) if name == "a" else 1 / 0, TaskError, r"input 1 \('b'\): ZeroDivisionError"),
        (lambda name: row(0) if name == "a" else {"id": 1}, EncodeError, r"input 1 \('b'\): column 'text'"),
        (lambda name: sys.exit(0), TaskError, r"sys.exit\(0\)"),
        (lambda name: os._exit(1), TaskError, r"a worker died.*input 0 \('a'\)"),
        (lambda name, lock=threading.Lock(): row(0), TaskError, "cannot be pickled"),  # noqa: B008
    ],
)
def test_a_failure_names_its_input_and_publishes_nothing(tmp_path, fn, error, message):
    with pytest.raises(error, match=message):
        write_parallel(["a", "b"], fn, out=tmp_path, columns=COLUMNS, num_workers=2)
    assert not (tmp_path / "index.json").exists()


JOB = """
    import os, pathlib, sys, time
    from mdsformat import write_parallel
    folder, mode = pathlib.Path(sys.argv[1]), sys.argv[2]
    def samples(n):
        from tests.convert.test_write_parallel import tens
        (folder / f"{mode}-{n}-{os.getpid()}").touch()
        yield from tens(n)
        time.sleep(100 * (mode == "create" and n >= 4))
    columns = {"id": "int", "text": "str"}
    write_parallel(range(8), samples, out=folder / "out", columns=columns, mode=mode, num_workers=2, size_limit=400)
"""


def test_a_resume_after_a_kill_skips_what_was_finished(tmp_path):
    job = python(JOB, tmp_path, "create", wait=False)
    while len(list(tmp_path.glob("create-[45]-*"))) < 2:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.05)
    workers = psutil.Process(job.pid).children()
    job.kill()
    assert finished(job, check=False) == -9
    assert all(worker.status() == "zombie" for worker in psutil.wait_procs(workers, 1)[1])
    with pytest.raises(ExistsError, match="mode='resume'"):
        write_ids(tmp_path / "out", 1)
    for _ in range(2):
        python(JOB, tmp_path, "resume")
        assert sorted(path.name[7] for path in tmp_path.glob("resume-*")) == list("4567")
        assert stored_ids(tmp_path / "out") == list(range(80))
    assert len(os.listdir(tmp_path / "out")) == 9


def test_a_multiprocessing_child_can_write_and_then_exit(tmp_path):
    options = {"out": tmp_path, "columns": COLUMNS, "num_workers": 2}
    child = multiprocessing.get_context("fork").Process(target=write_parallel, args=(range(4), row), kwargs=options)
    child.start()
    child.join(60)
    child.kill()
    assert (child.exitcode, stored_ids(tmp_path)) == (0, [0, 1, 2, 3])


def test_modes(tmp_path):
    def run(inputs, fn=tens, **options):
        return write_parallel(inputs, fn, **{"out": tmp_path, "columns": COLUMNS, "num_workers": 1} | options)

    (write_ids(tmp_path, 10) / "notes.txt").write_text("mine")
    with pytest.raises(TaskError):
        run([7, 2, None], mode="append")
    assert stored_ids(tmp_path) == list(range(10))
    assert run([1, 2, 3], mode="resume") == 40
    assert stored_ids(tmp_path) == list(range(40))
    for mode in ("create", "resume"):
        with pytest.raises(ExistsError):
            run([4], mode=mode)
    with pytest.raises(ConfigError, match="cannot be added"):
        run([4], mode="append", columns={"id": "int"})
    assert run([5], mode="overwrite") == 10
    assert (len(files(tmp_path)), stored_ids(tmp_path)) == (3, list(range(50, 60)))
    with pytest.raises(TaskError):
        run([0, None], mode="overwrite")
    write_ids(tmp_path, 1, mode="overwrite")
    assert sorted(os.listdir(tmp_path)) == ["index.json", "notes.txt", "shard.00000.mds"]


def test_progress_is_shown(tmp_path, capsys):
    write_parallel(range(3), row, out=tmp_path, num_workers=1, progress_bar=True)
    assert "3/3" in capsys.readouterr().err
