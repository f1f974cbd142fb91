import copy
import functools
import gc
import os
import resource
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, default_collate, get_worker_info

from mdsformat import (
    ConfigError,
    CorruptDataError,
    RandomAccessDataset,
    StateError,
    Stream,
    StreamingDataLoader,
    StreamingDataset,
    collate,
)
from mdsformat.pytorch import instalments, mailbox
from tests.support import batch_ids, flat, ids, python, same, write, write_ids

LOADERS = [DataLoader, StreamingDataLoader]


@pytest.mark.parametrize("loader", LOADERS)
def test_the_founding_case(tmp_path, loader):
    sample = {"data1": ["a", "b", "c", "d"], "data2": [1.0, 2.0, 3.0, 4.0], "label": 1}
    write(tmp_path, {"data1": "json", "data2": "json", "label": "int64"}, [sample])
    (batch,) = loader(StreamingDataset(local=tmp_path, batch_size=1), batch_size=1, num_workers=1)
    assert type(batch) is dict
    assert same(batch, {"data1": [sample["data1"]], "data2": [sample["data2"]], "label": torch.tensor([1])})


def test_lists_survive_when_torch_is_imported_after_the_dataset_is_made(tmp_path):
    write(tmp_path, {"x": "json"}, [{"x": [1, 2]}, {"x": [3]}])
    code = """
        import sys, mdsformat
        dataset = mdsformat.RandomAccessDataset(sys.argv[1])
        dataset[0]
        from torch.utils.data import ConcatDataset, DataLoader
        print(*DataLoader(ConcatDataset([dataset]), batch_size=2))
    """
    assert python(code, tmp_path) == "{'x': [[1, 2], [3]]}\n"


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("size", [1, 3, 300])
def test_every_loader_gives_the_collated_rows(tmp_path, workers, size):
    columns = {
        "b": "bool",
        "i": "int",
        "u": "uint16",
        "f": "float16",
        "s": "str",
        "j": "json",
        "n": "json",
        "r": "ndarray:int32",
    }
    columns |= {"e": "ndarray", "v": "ndarray:float32:2", "w": "ndarray:int64:400", "t": "tensor", "blob": "bytes"}
    rows = [
        {
            "b": i % 2 == 0,
            "i": i,
            "u": i,
            "f": i,
            "s": str(i),
            "j": [[i]] * (i % 3),
            "n": i if i % 5 else 0.5,
            "r": np.arange(i // 4 % 3),
        }
        | {
            "e": np.full((2, 2), i),
            "v": [i, i],
            "w": np.full(400, i),
            "t": torch.ones(2).bfloat16(),
            "blob": bytes(i * 300),
        }
        for i in range(310 if size > 3 else 20)
    ]
    dataset = StreamingDataset(local=write(tmp_path, columns, rows, size_limit="1mb"))
    expected = [collate([dataset[i] for i in range(at, min(at + size, len(rows)))]) for at in range(0, len(rows), size)]
    for loader in LOADERS:
        assert same(list(loader(dataset, batch_size=size, num_workers=workers)), expected)
    for source in (RandomAccessDataset(tmp_path), ConcatDataset([RandomAccessDataset(tmp_path)])):
        assert same(list(DataLoader(source, batch_size=size, num_workers=workers)), expected)


def test_what_becomes_a_tensor_and_what_stays_a_list():
    kept = {
        "mixed": [1, 2.0],
        "huge": [1, 2**70],
        "none": [None, 1],
        "ragged": [np.zeros(1), np.zeros(2)],
        "d": [{}, {}],
    }
    stacked = {"f": [0.1, 0.2], "a": [np.ones(2, "uint8")] * 2, "n": [np.int8(1), np.int8(2)]}
    batch = collate([{name: values[i] for name, values in (kept | stacked).items()} for i in range(2)])
    assert same(batch, kept | {name: torch.from_numpy(np.array(values)) for name, values in stacked.items()})
    assert same(collate([(["a"], 1), (["b", "c"], 2)]), [[["a"], ["b", "c"]], torch.tensor([1, 2])])
    with pytest.raises(ConfigError, match="columns"):
        collate([{"a": 1}, {"b": 1}])


class ByGetitem(StreamingDataset):
    def __getitem__(self, at):
        return {"id": super().__getitem__(at)["id"] + 100, "at": at}

    def __len__(self):
        raise AssertionError("the library never asks")


class ByGetItem(StreamingDataset):
    def get_item(self, at):
        return {"id": super().get_item(at)["id"] + 100, "at": at}


class ByIter(StreamingDataset):
    def __iter__(self):
        return ({"id": sample["id"] + 100, "at": sample["id"]} for sample in super().__iter__())


@pytest.mark.parametrize("kind", [ByGetitem, ByGetItem, ByIter])
@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("workers", [0, 2])
def test_no_fast_path_skips_a_subclass(tmp_path, kind, loader, workers):
    dataset = kind(local=write_ids(tmp_path, 45), shuffle=True)
    pairs = flat(zip(b["at"].tolist(), b["id"].tolist()) for b in loader(dataset, batch_size=4, num_workers=workers))
    assert sorted(pairs) == [(i, i + 100) for i in range(45)]


def test_a_map_style_subclass_is_called_for_each_sample(tmp_path):
    class Doubled(RandomAccessDataset):
        def __getitem__(self, at):
            return super().__getitem__(at)["id"] * 2

    dataset = Doubled(write_ids(tmp_path, 40))
    assert list(dataset) == next(iter(DataLoader(dataset, batch_size=40))).tolist() == list(range(0, 80, 2))


def test_a_subclass_can_catch_one_bad_sample(tmp_path):
    class Forgiving(StreamingDataset):
        def __getitem__(self, at):
            try:
                return super().__getitem__(at)["id"]
            except CorruptDataError:
                return None

    shard = write_ids(tmp_path, 5, hashes=[]) / "shard.00000.mds"
    shard.write_bytes(shard.read_bytes().replace(b"00000002", b"0000000\xff"))
    assert list(Forgiving(local=tmp_path)) == [0, 1, None, 3, 4]


def test_stop_iteration_in_a_subclass_does_not_end_the_epoch_quietly(tmp_path):
    class Careless(StreamingDataset):
        def __getitem__(self, at):
            return next(iter(())) if at == 3 else at

    with pytest.raises(RuntimeError):
        list(Careless(local=write_ids(tmp_path, 9)))


class Tagged(StreamingDataset):
    def __getitem__(self, at):
        return self.tag, at


def tag(worker):
    get_worker_info().dataset.tag = worker


def test_worker_init_fn_sees_the_users_dataset_and_unbatched_loading_works(tmp_path):
    loader = StreamingDataLoader(Tagged(local=write_ids(tmp_path, 3)), None, num_workers=2, worker_init_fn=tag)
    assert list(loader) == [[0, 0], [1, 1], [0, 2]]


@pytest.mark.parametrize(("size", "workers"), [(1, 2), (7, 3), (900, 2)])
def test_undecoded_bundles_give_the_batches_that_one_process_does(tmp_path, size, workers):
    write_ids(tmp_path, 40_001 if size > 1 else 3000, per_shard=999)

    def epochs(**options):
        dataset = StreamingDataset(local=tmp_path, shuffle=True, rank=1, world_size=2)
        loader = StreamingDataLoader(dataset, size, **options)
        return [(batch["id"].tolist(), batch["text"]) for _ in range(2) for batch in loader]

    assert epochs(num_workers=workers, persistent_workers=True) == epochs()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("size", "drop_last"), [(7, False), (700, False), (700, True)])
