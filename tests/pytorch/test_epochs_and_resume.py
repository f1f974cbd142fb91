import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from docs.examples.packing import PackedDataset
from mdsformat import ConfigError, StateError, Stream, StreamingDataLoader, StreamingDataset
from tests.support import batch_ids, flat, ids, write, write_ids


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("data"), 50)


def loader(data, size=4, workers=0, kind=StreamingDataLoader, **options):
    return kind(StreamingDataset(local=data, shuffle=True, **options), batch_size=size, num_workers=workers)


@pytest.mark.parametrize("kind", [DataLoader, StreamingDataLoader])
@pytest.mark.parametrize(
    ("context", "persistent"), [("fork", False), ("fork", True), ("spawn", True), ("forkserver", False)]
)
def test_epochs_advance_alike_with_any_workers(data, kind, context, persistent):
    reference = loader(data)
    first, second = batch_ids(reference), batch_ids(reference)
    found = kind(loader(data).dataset, 4, num_workers=2, multiprocessing_context=context, persistent_workers=persistent)
    assert batch_ids(islice(found, 2)) == first[:2]
    assert batch_ids(found) == second != first
    assert found.dataset.next_epoch == 2


@pytest.mark.parametrize("kind", [DataLoader, StreamingDataLoader])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("total", [1, 2, 5, 11, 13])
def test_ranks_take_equal_steps_and_len_is_true(tmp_path, kind, drop_last, total, caplog):
    write_ids(tmp_path, total)
    loaders = [kind(StreamingDataset(local=tmp_path, rank=r, world_size=3), 4, drop_last=drop_last) for r in range(3)]
    batches = [batch_ids(each) for each in loaders]
    assert len({*map(len, batches), *map(len, loaders)}) == 1
    seen = flat(flat(batches))
    repeats = 0 if drop_last else max(3 - total, 0) + 2 * (total == 13 and kind is DataLoader)
    assert (len(set(seen)), len(seen) - len(set(seen))) == (total // 12 * 12 if drop_last else total, repeats)
    assert (f"{repeats} samples are repeated" in caplog.text) == bool(repeats)


def test_the_rank_is_found_late_and_replication_shares_samples(data, monkeypatch):
    dataset, found = StreamingDataset(local=data, replication=2), []
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(ConfigError, match="RANK is not set"):
        len(dataset)
    for rank in "0123":
        monkeypatch.setenv("RANK", rank)
        found.append(ids(dataset))
    assert found == [list(range(0, 50, 2))] * 2 + [list(range(1, 50, 2))] * 2


def tokens(folder, workers, kind=StreamingDataLoader):
    return kind(PackedDataset(local=folder, shuffle=True, length=5), batch_size=2, num_workers=workers)


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    rows = [{"tokens": np.arange(n * 7 % 17) + 100 * n} for n in range(12)]
    return write(tmp_path_factory.mktemp("documents"), {"tokens": "ndarray:int64"}, rows)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [StreamingDataLoader, StatefulDataLoader])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("case", ["plain", "subepochs", "packed"])
def test_a_resume_at_every_step_goes_on_exactly(data, documents, kind, workers, case):
    def make():
        if case == "packed":
            return tokens(documents, workers, kind)
        return loader(data, 8, workers, kind, rank=1, world_size=2, subepochs=3 if case == "subepochs" else 1)

    def values(batches):
        return [next(iter(batch.values())).tolist() for batch in batches]

    run, epochs, saved = make(), [], []
    for epoch in range(3):
        epochs.append([])
        for batch in run:
            epochs[-1] += values([batch])
            saved.append((epoch, len(epochs[-1]), run.state_dict()))
        saved.append((epoch + 1, 0, run.state_dict()))
    for epoch, step, state in (entry for entry in saved if entry[0] < 2):
        resumed = make() if step % 2 or kind is StatefulDataLoader else run
        resumed.load_state_dict(state if kind is StatefulDataLoader else json.loads(json.dumps(state)))
        assert [values(resumed), values(resumed)] == [epochs[epoch][step:], epochs[epoch + 1]], (epoch, step)


def test_packing_keeps_every_token_and_refuses_another_layout(documents):
    run = tokens(documents, 0)
    found = flat(flat(batch["tokens"].tolist() for batch in run))
    assert sorted(t for t in found if t >= 0) == flat(range(100 * n, 100 * n + n * 7 % 17) for n in range(12))
    with pytest.raises(TypeError):
        len(run)
    next(iter(run))
    (other := tokens(documents, 2)).load_state_dict(run.state_dict())
    with pytest.raises(StateError, match="same numbers of ranks and workers"):
        list(other)


