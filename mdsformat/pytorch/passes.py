"""Starting passes over a dataset, following them, and saving and restoring where they are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from torch.utils.data import get_worker_info

from mdsformat.errors import StateError
from mdsformat.format.hashes import short_key
from mdsformat.order.epoch import Shuffle
from mdsformat.order.steps import Steps
from mdsformat.order.world import World
from mdsformat.pytorch import state as states
from mdsformat.pytorch.clock import Clock, Start
from mdsformat.pytorch.expansion import Expansion
from mdsformat.pytorch.ranks import Placement, process_group_place
from mdsformat.pytorch.state import State, WorkerPosition, Workers
from mdsformat.reading.access import Tally
from mdsformat.reading.reader import Located
from mdsformat.reading.schedule import Batching, Cursor, Schedule


@dataclass(frozen=True)
class Assignment:
    """One worker's share of one pass."""

    position: WorkerPosition
    shuffle: Shuffle
    batching: Batching
    worker: int
    workers: int

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.position.epoch, self.position.offset, self.shuffle)


class Progress(Protocol):
    def state(self, schedule: Schedule) -> dict[str, Any]: ...


@dataclass
class WorkerProgress:
    """Follows one iterator."""

    assignment: Assignment
    expansion: Expansion | None
    tally: Tally = field(init=False)
    _read_all: bool = False

    def __post_init__(self) -> None:
        self.tally = Tally(self.assignment.position.taken)

    def to_the_end(self, blocks: Iterator[Located]) -> Iterator[Located]:
        yield from blocks
        self._read_all = True

    @property
    def complete(self) -> bool:
        """Whether the iterator ended by running out, and not at an error."""
        return self._read_all and (self.expansion is None or self.expansion.flushed)

    def position(self) -> WorkerPosition:
        start = self.assignment.position
        return WorkerPosition(
            start.epoch, start.offset, self.tally.taken, self.expansion.save() if self.expansion else None
        )

    def state(self, schedule: Schedule) -> dict[str, Any]:
        own, batching = self.assignment, self.assignment.batching
        steps = schedule.steps(own.cursor.epoch, own.cursor.offset, batching)
        reached = steps.start + self.tally.taken * own.workers * batching.world.size
        cursor = replace(own.cursor, offset=min(reached, steps.end) - steps.begin)
        if own.workers == 1 and self.expansion is None:
            return states.dump(schedule, cursor, batching)
        world, positions = batching.world, {str(own.worker): self.position()}
        return states.dump(
            schedule, cursor, batching, Workers(world.rank, world.size, batching.size, own.workers, positions)
        )


