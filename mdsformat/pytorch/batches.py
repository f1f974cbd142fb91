"""What one worker of `StreamingDataLoader` does: turn its assignment into batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

from torch.utils.data import Dataset, get_worker_info

from mdsformat.errors import StateError
from mdsformat.pytorch import bundles, transport
from mdsformat.pytorch.collation import by_column, collate, leaving
from mdsformat.pytorch.dataset import StreamingDataset
from mdsformat.pytorch.passes import Assignment, WorkerProgress
from mdsformat.pytorch.state import WorkerPosition

Delivery = tuple[Any, WorkerPosition | StateError | None]
"""A batch and, if the dataset's length is unknown, the position just after it or why there is none."""


@dataclass
class BatchMaker:
    dataset: StreamingDataset
    collate_fn: Callable[[Any], Any]
    batched: bool
    drop_last: bool

    def batches(self, assignment: Assignment) -> Iterator[Delivery]:
        dataset = self.dataset
        if not dataset._has_fixed_steps():
            return self._until_exhausted(assignment)
        if not self._is_by_column():
            return self._by_step(assignment)
        reader, size = dataset._reader, assignment.batching.size
        return ((batch, None) for own in dataset._blocks(assignment, size) for batch in by_column(reader, size, own))

    def _is_by_column(self) -> bool:
        return self.dataset._is_plain() and self.batched and self.collate_fn is collate

    def samples_per_bundle(self, assignment: Assignment) -> int:
        return self._is_by_column() and bundles.samples_per_bundle(self.dataset._reader, assignment)

    def messages(self, assignment: Assignment) -> Iterator[transport.Call]:
        """Yield what a worker sends."""
        if size := self.samples_per_bundle(assignment):
            send = partial(bundles.send, self.dataset._reader, assignment.batching.size)
            return map(send, self.dataset._blocks(assignment, size))
        return (
            transport.send((leaving(batch) if type(batch) is dict else batch, position))
            for batch, position in self.batches(assignment)
        )

    def _collate(self, samples: list[Any]) -> Any:
        return self.collate_fn(samples if self.batched else samples[0])

    def _by_step(self, own: Assignment) -> Iterator[Delivery]:
        steps = self.dataset._timeline.schedule.steps(own.cursor.epoch, own.cursor.offset, own.batching)
        samples = self._samples(own)
        for step in range(own.worker, steps.num_steps, own.workers):
            yield self._collate(list(islice(samples, steps.size(step)))), None

    def _samples(self, assignment: Assignment) -> Iterator[Any]:
        self.dataset._timeline.assigned = assignment
        return iter(self.dataset)

    def _until_exhausted(self, assignment: Assignment) -> Iterator[Delivery]:
        samples, size, outputs = self._samples(assignment), assignment.batching.size, 0
        timeline = self.dataset._timeline
        while batch := list(islice(samples, size)):
            if self.drop_last and len(batch) < size:
                return
            outputs += len(batch)
            position: WorkerPosition | StateError
            try:
                position = self._position(timeline.iterating, assignment, outputs)
            except StateError as error:
                # Training goes on; only a checkpoint needs the position.
                position = error.with_traceback(None)
            yield self._collate(batch), position

    def _position(self, progress: WorkerProgress | None, assignment: Assignment, outputs: int) -> WorkerPosition:
        if progress is not None and progress.assignment is assignment:
            taken = progress.tally.taken - assignment.position.taken
            if type(self.dataset).__iter__ is StreamingDataset.__iter__ or (
                taken == outputs and not progress.expansion
            ):
                return progress.position()
        raise StateError(
            f"{type(self.dataset).__name__}.__iter__ does not yield one output for each sample, so what it holds "
            "cannot be saved; move that logic into expand(sample, carry)"
        )


class BatchSource(Dataset[Any]):
    """The dataset of the torch loader that runs the workers. It is indexed with jobs, and they go round in turn."""

    def __init__(self, maker: BatchMaker, worker_init_fn: Callable[[int], None] | None) -> None:
        self._maker, self._worker_init_fn = maker, worker_init_fn
        self._messages: Iterator[transport.Call] = iter(())

    def __getitem__(self, job: Assignment | None) -> transport.Call | None:
        """Start on an assignment, or go on with the last. Return None at the end."""
        if job is not None:
            self._messages = self._maker.messages(job)
        return next(self._messages, None)


def start_worker(worker: int) -> None:
    info: Any = get_worker_info()
    source = info.dataset
    # Users' code expects to find its own dataset there.
    object.__setattr__(info, "dataset", source._maker.dataset)
    if source._worker_init_fn is not None:
        source._worker_init_fn(worker)


class Jobs:
    """The sampler of that loader: an assignment for each worker, then requests to go on."""

    def __init__(self) -> None:
        self.assignments: list[Assignment] = []
        self.total: int | None = 0

    def __iter__(self) -> Iterator[Assignment | None]:
        for number in count() if self.total is None else range(self.total):
            yield self.assignments[number] if number < len(self.assignments) else None
