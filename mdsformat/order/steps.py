"""How the positions of a pass are dealt to steps, ranks and workers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mdsformat.order.arithmetic import Ints

REMAINDERS = ("exact", "pad", "drop", "uneven")


@dataclass(frozen=True)
class Steps:
    """The steps that take a pass from `start` to `end`.

    A step is a run of positions, the global batch. A rank takes those that equal its slot modulo the world size.
    Positions from `end` on are repeats, which wrap round to `begin`.
    """

    begin: int
    start: int
    end: int
    batch_size: int
    world_size: int
    slot: int
    remainder: str
    can_shorten: bool
    """Whether the consumer lets a batch before the last be short. Torch's own loader does not."""

    @cached_property
    def _tail(self) -> tuple[int, list[int]]:
        """The number of whole steps, and the sizes of the global batches that follow them."""
        size, ranks = self.batch_size * self.world_size, self.world_size
        whole, rest = divmod(self.end - self.start, size)
        if not rest or self.remainder == "drop":
            return whole, []
        if self.remainder == "pad":
            return whole, [size]
        if self.remainder == "uneven" or rest >= ranks:
            return whole, [rest]
        if self.can_shorten and whole and self.batch_size > 1:
            return whole - 1, [size + rest - ranks, ranks]
        return whole, [ranks]

    def boundary(self, step: int) -> int:
        """Return the position at which `step` starts."""
        whole, tail = self._tail
        return self.start + min(step, whole) * self.batch_size * self.world_size + sum(tail[: max(step - whole, 0)])

    @cached_property
    def stop(self) -> int:
        return self.boundary(self._tail[0] + 2)

    def _first(self, position: int) -> int:
        return position + (self.slot - position) % self.world_size

    def _own(self, start: int, stop: int) -> range:
        return range(self._first(start), stop, self.world_size)

    @property
    def num_samples(self) -> int:
        """How many samples this rank gets."""
        return len(self._own(self.start, self.stop))

    @cached_property
    def num_steps(self) -> int:
        """How many batches this rank gets."""
        whole, tail = self._tail
        return whole + sum(self.size(step) > 0 for step in range(whole, whole + len(tail)))

    def size(self, step: int) -> int:
        """How many samples this rank gets in `step`."""
        if step < self._tail[0]:
            return self.batch_size
        return len(self._own(self.boundary(step), self.boundary(step + 1)))

    def positions(self, worker: int, workers: int, skip: int = 0) -> Iterator[Ints]:
        """Yield the positions of every `workers`-th step, less the first `skip`. No batch straddles two pieces."""
        whole, tail = self._tail
        total, length = len(range(worker, whole, workers)) * self.batch_size, 2048
        piece = np.empty(0, np.int64)
        while skip < total:
            if len(piece):
                yield piece
            stop = min(skip + -(-length // self.batch_size) * self.batch_size, total)
            taken = np.arange(skip, stop)
            piece = (taken + (taken // self.batch_size * (workers - 1) + worker) * self.batch_size) * self.world_size
            piece += self._first(self.start)
            # A short first piece makes for a quick first batch; longer ones spread the cost of each piece.
            skip, length = stop, min(4 * length, 16384)
        skip -= total
        for step in range(whole, whole + len(tail)):
            own = self._own(self.boundary(step), self.boundary(step + 1)) if step % workers == worker else range(0)
            if own[skip:]:
                last = self.begin + (np.array(own[skip:], np.int64) - self.begin) % (self.end - self.begin)
                yield np.concatenate([piece, last])
                piece = piece[:0]
            skip = max(skip - len(own), 0)
        if len(piece):
            yield piece