def test_a_resume_on_other_ranks_gives_the_same_global_batches(data, monkeypatch):
    def global_batches(ranks, state=None):
        loaders = [loader(data, 12 // ranks, rank=rank, world_size=ranks) for rank in range(ranks)]
        for each in loaders if state else ():
            each.load_state_dict(state)
        return [
            (sorted(flat(batch_ids(step))), loaders[0].state_dict())
            for step in islice(zip(*loaders), 2 if state else 3)
        ]

    monkeypatch.setenv("GROUP_WORLD_SIZE", "2")
    (_, state), *rest = global_batches(4)
    monkeypatch.setenv("GROUP_WORLD_SIZE", "3")
    for ranks in (1, 3, 6):
        assert [batch for batch, _ in global_batches(ranks, state)] == [batch for batch, _ in rest]


def test_collation_does_not_move_the_position_and_composers_protocol_agrees(data):
    run = StreamingDataLoader(loader(data).dataset, 4, collate_fn=lambda samples: samples[:1])
    plain = loader(data, 4, 2, DataLoader)
    list(islice(run, 3)), list(islice(plain, 3))
    assert run.state_dict()["sample_in_epoch"] == 12
    assert plain.dataset.state_dict(12, True) == run.state_dict()
    with pytest.raises(StateError, match="StreamingDataLoader"):
        plain.dataset.state_dict()
    list(plain)
    with pytest.raises(StateError, match="StreamingDataLoader"):
        plain.dataset.state_dict()
    assert plain.dataset.state_dict(0, True)["epoch"] == 2


def test_foreign_states_are_refused_with_the_way_round(data, tmp_path):
    theirs = {
        "epoch": 2,
        "sample_in_epoch": 8,
        "num_canonical_nodes": 1,
        "shuffle_seed": 5,
        "initial_physical_nodes": 1,
    }
    run = loader(data)
    assert run.state_dict().keys() >= theirs.keys()
    for state in (loader(write_ids(tmp_path, 49)).state_dict(), StreamingDataset(local=data).state_dict(), theirs):
        with pytest.raises(StateError, match="strict=False"):
            run.load_state_dict(state)
    run.load_state_dict(theirs, strict=False)
    assert len(flat(batch_ids(run))) == 42


@pytest.fixture
def three(data, tmp_path):
    return data, write_ids(tmp_path / "b", range(100, 130)), write_ids(tmp_path / "c", [200, 201])


@pytest.mark.parametrize("method", ["random", "stratified", "per_stream", "device_per_stream"])
def test_batching_methods(three, method):
    streams = [Stream(local=folder, proportion=share) for folder, share in zip(three, (0.5, 0.25, 0.25))]
    options = {"streams": streams, "epoch_size": 160, "batching_method": method, "shuffle": True, "world_size": 2}
    ranks = [batch_ids(StreamingDataLoader(StreamingDataset(rank=rank, **options), 4)) for rank in range(2)]
    steps = [Counter(i // 100 for i in a + b) for a, b in zip(*ranks)]
    assert sum(steps[:12], Counter()) == {0: 48, 1: 24, 2: 24}
    assert len(set(flat(flat(ranks)))) == 82
    if method == "stratified":
        assert all(step == {0: 4, 1: 2, 2: 2} for step in steps)
    if method.endswith("per_stream"):
        assert all(len({i // 100 for i in batch}) == 1 for batch in flat(ranks))
        assert all(len(step) == 1 for step in steps) == (method == "per_stream")


@pytest.mark.parametrize("method", ["balanced", "fixed"])
def test_repeat_choose_and_sampling(three, method):
    streams = [Stream(local=three[0], choose=10), Stream(local=three[1], repeat=0.5), Stream(local=three[2], repeat=3)]
    dataset = StreamingDataset(streams=streams, sampling_method=method, shuffle=True)
    first, second = sorted(ids(dataset)), sorted(ids(dataset))
    assert Counter(i // 100 for i in first) == {0: 10, 1: 15, 2: 6}
    assert (first == second) == (method == "fixed")
    assert (dataset.epoch_size, dataset.size, dataset.samples_per_stream.tolist()) == (31, 82, [50, 30, 2])


def test_a_thousand_streams(three):
    dataset = StreamingDataset(streams=[Stream(local=three[2], choose=1 + i % 3) for i in range(1000)], shuffle=True)
    assert len(ids(dataset)) == 1999


def test_subepochs_cover_the_epoch_and_touch_few_shards(tmp_path):
    dataset = StreamingDataset(local=write_ids(tmp_path, 403), shuffle=True, subepochs=4)
    passes = [ids(dataset) for _ in range(4)]
    assert sorted(flat(passes)) == list(range(403))
    assert all(len(part) in (100, 101) and len({i // 10 for i in part}) <= 13 for part in passes)


class Labelled(StreamingDataset):
    def __getitem__(self, at):
        return super().__getitem__(at) | {"at": at}


def test_subsets_keep_the_subclass_and_its_ids(data):
    subset = Labelled(local=data).subset([40, 3, 17])
    assert isinstance(subset, Labelled)
    assert (subset[0]["at"], [sample["at"] for sample in subset], subset.subset([2])[0]["id"]) == (40, [40, 3, 17], 17)
    parts = Labelled(local=data, shuffle=True).random_split([0.8, 0.2], seed=1)
    found = [
        flat(batch_ids(StreamingDataLoader(part, 4, num_workers=1, multiprocessing_context=context)))
        for part, context in zip(parts, ("fork", "spawn"))
    ]
    assert (len(found[1]), sorted(flat(found))) == (10, list(range(50)))


@pytest.mark.parametrize(
    "name", ["shuffle_algo", "partition_algo", "batching_method", "remainder", "stream_name", "batch_size"]
)
def test_a_value_that_cannot_be_honoured_is_refused(data, name):
    with pytest.raises(ConfigError, match=name):
        StreamingDataset(local=data, **{name: "other"})


def test_another_iterator_does_not_move_a_loaders_position(tmp_path):
    dataset = StreamingDataset(local=write_ids(tmp_path, 23), shuffle=True)
    loader = StreamingDataLoader(dataset, 4)
    batches = iter(loader)
    next(batches), next(iter(dataset)), next(batches)
    resumed = StreamingDataLoader(StreamingDataset(local=tmp_path, shuffle=True), 4)
    resumed.load_state_dict(loader.state_dict())
    assert batch_ids(resumed) == batch_ids(batches) != []


def test_mistakes_that_would_pass_in_silence_are_refused(tmp_path):
    class Returning(StreamingDataset):
        def expand(self, sample, carry):
            return sample

    with pytest.raises(ConfigError, match="must yield"):
        next(iter(Returning(local=write_ids(tmp_path, 3))))
    dataset = StreamingDataset(local=tmp_path)
    dataset.shuffle = True
    with pytest.raises(ConfigError, match="shuffle was changed"):
        next(iter(dataset))