def test_torchs_loader_gives_the_same_batches_by_column_as_by_sample(tmp_path, workers, size, drop_last):
    write_ids(tmp_path, 25_001, per_shard=999)

    def epochs(**options):
        dataset = StreamingDataset(local=tmp_path, shuffle=True, rank=1, world_size=2)
        loader = DataLoader(dataset, size, num_workers=workers, drop_last=drop_last, **options)
        return [batch for _ in range(2) for batch in loader]

    assert same(epochs(persistent_workers=workers > 0), epochs(collate_fn=collate))


def test_batches_that_wait_in_the_training_process_go_to_their_own_loader_and_pass(tmp_path):
    write_ids(tmp_path, 25_001, per_shard=999)

    def interrupted(**options):
        loaders = [
            DataLoader(StreamingDataset(local=tmp_path, shuffle=True, shuffle_seed=size), size, **options)
            for size in (7, 90)
        ]
        return [list(islice(zip(*loaders), steps)) for steps in (3, 30, 200)]

    gc.collect()
    before = set(instalments._waiting)
    assert same(interrupted(num_workers=2, persistent_workers=True, prefetch_factor=5), interrupted())
    gc.collect()
    assert set(instalments._waiting) <= before


def test_no_later_batch_takes_the_place_of_one_that_failed_to_decode(tmp_path):
    shard = write_ids(tmp_path, 3000, per_shard=4000, hashes=[]) / "shard.00000.mds"
    shard.write_bytes(shard.read_bytes().replace(b"00000012", b"0000001\xff"))
    batches = iter(DataLoader(StreamingDataset(local=tmp_path), 10, num_workers=1))
    assert next(batches)["id"].tolist() == list(range(10))
    for error in [CorruptDataError] + [StateError] * 298:
        with pytest.raises(error):
            next(batches)


