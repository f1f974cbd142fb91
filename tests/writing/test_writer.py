import errno
import os
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import zstandard

from mdsformat import ConfigError, EncodeError, ExistsError, MDSWriter, RandomAccessDataset, StorageError, verify
from mdsformat.writing import shards
from mdsformat.writing.backlog import Backlog
from mdsformat.writing.batches import EncodedBatch
from mdsformat.writing.destination import Destination
from mdsformat.writing.transaction import Transaction
from tests.support import COLUMNS, files, python, row, stored_ids, write, write_ids

KILLED = """
    import os, sys, time
    from tests.support import COLUMNS, MDSWriter, row
    writer = MDSWriter(columns=COLUMNS, out=sys.argv[1], mode=sys.argv[2], size_limit=855)
    for i in range(100, 175):
        writer.write(row(i))
    os.kill(os.getpid(), 9)
"""


def test_a_refused_sample_leaves_the_writer_usable(tmp_path):
    with MDSWriter(columns=COLUMNS, out=tmp_path) as writer:
        writer.write(row(0))
        with pytest.raises(EncodeError, match=r"column 'text' \(str\), sample 1: the sample has no such key"):
            writer.write({"id": 1})
        writer.write(row(1) | {"extra": object()})
    assert stored_ids(tmp_path) == [0, 1]
    assert sorted(os.listdir(tmp_path)) == ["index.json", "shard.00000.mds"]
    with pytest.raises(StorageError, match="has finished"):
        writer.write(row(2))


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_a_kill_leaves_the_earlier_dataset_whole_and_can_be_resumed(tmp_path, mode):
    write_ids(tmp_path, 25)
    assert python(KILLED, tmp_path, mode, check=False) == -9
    assert stored_ids(tmp_path) == list(range(25))
    kept = list(range(25)) if mode == "append" else []
    with MDSWriter(columns=COLUMNS, out=tmp_path, mode="resume") as writer:
        assert writer.num_samples - len(kept) in (50, 60, 70)
        for i in range(100 + writer.num_samples - len(kept), 200):
            writer.write(row(i))
    assert stored_ids(tmp_path) == kept + list(range(100, 200))
    assert len(os.listdir(tmp_path)) == verify(tmp_path).shards + 1


def test_an_exception_publishes_nothing_and_its_shards_are_not_thrown_away(tmp_path):
    with pytest.raises(ZeroDivisionError):
        write(tmp_path, COLUMNS, (row(i) if i < 35 else 1 / 0 for i in range(50)), size_limit=855)
    assert not (tmp_path / "index.json").exists()
    with pytest.raises(ExistsError, match="mode='resume'"):
        MDSWriter(columns=COLUMNS, out=tmp_path)
    with pytest.raises(ConfigError, match="other columns"):
        MDSWriter(columns={"id": "int"}, out=tmp_path, mode="resume")
    assert stored_ids(write_ids(tmp_path, range(30, 50), mode="resume")) == list(range(50))


@pytest.mark.parametrize("failing", [0, 3, 9])
def test_a_failed_writer_counts_only_what_a_resume_keeps(tmp_path, monkeypatch, failing):
    write_ids(tmp_path, 10)
    real = Destination.write

    def broken(destination, name, *arguments, **options):
        if name == f"shard.{1 + failing:05}.mds":
            raise StorageError("the disk is gone")
        real(destination, name, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="is gone"):
        patch.setattr(Destination, "write", broken)
        with MDSWriter(columns=COLUMNS, out=tmp_path, mode="append", size_limit=855) as writer:
            for i in range(10, 105):
                writer.write(row(i))
    assert writer.num_samples == 10 + 10 * failing
    assert stored_ids(write_ids(tmp_path, range(writer.num_samples, 105), mode="resume")) == list(range(105))


def test_a_full_disk_is_an_error_and_spares_the_earlier_dataset(tmp_path, monkeypatch):
    before, real = files(write_ids(tmp_path, 25)), os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size in range(1400, 1600):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match=r"shard\.0.*No space left"):
        write_ids(tmp_path, 100, size_limit=20 * 64 + 230, mode="overwrite")
    assert files(tmp_path).items() >= before.items()


