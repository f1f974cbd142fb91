"""A dataset's epochs: what each draws, how far it shuffles, and which samples fall to one worker."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from mdsformat.errors import ConfigError
from mdsformat.format import hashes
from mdsformat.format.quantities import format_bytes
from mdsformat.order.arithmetic import Ints, part_of
from mdsformat.order.epoch import EpochOrder, Population, Sampling, Shuffle
from mdsformat.order.steps import Steps
from mdsformat.order.weights import Weight, count_draws, whole_batches
from mdsformat.order.world import World
from mdsformat.reading.catalog import Catalog
from mdsformat.reading.maps import MAX_MAPS
from mdsformat.reading.prefetch import Prefetcher
from mdsformat.reading.reader import Located, Reader

logger = logging.getLogger("mdsformat")

# The default window: as much as one node should hold in its page cache and download before its first steps.
_WINDOW_BYTES = 4 << 30
_WINDOW_SHARDS = 16, MAX_MAPS // 4
_WINDOW_SAMPLES = 4_000_000
_UNSHUFFLED_AHEAD_SHARDS = 16


@dataclass(frozen=True)
class Recipe:
    """What the user asked of the order. None leaves a setting to be worked out."""

    sampling: Sampling
    weights: tuple[Weight, ...]
    epoch_size: int | None
    seed: int
    lanes: int | None
    window: int | None
    algorithm: str
    predownload: int | None


@dataclass(frozen=True)
class Batching:
    """How one rank's samples are cut into steps."""

    world: World
    size: int
    remainder: str
    can_shorten: bool


@dataclass(frozen=True)
class Cursor:
    """A point in training. `epoch` counts passes, and `offset` the samples that all ranks have had in this one."""

    epoch: int
    offset: int
    shuffle: Shuffle