def test_a_cut_shard_costs_no_more_batches_with_a_worker_than_without(tmp_path):
    write(
        tmp_path, {"id": "int", "x": "bytes"}, ({"id": i, "x": bytes(10_000)} for i in range(5000)), size_limit="16mb"
    )
    os.truncate(max(tmp_path.glob("*.mds")), 1000)
    delivered = [], []
    for workers, batches in enumerate(delivered):
        with pytest.raises(CorruptDataError, match="cut or damaged"):
            batches.extend(DataLoader(StreamingDataset(local=tmp_path), 16, num_workers=workers))
    assert delivered[0] and batch_ids(delivered[1]) == batch_ids(delivered[0])


class Nested(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        return (batch["id"].tolist() for batch in DataLoader(self.dataset, 64))


def test_a_loader_inside_a_worker_gets_real_batches(tmp_path):
    outer = DataLoader(Nested(StreamingDataset(local=write_ids(tmp_path, 200))), None, num_workers=1)
    assert flat(outer) == list(range(200))


def test_a_collate_fn_or_a_wrapper_gets_real_samples(tmp_path):
    dataset = StreamingDataset(local=write_ids(tmp_path, 70))

    class Wrapper(IterableDataset):
        def __iter__(self):
            return (sample["id"] for sample in dataset)

    assert ids(flat(DataLoader(dataset, 64, collate_fn=list))) == list(range(70))
    assert ids(DataLoader(dataset, None)) == flat(b.tolist() for b in DataLoader(Wrapper(), 64)) == list(range(70))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("loader", LOADERS)
def test_a_bad_sample_is_named_after_the_batches_before_it(tmp_path, loader, workers):
    shard = write_ids(tmp_path, 999, per_shard=2000, hashes=[]) / "shard.00000.mds"
    shard.write_bytes(shard.read_bytes().replace(b"00000702", b"0000070\xff"))
    batches = []
    with pytest.raises(CorruptDataError, match=r"shard.00000.mds, sample 702 .*column 'text'"):
        batches.extend(loader(StreamingDataset(local=tmp_path), 200, num_workers=workers))
    assert flat(batch_ids(batches)) == list(range(600))


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("collate_fn", [None, default_collate, functools.partial(default_collate)])
def test_kept_batches_stay_whole_and_a_finished_loader_holds_no_worker_memory(tmp_path, loader, collate_fn):
    rows = [{"blob": bytes([i]) * 20_000, "v": np.full(3000, i)} for i in range(256)] * 4
    dataset = StreamingDataset(local=write(tmp_path, {"blob": "bytes", "v": "ndarray:int64:3000"}, rows))
    gc.collect()
    before = set(mailbox._inboxes)
    batches, opened = [], set()
    for batch in loader(dataset, 64, num_workers=2, collate_fn=collate_fn):
        batches.append(batch)
        opened.update(mailbox._inboxes)
    assert len(opened - before) == 2
    assert same(batches, [collate(rows[at : at + 64]) for at in range(0, len(rows), 64)])
    gc.collect()
    assert set(mailbox._inboxes) <= before


def test_a_slot_is_used_again_only_once_the_process_that_borrowed_it_lets_go():
    outbox = mailbox.Outbox()
    view = mailbox.collect(outbox.address, slot := outbox.put([b"abc"], 3), 3, lambda data: memoryview(data)[:3])
    if not (child := os.fork()):
        del view
        os._exit(0)
    os.waitpid(child, 0)
    assert outbox.put([b"xyz"], 3) != slot
    assert bytes(view) == b"abc"
    del view
    assert outbox.put([b"xyz"], 3) == slot


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_undecoded_batches_come_from_workers_however_they_were_started(tmp_path, start_method):
    dataset = copy.deepcopy(StreamingDataset(local=write_ids(tmp_path, 999, per_shard=400)))
    batches = DataLoader(dataset, 500, num_workers=1, multiprocessing_context=start_method)
    assert flat(batch_ids(batches)) == list(range(999))


def limit_files(worker):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("size", [60, 640])
def test_batches_take_the_pipe_where_a_mailbox_cannot_be_written(tmp_path, loader, size):
    rows = [{"x": bytes([i % 256]) * 4000} for i in range(7000)]
    dataset = StreamingDataset(local=write(tmp_path, {"x": "bytes"}, rows))
    batches = loader(dataset, size, num_workers=1, worker_init_fn=limit_files, timeout=60)
    assert flat(batch["x"] for batch in batches) == [row["x"] for row in rows]


def reopen(folder, worker):
    get_worker_info().dataset.__init__(local=folder)


def test_a_worker_may_open_other_data_than_its_parent_has(tmp_path):
    init = functools.partial(reopen, write(tmp_path / "other", {"x": "str"}, [{"x": str(i)} for i in range(200)]))
    batches = DataLoader(StreamingDataset(local=write_ids(tmp_path / "a", 5)), 64, num_workers=1, worker_init_fn=init)
    assert flat(batch["x"] for batch in batches) == list(map(str, range(200)))


@pytest.mark.parametrize("loader", LOADERS)
def test_streams_stored_in_different_ways_share_a_batch_from_a_worker(tmp_path, loader):
    parts = [write(tmp_path / kind, {"x": kind}, [{"x": kind}] * 100) for kind in ("str", "json")]
    dataset = StreamingDataset(streams=[Stream(local=part) for part in parts], shuffle=True)
    assert sorted(flat(batch["x"] for batch in loader(dataset, 64, num_workers=1))) == ["json"] * 100 + ["str"] * 100


class Viewing(StreamingDataset):
    def __getitem__(self, at):
        sample = super().__getitem__(at)
        sample["text"] = np.frombuffer(sample["text"].encode(), np.uint8)[: at + 1]
        return sample


@pytest.mark.parametrize("loader", LOADERS)
def test_arrays_from_a_worker_are_writable(tmp_path, loader):
    (batch,) = loader(Viewing(local=write_ids(tmp_path, 2)), 2, num_workers=1)
    assert [(array.tobytes(), array.flags.writeable) for array in batch["text"]] == [(b"s", True), (b"sa", True)]


def test_an_iterator_that_failed_does_not_pass_for_a_finished_epoch(tmp_path):
    class Failing(StreamingDataset):
        def __getitem__(self, at):
            return 1 // (at - 3)

    dataset = Failing(local=write_ids(tmp_path, 9))
    samples = iter(dataset)
    with pytest.raises(ZeroDivisionError):
        list(samples)
    with pytest.raises(StateError, match="stopped at an error"):
        next(samples)
    assert (dataset.state_dict()["epoch"], dataset.state_dict()["sample_in_epoch"]) == (0, 4)


def test_many_images_come_back_in_order(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(70, 64, 64, 3), dtype=np.uint8)
    write(tmp_path, {"image": "png"}, [{"image": Image.fromarray(own)} for own in pixels])
    assert np.array_equal([sample["image"] for sample in StreamingDataset(local=tmp_path)], pixels)