def test_overwriting_removes_the_old_shards_and_nothing_else(tmp_path):
    (write_ids(tmp_path, 50, compression="zstd") / "notes.txt").write_text("mine")
    write_ids(tmp_path / "other", 3)
    with pytest.raises(ExistsError, match="already holds a dataset"):
        write_ids(tmp_path, 5)
    for size in (7, 5):
        assert stored_ids(write_ids(tmp_path, size, exist_ok=True)) == list(range(size))
        assert len(os.listdir(tmp_path)) == 4
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert stored_ids(tmp_path / "other") == [0, 1, 2]


def test_appending_needs_the_same_columns(tmp_path):
    write_ids(write_ids(tmp_path, 15), range(15, 30), mode="append", compression="gz")
    with pytest.raises(ConfigError, match="has the columns"):
        MDSWriter(columns={"id": "int8"}, out=tmp_path, mode="append")
    assert stored_ids(tmp_path) == list(range(30))


@pytest.mark.parametrize("mode", ["create", "overwrite", "append", "resume"])
def test_a_second_writer_is_refused(tmp_path, mode):
    with MDSWriter(columns=COLUMNS, out=tmp_path) as writer:
        with pytest.raises(ExistsError, match="another writer"):
            write_ids(tmp_path, 3, mode=mode)
        writer.write(row(7))
    assert stored_ids(tmp_path) == [7]


def test_an_oversized_sample_gets_a_shard_of_its_own(tmp_path):
    write(tmp_path, {"x": "bytes"}, [{"x": bytes(n)} for n in (5000, 1, 1, 5000, 1)], size_limit="1kb")
    assert RandomAccessDataset(tmp_path).samples_per_shard.tolist() == [1, 2, 1, 1]


def test_a_shard_ends_before_the_offsets_overflow_even_without_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MAX_SHARD_BYTES", 2000)
    with MDSWriter(columns={"x": "bytes"}, out=tmp_path, size_limit=None) as writer:
        for _ in range(5):
            writer.write({"x": bytes(800)})
        with pytest.raises(EncodeError, match=r"sample 5.*4 GiB"):
            writer.write_batch({"x": [bytes(2000)]})
    assert RandomAccessDataset(tmp_path).samples_per_shard.tolist() == [2, 2, 1]


def test_hundreds_of_idle_writers_hold_no_threads_or_descriptors_and_little_memory(tmp_path):
    before = threading.active_count(), len(os.listdir("/dev/fd"))
    tracemalloc.start()
    writers = [MDSWriter(columns=COLUMNS, out=tmp_path / str(i)) for i in range(200)]
    for writer in writers:
        writer.write(row(0))
    memory = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert threading.active_count() <= before[0]
    assert len(os.listdir("/dev/fd")) <= before[1]
    assert memory < 200 * 30_000
    for writer in writers:
        writer.finish()


def test_threads_can_share_a_writer(tmp_path):
    with MDSWriter(columns=COLUMNS, out=tmp_path, size_limit="8kb") as writer:
        work = [
            threading.Thread(target=lambda k=k: [writer.write(row(i)) for i in range(k, 8000, 4)]) for k in range(4)
        ]
        [thread.start() for thread in work]
        [thread.join() for thread in work]
    assert sorted(stored_ids(tmp_path)) == list(range(8000))


@pytest.mark.parametrize("finished_first", [True, False])
def test_a_write_that_races_finish_is_either_stored_or_refused(tmp_path, monkeypatch, finished_first):
    writer, put = MDSWriter(columns=COLUMNS, out=tmp_path), Backlog.put
    writer.write(row(0))

    def racing(backlog, record):
        if finished_first:
            writer.finish()
        is_due = put(backlog, record)
        writer.finish()
        return is_due

    monkeypatch.setattr(Backlog, "put", racing)
    with pytest.raises(StorageError, match="has finished") if finished_first else nullcontext():
        writer.write(row(1))
    assert stored_ids(tmp_path) == ([0] if finished_first else [0, 1])
    assert writer.num_samples == len(stored_ids(tmp_path))


def test_a_batch_stays_together_while_another_thread_writes(tmp_path, monkeypatch):
    records, late = EncodedBatch.records, []
    with MDSWriter(columns={"x": "bytes"}, out=tmp_path) as writer, ThreadPoolExecutor(1) as pool:

        def racing(batch):
            first, *rest = records(batch)
            yield first
            before = writer.num_samples
            late.append(pool.submit(writer.write, {"x": b"late"}))
            while writer.num_samples == before:
                time.sleep(0.001)
            assert rest
            yield from rest

        monkeypatch.setattr(EncodedBatch, "records", racing)
        writer.write_batch({"x": [bytes(1 << 20)] * 9})
        late[0].result()
    assert [len(sample["x"]) for sample in RandomAccessDataset(tmp_path)] == [1 << 20] * 9 + [4]


