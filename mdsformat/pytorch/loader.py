"""`StreamingDataLoader`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle, islice, repeat
from typing import Any

import torch
from torch.utils.data import DataLoader, default_convert

from mdsformat.errors import ConfigError, StateError, UnknownLengthError
from mdsformat.pytorch import bundles, callers
from mdsformat.pytorch import state as states
from mdsformat.pytorch.agreement import CHECKED_STEP, Agreement
from mdsformat.pytorch.batches import BatchMaker, BatchSource, Delivery, Jobs, start_worker
from mdsformat.pytorch.clock import Start
from mdsformat.pytorch.collation import collate
from mdsformat.pytorch.dataset import StreamingDataset
from mdsformat.pytorch.gathering import gathered
from mdsformat.pytorch.passes import Assignment
from mdsformat.pytorch.pinning import can_pin, pinned
from mdsformat.pytorch.ranks import vote
from mdsformat.pytorch.state import WorkerPosition, Workers
from mdsformat.reading.schedule import Batching, Schedule

logger = logging.getLogger("mdsformat")

_PASSED_ON = ("num_workers", "timeout", "multiprocessing_context", "generator", "prefetch_factor", "persistent_workers")


@dataclass
class _LoaderProgress:
    """Moves only when a batch is handed to the caller, so that prefetching and collation cannot move it."""

    assignments: list[Assignment]
    turn: int
    steps_done: int = 0
    positions: dict[int, WorkerPosition | StateError] = field(default_factory=dict)

    def state(self, schedule: Schedule) -> dict[str, Any]:
        cursor, batching = self.assignments[0].cursor, self.assignments[0].batching
        steps, world, workers = schedule.steps(cursor.epoch, cursor.offset, batching), batching.world, None
        # A rank that is one step short of the others has still seen the epoch out.
        reached = steps.boundary(self.steps_done) if self.steps_done < steps.num_steps else steps.end
        if self.positions:
            positions = {}
            for worker, position in self.positions.items():
                if isinstance(position, StateError):
                    raise StateError(*position.args)
                positions[str(worker)] = position
            reached = steps.start + sum(position.taken for position in positions.values()) * world.size
            workers = Workers(world.rank, world.size, batching.size, len(positions), positions, self.turn)
        return states.dump(schedule, replace(cursor, offset=min(reached, steps.end) - steps.begin), batching, workers)


class _EpochHints:
    """Stands where trainers look for a sampler to tell the epoch to."""

    def __init__(self, loader: StreamingDataLoader) -> None:
        self._dataset, self._batch = loader.dataset, (loader.batch_size, loader.drop_last)

    def __iter__(self) -> Iterator[None]:
        return cycle([None])

    def set_epoch(self, epoch: int) -> None:
        """Catch up with a trainer that is in a later epoch, unless that would pass over a loaded position."""
        timeline, batching = self._dataset._timeline, self._dataset._batching(*self._batch, True)
        with timeline.clock.edit() as reading:
            start = reading.next
            is_midway = start.offset and timeline.schedule.steps(start.epoch, start.offset, batching).num_steps
            if start.epoch < epoch and not is_midway:
                reading.move_to(Start(epoch))


class StreamingDataLoader(DataLoader[Any]):
    """A `DataLoader` that knows its position, keeps ranks in step, and builds batches by column.

    It takes `DataLoader`'s arguments, and one more.

    Args:
        stop_together: For a dataset of unknown length, end the epoch on every rank as soon as one runs out, since
            the others would wait for it for ever. True uses the default process group; pass a group to use that.
    """

    dataset: StreamingDataset

    def __init__(self, dataset: StreamingDataset, *args: Any, stop_together: Any = True, **kwargs: Any) -> None:
        if not isinstance(dataset, StreamingDataset):
            raise ConfigError(f"expected a StreamingDataset, got {type(dataset).__name__}; use torch's DataLoader")
        if not kwargs.get("in_order", True):
            raise ConfigError("in_order=False would make the order, and so a resume, depend on timing")
        super().__init__(dataset, *args, **kwargs)
        if self.collate_fn is torch.utils.data.default_collate:
            self.collate_fn = collate
        self.stop_together = stop_together
        # DataLoader guards this attribute once it is built.
        self.__dict__["sampler"] = _EpochHints(self)
        self._pool: tuple[DataLoader[Any], Jobs] | None = None
        self._progress: _LoaderProgress | None = None
        self._moves = 0

    def _follow(self, progress: _LoaderProgress) -> None:
        self._progress = self.dataset._timeline.progress = progress

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pool": None, "_progress": None}

    def _batching(self) -> Batching:
        return self.dataset._batching(self.batch_size or 1, self.drop_last, self.dataset._has_fixed_steps())

    def __len__(self) -> int:
        """Return how many batches this rank gets in a whole pass."""
        if self.dataset._expands():
            raise UnknownLengthError(f"{type(self.dataset).__name__} overrides expand, so its length is not known")
        return self.dataset._timeline.whole_pass(self._batching()).num_steps

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch handed out, as plain JSON values."""
        timeline = self.dataset._timeline
        # Some other iterator over the dataset may have started since.
        if self._progress is not None and self._moves == timeline.moves:
            timeline.progress = self._progress
        state = self.dataset.state_dict()
        if callers.saves_one_rank():
            state = gathered(state, self._progress.steps_done if self._progress else 0)
        return state

    def load_state_dict(self, state: Any, strict: bool = True) -> None:
        """Make the next pass go on from `state`. `strict=False` takes a state that cannot be resumed exactly."""
        self.dataset.load_state_dict(state, **({} if strict else {"strict": False}))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        timeline, batching, workers = self.dataset._timeline, self._batching(), max(self.num_workers, 1)
        if epoch := callers.resumed_epoch():
            _EpochHints(self).set_epoch(epoch)
        start = timeline.begin()
        resumed = timeline.resumed(start)
        assignments = [timeline.assign(start, batching, worker, workers) for worker in range(workers)]
        steps = timeline.schedule.steps(start.epoch, start.offset, batching)
        timeline.schedule.report(steps, batching)
        progress = _LoaderProgress(assignments, resumed.workers.turn if resumed and resumed.workers else 0)
        if not self.dataset._has_fixed_steps():
            progress.positions = {own.worker: own.position for own in assignments}
            batches = self._until_exhausted(progress)
        elif resumed and resumed.workers:
            raise StateError("this state was saved by another kind of loader or dataset; load it into the same")
        else:
            batches = self._in_steps(progress, steps.num_steps)
        self._follow(progress)
        self._moves, agreement = timeline.moves, Agreement(timeline)
        yield from islice(batches, CHECKED_STEP)
        agreement.check()
        yield from batches
        self._progress = None
        timeline.finish(start, timeline.progress)

    def _in_steps(self, progress: _LoaderProgress, steps: int) -> Iterator[Any]:
        for delivery in self._deliveries(progress.assignments, steps):
            assert delivery is not None
            progress.steps_done += 1
            yield delivery[0]

    def _until_exhausted(self, progress: _LoaderProgress) -> Iterator[Any]:
        everyone_has = vote(self._batching().world, self.dataset._timeline.placement, self.stop_together)
        lags = callers.reads_one_ahead()
        batches = self._in_turn(progress.assignments, progress.turn)
        while everyone_has((found := next(batches, None)) is not None):
            assert found is not None
            worker, (batch, position) = found
            if lags:
                # The caller has not trained on the batch that it is about to get, only on those before.
                self._follow(replace(progress, positions=dict(progress.positions)))
            assert position is not None
            progress.positions[worker], progress.turn = position, (worker + 1) % len(progress.assignments)
            progress.steps_done += 1
            yield batch
        if found is not None:
            logger.warning("another rank ran out of batches, so this one ends the epoch with samples left unread")

    def _in_turn(self, assignments: list[Assignment], turn: int) -> Iterator[tuple[int, Delivery]]:
        ordered, done = assignments[turn:] + assignments[:turn], set[int]()
        for own, delivery in zip(cycle(ordered), self._deliveries(ordered, None)):
            if delivery is not None:
                yield own.worker, delivery
            elif len(done := done | {own.worker}) == len(ordered):
                return

    def _deliveries(self, assignments: list[Assignment], total: int | None) -> Iterator[Delivery | None]:
        batched = self.batch_size is not None
        maker = BatchMaker(self.dataset, self.collate_fn or default_convert, batched, self.drop_last)
        pins = self.pin_memory and can_pin()
        if not self.num_workers:
            found = maker.batches(assignments[0])
        elif total is None or not maker.samples_per_bundle(assignments[0]):
            # These arrive whole, so torch's thread can unpickle and pin them while this one trains.
            return self._arrivals(maker, assignments, total, pins)
        else:
            arrivals = self._arrivals(maker, assignments, None, False)
            found = zip(bundles.in_step_order(arrivals, len(assignments), total), repeat(None))
        return ((pinned(batch), position) for batch, position in found) if pins else found

    def _arrivals(
        self, maker: BatchMaker, assignments: list[Assignment], total: int | None, pins: bool
    ) -> Iterator[Any]:
        """Yield each worker's message in turn, or None for a worker that has finished."""
        if self._pool is None:
            source, jobs = BatchSource(maker, self.worker_init_fn), Jobs()
            settings: Any = {name: getattr(self, name) for name in _PASSED_ON} | {"pin_memory": pins}
            loader = DataLoader(
                source, None, sampler=jobs, collate_fn=_unchanged, worker_init_fn=start_worker, **settings
            )
            pool = loader, jobs
        loader, jobs = pool = self._pool or pool
        self._pool = pool if self.persistent_workers else None
        jobs.assignments, jobs.total = assignments, total
        for message in loader:
            if jobs.assignments is not assignments:
                raise StateError("a newer iterator has taken over this loader's persistent workers")
            yield message


def _unchanged(value: Any) -> Any:
    return value
