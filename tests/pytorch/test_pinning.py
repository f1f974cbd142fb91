"""These pin for real where there is a GPU. Elsewhere a marked copy stands in for pinned memory."""

import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils import pin_memory as torch_pinning

from mdsformat import RandomAccessDataset, StreamingDataLoader, StreamingDataset
from tests.support import same, write

COLUMNS = {"id": "int", "tokens": "ndarray:int32:600", "codes": "ndarray", "turns": "json", "text": "str"}
LOADERS = [DataLoader, StreamingDataLoader]


def sample(i):
    return {
        "id": i,
        "tokens": np.arange(i, i + 600, dtype=np.int32),
        "codes": np.arange(i % 5 + 1),
        "turns": [{"role": "user", "words": [str(i), i, None]}],
        "text": f"sample {i}",
    }


class Nesting(StreamingDataset):
    def __getitem__(self, at):
        found = super().__getitem__(at)
        found["nested"] = [{"deep": (torch.tensor([at]), "beside")}] if at % 7 == 6 else []
        return found


class Doubling(StreamingDataset):
    def expand(self, sample, carry):
        yield from (sample, sample)


def tensors(value):
    if isinstance(value, dict | list | tuple):
        return [t for item in (value.values() if isinstance(value, dict) else value) for t in tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


@pytest.fixture
def data(tmp_path):
    return write(tmp_path, COLUMNS, map(sample, range(700)), size_limit="300kb")


@pytest.fixture(autouse=True)
def pinning_threads(monkeypatch):
    pin, threads = torch.Tensor.pin_memory, set()
    if not torch.accelerator.is_available():
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cpu"))
        monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
        monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
        monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: hasattr(tensor, "marked"))

        def pin(tensor):
            copy = tensor.clone()
            copy.marked = True
            return copy

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t, *_: threads.add(threading.current_thread()) or pin(t))
    return threads


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("size", [8, 100])
@pytest.mark.parametrize("kind", [StreamingDataset, Nesting, Doubling])
@pytest.mark.parametrize("loader", LOADERS)
def test_every_tensor_is_pinned_and_nothing_else_changes(data, loader, kind, size, workers):
    plain, pinned = (
        list(loader(kind(local=data, shuffle=True), size, num_workers=workers, pin_memory=pins))
        for pins in (False, True)
    )
    assert same(pinned, plain)
    assert {tensor.is_pinned() for tensor in tensors(pinned)} == {True}
    assert {tensor.is_pinned() for tensor in tensors(plain)} == {False}
    assert set(map(type, plain)) == {dict} and all(isinstance(batch, dict) for batch in pinned)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("loader", "kind"),
    [(loader, kind) for loader in LOADERS for kind in (StreamingDataset, Doubling)] + [(DataLoader, None)],
)
def test_torch_does_not_walk_through_lists(data, loader, kind, workers, monkeypatch):
    visited, visit = [], torch_pinning.pin_memory
    monkeypatch.setattr(torch_pinning, "pin_memory", lambda value, *more: visited.append(value) or visit(value, *more))
    dataset = kind(local=data) if kind else RandomAccessDataset(data)
    batches = list(loader(dataset, 100, num_workers=workers, pin_memory=True))
    assert set(map(type, batches)) == {dict} and batches[0]["id"].is_pinned()
    assert not {list, str} & set(map(type, visited))


def test_a_collate_fn_can_change_the_batch_before_it_is_pinned(data):
    def with_labels(samples):
        batch = default_collate(samples)
        batch["labels"] = batch["tokens"] + 1
        return batch

    batch = next(iter(DataLoader(StreamingDataset(local=data), 4, collate_fn=with_labels, pin_memory=True)))
    assert batch["labels"].is_pinned() and batch["labels"][:, 0].tolist() == [1, 2, 3, 4]


def test_what_workers_decode_is_pinned_off_the_training_thread_and_resumes(data, pinning_threads):
    def loader():
        return StreamingDataLoader(Doubling(local=data), 100, num_workers=2, pin_memory=True, persistent_workers=True)

    whole, first, second = list(loader()), loader(), loader()
    head = [batch for _, batch in zip(range(3), first)]
    second.load_state_dict(first.state_dict())
    assert same(head + list(second), whole)
    assert pinning_threads and threading.current_thread() not in pinning_threads