class Schedule:
    def __init__(self, catalog: Catalog, recipe: Recipe, members: Ints | None = None) -> None:
        """`members` narrows the dataset to the samples with those ids."""
        self._catalog, self.recipe, self._members = catalog, recipe, members
        sizes = catalog.samples
        if members is not None:
            self._members = np.sort(members)
            sizes = np.diff(np.searchsorted(self._members, catalog.first_sample))
        self.shard_sizes = sizes
        self.stream_sizes = np.diff(np.concatenate([[0], np.cumsum(sizes)])[catalog.first_shard])
        self.draws = count_draws(recipe.weights, self.stream_sizes.tolist(), recipe.epoch_size)
        if members is not None and not recipe.sampling.interleave:
            self._members = members
        self.fingerprint = hashes.short_key(
            catalog.fingerprint, None if self._members is None else hashes.digest("xxh3_64", [self._members.data])
        )[:16]
        self.order_fingerprint = hashes.short_key(dataclasses.astuple(recipe.sampling), self.draws)[:16]
        self._told: set[str] = set()

    def narrowed(self, members: Ints) -> Schedule:
        """Weights that count samples shrink with the dataset; relative ones stay."""
        streams = self._catalog.stream_of[part_of(self._catalog.first_sample, members)]
        new, old = np.bincount(streams, minlength=len(self.draws)).tolist(), self.stream_sizes.tolist()
        weights = tuple(
            dataclasses.replace(
                weight,
                choose=weight.choose and weight.choose * after // max(before, 1),
                proportion=weight.proportion if after or not len(members) else weight.proportion and 0,
            )
            for weight, after, before in zip(self.recipe.weights, new, old)
        )
        size = self.recipe.epoch_size and -(-self.recipe.epoch_size * len(members) // max(sum(old), 1))
        return Schedule(self._catalog, dataclasses.replace(self.recipe, weights=weights, epoch_size=size), members)

    def shuffle_for(self, world: World) -> Shuffle:
        recipe, lanes = self.recipe, self.recipe.lanes or world.nodes
        per_node = lanes // world.nodes if lanes % world.nodes == 0 else 1 if world.nodes % lanes == 0 else lanes
        window, fitting = recipe.window, self._fitting_window(per_node)
        if recipe.algorithm == "naive":
            window = sum(self.draws)
        elif recipe.algorithm in ("py1s", "py2s"):
            window = window or self._samples_in(1)
        if window is None:
            mean = self._catalog.raw_bytes.mean() if len(self._catalog) else 1
            shards = np.clip(_WINDOW_BYTES / mean / per_node, *_WINDOW_SHARDS)
            window = min(self._samples_in(shards), _WINDOW_SAMPLES, fitting or _WINDOW_SAMPLES)
        elif fitting and recipe.sampling.shuffle:
            self._check_window(min(window * lanes, sum(self.draws)) * per_node // lanes)
        return Shuffle(recipe.seed, lanes, max(window, 1))

    def _per_draw(self, per_shard: Ints) -> float:
        """Return how much of a quantity that shards have is passed over by one draw."""
        totals = np.bincount(self._catalog.stream_of, per_shard * (self.shard_sizes > 0), len(self.draws))
        rounds = np.array(self.draws) / np.maximum(self.stream_sizes, 1)
        return float((totals * np.maximum(rounds, rounds > 0)).sum()) / max(sum(self.draws), 1)

    def _samples_in(self, shards: float) -> int:
        return max(round(shards / (self._per_draw(np.ones_like(self.shard_sizes)) or 1)), 1)

    def _fitting_window(self, lanes_per_node: int) -> int | None:
        """The window that lets the cache hold the current one and the next, or None if all of the data fits."""
        catalog, limit = self._catalog, self._catalog.budget.limit
        if limit is None or limit >= catalog.fixed_cache_bytes + catalog.cached_bytes.sum():
            return None
        largest = sum(int(origin.cached_bytes().max(initial=0)) for origin in catalog.origins)
        room = max(((limit - catalog.fixed_cache_bytes) / lanes_per_node - 2 * largest) / 2, largest / 4)
        return max(int(room / (self._per_draw(catalog.cached_bytes) or 1)), 1)

    def _check_window(self, samples: int) -> None:
        needed = int(samples * self._per_draw(self._catalog.cached_bytes)) + self._catalog.fixed_cache_bytes
        if needed > (limit := self._catalog.budget.limit or needed):
            raise ConfigError(
                f"cache_limit of {format_bytes(limit)} cannot hold the shuffle window, which needs {needed} bytes "
                f"({format_bytes(needed)}); raise it, or leave shuffle_block_size and shuffle_algo at their defaults"
            )

    def _draws_for(self, batching: Batching) -> Sequence[int]:
        method, ranks = self.recipe.sampling.batching, batching.world.size
        if not self.ties_batches:
            return self.draws
        batch, per_step = (batching.size * ranks, 1) if method == "per_stream" else (batching.size, ranks)
        draws = whole_batches(self.draws, batch, per_step, up=batching.remainder != "drop")
        if draws != self.draws and batching.remainder == "uneven":
            raise ConfigError(f"batching_method={method!r} needs whole batches; use remainder 'pad' or 'drop'")
        return draws

    @property
    def ties_batches(self) -> bool:
        """Whether the order depends on the batch size."""
        return self.recipe.sampling.batching.endswith("per_stream") and len(self.draws) > 1

    def steps(self, epoch: int, offset: int, batching: Batching) -> Steps:
        total, parts, world = sum(self._draws_for(batching)), self.recipe.sampling.subepochs, batching.world
        unit = batching.size * world.size if self.ties_batches else 1
        begin, end = (total // unit * part // parts * unit for part in (epoch % parts, epoch % parts + 1))
        start = min(begin + offset, end)
        return Steps(begin, start, end, batching.size, world.size, world.slot, batching.remainder, batching.can_shorten)

    def report(self, steps: Steps, batching: Batching) -> None:
        """Log what keeping the ranks in step costs."""
        change = steps.stop - steps.end + sum(self._draws_for(batching)) - sum(self.draws)
        verb = "repeated" if change > 0 else "left out"
        message = f"{abs(change)} samples are {verb} in this epoch, so that every rank gets as many batches"
        if change and batching.world.rank == 0 and message not in self._told:
            self._told.add(message)
            logger.log(logging.WARNING if batching.remainder == "exact" else logging.INFO, message)

    def ids(self, cursor: Cursor, batching: Batching, worker: int, workers: int, skip: int = 0) -> Iterator[Ints]:
        """Yield the ids that one worker reads, in pieces of whole batches."""
        population = Population(self.shard_sizes, self._catalog.stream_of, np.array(self._draws_for(batching)))
        sampling, batch = self.recipe.sampling, (batching.size, batching.world.size)
        order = EpochOrder(population, sampling, cursor.shuffle, cursor.epoch // sampling.subepochs, batch)
        for positions in self.steps(cursor.epoch, cursor.offset, batching).positions(worker, workers, skip):
            yield order.samples(positions) if self._members is None else self._members[order.samples(positions)]

    def blocks(
        self, reader: Reader, cursor: Cursor, batching: Batching, worker: int, workers: int, skip: int, unit: int
    ) -> Iterator[Located]:
        """Locate one worker's samples, with downloads running ahead of it and on into the next pass."""
        prefetcher = None
        if reader.has_work_ahead():
            following = Cursor(cursor.epoch + 1, 0, cursor.shuffle)
            future = chain(
                self.ids(cursor, batching, worker, workers, skip), self.ids(following, batching, worker, workers)
            )
            window = min(cursor.shuffle.window, sum(self.draws) // self.recipe.sampling.subepochs)
            if not self.recipe.sampling.shuffle:
                window = min(window, self._samples_in(_UNSHUFFLED_AHEAD_SHARDS))
            horizon = window * cursor.shuffle.lanes // (batching.world.size * workers)
            horizon = max(horizon, self.recipe.predownload or 0, 2 * batching.size)
            prefetcher = Prefetcher(self._catalog, future, horizon, workers, reader.fetch)
        try:
            yield from reader.locate(self.ids(cursor, batching, worker, workers, skip), unit, prefetcher)
        finally:
            if prefetcher:
                prefetcher.close()