def test_a_write_while_the_last_shard_is_stored_is_refused(tmp_path, monkeypatch):
    writer, publish, late = MDSWriter(columns=COLUMNS, out=tmp_path), Transaction.publish, []
    for number in range(3):
        writer.write(row(number))

    with ThreadPoolExecutor(1) as pool:

        def racing(*arguments):
            late.append(pool.submit(writer.write, row(3)))
            while writer.num_samples == 3:
                time.sleep(0.001)
            publish(*arguments)

        monkeypatch.setattr(Transaction, "publish", racing)
        writer.finish()
    assert isinstance(late[0].exception(), StorageError)
    assert stored_ids(tmp_path) == [0, 1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zip"},
        {"compression": "zstd:99"},
        {"hashes": ["crc"]},
        {"size_limit": "4gb"},
        {"size_limit": "big"},
        {"mode": "w"},
        {"columns": {}},
        {"columns": {"x": "ndarray:str"}},
        {"exist_ok": True, "mode": "append"},
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(ConfigError):
        MDSWriter(**{"columns": COLUMNS, "out": tmp_path} | options)
    assert not os.listdir(tmp_path)


def test_writing_and_random_access_load_neither_torch_nor_pandas(tmp_path):
    code = """
        import sys, numpy, mdsformat
        with mdsformat.MDSWriter(columns={"x": "int8", "y": "json"}, out=sys.argv[1], compression="zstd") as writer:
            writer.write({"x": 1, "y": [1]})
            writer.write_batch({"x": numpy.arange(2), "y": [[], None]})
        print(len(list(mdsformat.RandomAccessDataset(sys.argv[1]))), {"torch", "pandas"} & sys.modules.keys())
    """
    assert python(code, tmp_path) == "3 set()\n"


def test_resuming_an_overwrite_that_stored_nothing_does_not_keep_the_old_samples(tmp_path):
    with pytest.raises(EncodeError):
        write(write_ids(tmp_path, 25), COLUMNS, [{}], mode="overwrite")
    assert stored_ids(write_ids(tmp_path, [100], mode="resume")) == [100]


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_samples_survive_memory_that_is_used_again_from_shard_to_shard(tmp_path, compression):
    rng = np.random.default_rng(0)
    blobs = [rng.bytes(size) for size in rng.choice([0, 900, 70_000, 3 << 20], 2000, p=[0.1, 0.4, 0.497, 0.003])]
    write(tmp_path, {"x": "bytes"}, ({"x": blob} for blob in blobs), size_limit="18mb", compression=compression)
    assert [sample["x"] for sample in RandomAccessDataset(tmp_path)] == blobs


def test_each_zstd_shard_is_one_frame_that_states_its_size_and_follows_the_level(tmp_path):
    sizes = []
    for codec in ("zstd:1", "zstd:19"):
        shard = RandomAccessDataset(write_ids(tmp_path / codec, 3000, per_shard=2000, compression=codec)).shards[0]
        packed = (tmp_path / codec / shard.zip_data.basename).read_bytes()
        assert zstandard.frame_content_size(packed) == len(zstandard.decompress(packed)) == shard.raw_data.bytes
        sizes.append(len(packed))
    assert sizes[0] > sizes[1]


@pytest.mark.parametrize("megabytes", [1, 9, 33])
def test_a_shard_compressed_on_several_threads_is_one_frame_whatever_their_number(tmp_path, monkeypatch, megabytes):
    samples = [{"x": b"%8d" % (i * i) * 2048} for i in range(64 * megabytes)]
    for cores in (1, 4):
        monkeypatch.setattr(os, "process_cpu_count", lambda cores=cores: cores)
        write(tmp_path / str(cores), {"x": "bytes"}, samples, compression="zstd")
    assert files(tmp_path / "1") == files(tmp_path / "4")
    raw = zstandard.decompress((tmp_path / "4" / "shard.00000.mds.zstd").read_bytes())
    assert len(raw) > megabytes << 20 and raw.endswith(samples[-1]["x"])