class Timeline:
    """Where one dataset object stands: the pass under way, and the one that comes next."""

    def __init__(self, schedule: Schedule, placement: Placement) -> None:
        self.schedule, self.placement, self.clock = schedule, placement, Clock()
        self.progress: Progress | None = None
        self.iterating: WorkerProgress | None = None
        self.assigned: Assignment | None = None
        """What the next iterator has been told to do by `StreamingDataLoader`."""
        self.unfinished = 0
        """The passes begun here and not ended, since the position was last set."""
        self.moves = 0
        """How many times the position has been set."""
        self._loaded: tuple[str, State] | None = None
        self._forced: Start | None = None
        self._begun: Start | None = None
        self._joined: Start | None = None
        self._parent_place: tuple[int, int] | None = None
        self._iterators = 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {
            "progress": None,
            "iterating": None,
            "_parent_place": process_group_place() or self._parent_place,
        }

    def world(self) -> World:
        return self.placement.world(self._parent_place if get_worker_info() else None)

    def shuffle(self) -> Shuffle:
        return self.clock.read().shuffle or self.schedule.shuffle_for(self.world())

    def begin(self) -> Start:
        """Take the next pass."""
        with self.clock.edit() as reading:
            self._begun = reading.begin(reading.next)
        self.unfinished += 1
        return self._begun

    def join(self) -> Start:
        """Take the next pass in a worker. All the workers of one loader get the same one."""
        info = get_worker_info()
        assert info is not None
        self._iterators += 1
        with self.clock.edit() as reading:
            token = info.seed - info.id, self._iterators
            self._joined = reading.begin(self._forced) if self._forced else reading.join(token, info.id)
        self._forced = self.progress = None
        return self._joined

    def whole_pass(self, batching: Batching) -> Steps:
        """The steps of the pass under way, or else of the next, from its beginning."""
        reading = self.clock.read()
        start = reading.next if reading.current is None or reading.finished else reading.current
        return self.schedule.steps(start.epoch, 0, batching)

    def finish(self, start: Start, progress: Progress | None) -> None:
        with self.clock.edit() as reading:
            reading.finished = reading.finished or reading.current == start
        self.unfinished -= 1
        # In a worker the state stays at the end of its share, because the other workers may have more.
        if self.progress is progress and get_worker_info() is None:
            self.progress = None

    def resumed(self, start: Start) -> State | None:
        """Return the loaded state that this pass continues, if it needs more than its start."""
        if start.resumes is None:
            return None
        if self._loaded is None or self._loaded[0] != start.resumes:
            raise StateError(
                "this state cannot reach the persistent workers of a plain DataLoader; use StreamingDataLoader"
            )
        return self._loaded[1]

    def assign(self, start: Start, batching: Batching, worker: int, workers: int) -> Assignment:
        position = WorkerPosition(start.epoch, start.offset)
        if state := self.resumed(start):
            states.check_batch(state, self.schedule, batching)
            position = state.workers.position(worker, workers, batching) if state.workers else position
        return Assignment(position, self.shuffle(), batching, worker, workers)

    def set_epoch(self, epoch: int) -> None:
        with self.clock.edit() as reading:
            if reading.next.epoch != epoch or reading.current is not None:
                reading.move_to(Start(epoch))
        self._moved()

    def _moved(self) -> None:
        self.progress = self._begun = None
        self.unfinished, self.moves = 0, self.moves + 1

    def save(self, batching: Callable[[], Batching]) -> dict[str, Any]:
        reading = self.clock.read()
        if reading.current not in (None, self._begun) and get_worker_info() is None:
            raise StateError(
                "the workers of a plain DataLoader do not say how far training has got; use StreamingDataLoader, or "
                "call state_dict(num_samples, from_beginning) with your own count"
            )
        if self.progress is not None:
            return self.progress.state(self.schedule)
        start = self._forced or self._joined or reading.next
        loaded = self.resumed(start)
        cursor = Cursor(start.epoch, start.offset, self.shuffle())
        return states.dump(self.schedule, cursor, batching(), loaded.workers if loaded else None)

    def save_at(self, num_samples: int, from_beginning: bool, batching: Batching) -> dict[str, Any]:
        """The state after `num_samples` of the current pass, counted over all ranks by the caller."""
        reading = self.clock.read()
        # Composer resets its count at the end of an epoch, before it saves.
        ended = reading.finished and from_beginning and not num_samples
        start = reading.next if reading.current is None or ended else reading.current
        steps = self.schedule.steps(start.epoch, 0, batching)
        offset = min(num_samples + (0 if from_beginning else start.offset), steps.end - steps.begin)
        return states.dump(self.schedule, Cursor(start.epoch, offset, self.shuffle()), batching)

    def load(self, saved: Mapping[str, Any] | Sequence[Mapping[str, Any]], strict: bool) -> None:
        state = states.parse(saved, 0 if isinstance(saved, Mapping) else self.world().rank)
        if strict:
            states.check(state, self.schedule)
        self._loaded = (short_key(state), state) if strict and (state.workers or state.batch) else None
        start = Start(state.epoch, state.sample_in_epoch, self._loaded[0] if self._loaded else None)
        # A state's own settings need no rank, which may not be known yet.
        shuffle = states.shuffle_of(state, self.schedule.shuffle_for(World() if state.version else self.world()))
        with self.clock.edit() as reading:
            reading.shuffle = shuffle
            # A worker that loads its own state must not turn back the counter for siblings that have already begun.
            if get_worker_info() is None:
                reading.move_to(start)
            else:
                self._forced = start
        self._moved()
