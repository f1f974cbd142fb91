"""What the code that drives a dataset is going to do with it, read off the call stack.

Torch tells an iterable dataset neither its batch size nor `drop_last`, and accelerate does not say that it shards the
data again. Either would lose samples or hang the ranks in silence, and the stack is the only place that shows them.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch.utils.data import default_collate

from mdsformat.errors import ConfigError

_SHARD_AGAIN = ("IterableDatasetShard.", "DataLoaderDispatcher.")


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def torch_batching(dataset: Any) -> tuple[int | None, bool]:
    """Return the batch size and `drop_last` of the `DataLoader` that is reading or measuring `dataset`, if any."""
    for frame in _frames():
        name = frame.f_code.co_qualname
        if name in ("_IterableDatasetFetcher.fetch", "DataLoader.__len__"):
            caller = frame.f_locals["self"]
            if caller.dataset is not dataset:
                break
            if name == "DataLoader.__len__":
                return caller.batch_size, caller.drop_last
            return len(frame.f_locals["possibly_batched_index"]) if caller.auto_collation else None, caller.drop_last
    return None, False


def only_collates(dataset: Any) -> bool:
    """Tell whether the caller's caller is a `DataLoader` that hands `dataset`'s samples to the default collation."""
    frame = sys._getframe(1).f_back
    if frame is None or frame.f_code.co_qualname != "_IterableDatasetFetcher.fetch":
        return False
    caller = frame.f_locals["self"]
    return bool(caller.dataset is dataset and caller.auto_collation and caller.collate_fn is default_collate)


def is_sharded_again() -> bool:
    return any(frame.f_code.co_qualname.startswith(_SHARD_AGAIN) for frame in _frames())


def refuse_second_sharding(world_size: int) -> None:
    if world_size > 1 and is_sharded_again():
        raise ConfigError(
            f"accelerate would shard this dataset again, and train on 1/{world_size} of it. Use a StreamingDataLoader "
            "and leave it out of accelerator.prepare (with the Trainer, return it from get_train_dataloader), or "
            "pass rank=0, world_size=1 to the dataset so that accelerate alone does the sharding"
        )


def reads_one_ahead() -> bool:
    """Lightning holds one batch back from a loader that has no length."""
    return any(frame.f_code.co_qualname == "_PrefetchDataFetcher.__iter__" for frame in _frames())


def resumed_epoch() -> int:
    """Return the epoch in which Lightning resumes, or 0. It takes the batch that it holds back before it tells that."""
    for frame in _frames():
        if frame.f_code.co_qualname == "_FitLoop.setup_data":
            loop = frame.f_locals["self"]
            # Otherwise it drops this iterator, in any epoch but the first.
            return int(loop.epoch_progress.current.processed) if getattr(loop, "is_resuming", False) else 0
    return 0


def saves_one_rank() -> bool:
    """Tell whether the caller's caller is Lightning, which asks every rank for its state and stores that of rank 0."""
    frame = sys._getframe(1).f_back
    return frame is not None and frame.f_code.co_qualname == "CombinedLoader._state_dicts"


def pins_memory() -> bool:
    """Tell whether a `DataLoader` is going to pin the batch that is being made or unpickled."""
    for frame in _frames():
        if frame.f_code.co_name == "_pin_memory_loop":
            return True
        if frame.f_code.co_name == "_next_data":
            return bool(getattr(frame.f_locals.get("self"), "_pin_memory", False))
    return False
