"""Checkpoints: positions as plain JSON values, and the checks that make a resume exact."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec

from mdsformat.errors import StateError
from mdsformat.order.epoch import Shuffle
from mdsformat.reading.schedule import Batching, Cursor, Schedule

VERSION = 1

_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Positive = Annotated[int, msgspec.Meta(ge=1, lt=1 << 62)]
_ANYWAY = "load_state_dict(state, strict=False) goes on from the same point anyway, and may repeat or skip samples"


class WorkerPosition(msgspec.Struct, frozen=True):
    """How far one worker has got in the pass that began at `epoch` and `offset`."""

    epoch: _Count
    offset: _Count
    taken: _Count = 0
    carry: bytes | None = None


class Workers(msgspec.Struct, frozen=True):
    """The part of a state that belongs to one rank, where a single number cannot say how far everyone has got."""

    rank: _Count
    world_size: _Positive
    batch_size: _Positive
    count: _Positive
    positions: dict[str, WorkerPosition]
    turn: _Count = 0
    """The worker whose batch comes next."""

    def position(self, worker: int, count: int, batching: Batching) -> WorkerPosition:
        world = batching.world
        saved, now = (self.world_size, self.count, self.batch_size), (world.size, count, batching.size)
        if saved != now:
            raise StateError(
                f"this state holds each worker's own position, so it resumes only with the same numbers of ranks and "
                f"workers and the same batch size: it has {saved}, and this run has {now}; {_ANYWAY}"
            )
        if self.rank != world.rank or str(worker) not in self.positions:
            raise StateError(
                f"this state holds positions of rank {self.rank}, and this is worker {worker} of rank {world.rank}; "
                "save the state of every rank, and load each rank's own or the list of all"
            )
        return self.positions[str(worker)]


class State(msgspec.Struct, omit_defaults=True):
    # The first five keys are mosaicml-streaming's.
    epoch: _Count
    sample_in_epoch: _Count
    num_canonical_nodes: _Positive | None
    shuffle_seed: int
    initial_physical_nodes: _Positive | None
    version: int = 0
    shuffle_block_size: _Positive | None = None
    data: str | None = None
    order: str | None = None
    batch: list[int] | None = None
    """The batch size and world size, where the order depends on them."""
    workers: Workers | None = None


def dump(schedule: Schedule, cursor: Cursor, batching: Batching, workers: Workers | None = None) -> dict[str, Any]:
    shuffle = cursor.shuffle
    state = State(
        *(cursor.epoch, cursor.offset, shuffle.lanes, shuffle.seed, batching.world.nodes, VERSION, shuffle.window),
        data=schedule.fingerprint,
        order=schedule.order_fingerprint,
        batch=[batching.size, batching.world.size] if schedule.ties_batches and cursor.offset else None,
        workers=workers,
    )
    return dict(msgspec.to_builtins(state))


def parse(saved: Mapping[str, Any] | Sequence[Mapping[str, Any]], rank: int) -> State:
    """Take one state, or pick this rank's from a list of all."""
    try:
        states = msgspec.convert([saved] if isinstance(saved, Mapping) else saved, list[State])
        return next((state for state in states if state.workers and state.workers.rank == rank), states[0])
    except (msgspec.ValidationError, IndexError) as error:
        raise StateError(f"not a dataset state: {error}") from None


def check(state: State, schedule: Schedule) -> None:
    if state.version > VERSION:
        raise StateError(f"this state has version {state.version}; upgrade mdsformat to load it")
    if state.version == 0:
        if state.sample_in_epoch:
            raise StateError(f"this state was saved mid-epoch by mosaicml-streaming, whose order differs; {_ANYWAY}")
    elif state.data != schedule.fingerprint:
        raise StateError(f"this state was saved with other data; {_ANYWAY}")
    elif state.order != schedule.order_fingerprint:
        raise StateError(f"this state was saved with other shuffle, weight, sampling or subepoch settings; {_ANYWAY}")


def check_batch(state: State, schedule: Schedule, batching: Batching) -> None:
    if state.batch is None:
        return
    (size, ranks), method = state.batch, schedule.recipe.sampling.batching
    if size * ranks != batching.size * batching.world.size or (method != "per_stream" and size != batching.size):
        raise StateError(
            f"with batching_method={method!r} the order depends on the batch size, and this state was saved with "
            f"{ranks} ranks of {size}; {_ANYWAY}"
        )


def shuffle_of(state: State, default: Shuffle) -> Shuffle:
    if state.version == 0:
        return Shuffle(state.shuffle_seed, default.lanes, default.window)
    return Shuffle(state.shuffle_seed, state.num_canonical_nodes or 1, state.shuffle_block_size or default.window)
