"""What one worker of `StreamingDataLoader` does: turn its assignment into batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

from torch.utils.data import Dataset, get_worker_info

from mdsformat.errors import StateError
from mdsformat.pytorch import bundles
from mdsformat.pytorch.collation import collate, collate_column
from mdsformat.pytorch.dataset import StreamingDataset
from mdsformat.pytorch.passes import Assignment, WorkerProgress
from mdsformat.pytorch.state import WorkerPosition
from mdsformat.pytorch.transport import Mailbox
from mdsformat.reading.reader import Located

Delivery = tuple[Any, WorkerPosition | StateError | None]
"""A batch and, if the dataset's length is unknown, the position just after it or why there is none."""


def has_fixed_steps(dataset: StreamingDataset) -> bool:
    return not dataset._expands() and type(dataset).__iter__ is StreamingDataset.__iter__


@dataclass
class BatchMaker:
    dataset: StreamingDataset
    collate_fn: Callable[[Any], Any]
    batched: bool
    drop_last: bool

    def batches(self, assignment: Assignment) -> Iterator[Delivery]:
        dataset = self.dataset
        if not has_fixed_steps(dataset):
            return self._until_exhausted(assignment)
        if not self._is_by_column():
            return self._by_step(assignment)
        size = assignment.batching.size
        return ((batch, None) for own in dataset._blocks(assignment, size) for batch in self.by_column(size, own))

    def _is_by_column(self) -> bool:
        is_plain = has_fixed_steps(self.dataset) and not self.dataset._unnumbered()._is_customised()
        return is_plain and self.batched and self.collate_fn is collate

    def samples_per_bundle(self, assignment: Assignment) -> int:
        return self._is_by_column() and bundles.samples_per_bundle(self.dataset._reader, assignment)

    def messages(self, assignment: Assignment) -> Iterator[tuple[Any, Sequence[memoryview]]]:
        """Yield what a worker sends."""
        if size := self.samples_per_bundle(assignment):
            return map(bundles.pack, self.dataset._blocks(assignment, size))
        return ((delivery, ()) for delivery in self.batches(assignment))

    def _collate(self, samples: list[Any]) -> Any:
        return self.collate_fn(samples if self.batched else samples[0])

    def by_column(self, size: int, located: Located) -> Iterator[Any]:
        reader = self.dataset._reader
        columns = reader.columns(located, stack=True)
        rows = reader.rows(located) if columns is None else []
        for at in range(0, len(located.ids), size):
            if columns is None:
                yield collate(rows[at : at + size])
            else:
                yield {name: collate_column(values[at : at + size]) for name, values in columns.items()}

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

    def __init__(
        self, maker: BatchMaker, mailboxes: list[Mailbox], worker_init_fn: Callable[[int], None] | None
    ) -> None:
        self._maker, self._mailboxes, self._worker_init_fn = maker, mailboxes, worker_init_fn
        self._messages: Iterator[tuple[Any, Sequence[memoryview]]] = iter(())

    def __getitem__(self, job: Assignment | None) -> tuple[int, ...] | None:
        """Start on an assignment, or go on with the last. Return where the batch is, or None at the end."""
        if job is not None:
            self._messages = self._maker.messages(job)
        message, info = next(self._messages, None), get_worker_info()
        assert info is not None
        return None if message is None else (info.id, *self._mailboxes[info.id].put(*message))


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
