"""The order of an epoch, as a function from position to sample."""

from dataclasses import dataclass

import numpy as np

from mdsformat.order.arithmetic import Ints, Keys, collapsed, even_part, mix, part_of, permute, scale
from mdsformat.order.mixing import interleave_device_batches, interleave_rows

_SHARDS, _WINDOWS, _PICKS, _STREAMS = range(4)


@dataclass(frozen=True)
class Population:
    """What there is to draw from. Samples are numbered through the shards, and shards through the streams."""

    shard_sizes: Ints
    shard_streams: Ints
    draws: Ints
    """How many samples each stream gives to an epoch."""

    @property
    def stream_sizes(self) -> Ints:
        sizes = np.zeros(len(self.draws), np.int64)
        np.add.at(sizes, self.shard_streams, self.shard_sizes)
        return sizes


@dataclass(frozen=True)
class Shuffle:
    """The settings that a saved state carries, so that the order survives a change of machines."""

    seed: int
    lanes: int
    window: int


@dataclass(frozen=True)
class Sampling:
    shuffle: bool = False
    interleave: bool = True
    fixed: bool = False
    granularity: int = 1
    batching: str = "random"
    subepochs: int = 1


class EpochOrder:
    """Building one takes time and memory in proportion to the shards, never to the samples.

    A stream's draws go through all of its samples as many times as fit, then through a selection. Each such round
    lays the shuffled shards end to end, cuts them into lanes, permutes each lane in windows, and takes from the
    lanes in turn.
    """

    def __init__(
        self, population: Population, sampling: Sampling, shuffle: Shuffle, epoch: int, batch: tuple[int, int] = (1, 1)
    ) -> None:
        self._population, self._sampling, self._lanes, self._batch = population, sampling, shuffle.lanes, batch
        sizes, streams, draws = population.shard_sizes, population.shard_streams, population.draws
        seed = shuffle.seed % (1 << 64)
        self._key = mix(seed, epoch if sampling.shuffle else 0)
        self._pick_seed = seed, 0 if sampling.fixed else epoch, _PICKS
        self._sizes = np.maximum(population.stream_sizes, 1)
        self._rounds, self._rest = np.divmod(draws, self._sizes)
        self._first_id = np.cumsum(sizes) - sizes
        picks = self._pick_counts()
        shards = _shuffled_within(streams, mix(self._key, _SHARDS)) if sampling.shuffle else np.arange(len(sizes))
        # One table for the whole rounds of every stream, followed by one for the selections.
        self._shards = np.concatenate([shards, shards])
        counts = np.concatenate([sizes[shards], picks[shards]])
        self._starts = np.cumsum(counts) - counts
        self._totals = np.concatenate([population.stream_sizes, self._rest])
        self._bases = np.cumsum(self._totals) - self._totals
        # Streams share the window by weight, but a rare stream still gets to shuffle within one shard.
        shard_size = np.minimum(draws, self._sizes) // np.maximum(
            np.bincount(streams[sizes > 0], minlength=len(draws)), 1
        )
        share = scale(draws, np.int64(shuffle.window), max(int(draws.sum()), 1))
        self._windows = np.maximum(np.maximum(share, np.minimum(shard_size, shuffle.window)), 1)
        self._window_keys = mix(self._key, _WINDOWS, np.arange(len(draws)))

    def samples(self, positions: Ints) -> Ints:
        """Return the sample that stands at each position."""
        stream, draw = self._draws(positions)
        size = self._sizes[stream]
        round_ = collapsed(draw // size)
        selecting, earlier = round_ == self._rounds[stream], round_ * size
        table = stream + selecting * len(self._sizes)
        place = self._shuffled(draw - earlier, self._totals[table], stream, earlier) + self._bases[table]
        row = part_of(self._starts, place)
        shard, offset = self._shards[row], place - self._starts[row]
        if selecting.any():
            picked = np.flatnonzero(np.broadcast_to(selecting, shard.shape))
            chosen = shard[picked]
            sizes = self._population.shard_sizes[chosen]
            offset[picked] = permute(offset[picked], sizes, mix(*self._pick_seed, chosen))
        return np.asarray(self._first_id[shard] + offset)

    def _draws(self, positions: Ints) -> tuple[Ints, Ints]:
        draws, batching = self._population.draws, self._sampling.batching
        if len(draws) == 1:
            return np.zeros(1, np.int64), positions
        if not self._sampling.interleave:
            starts = np.cumsum(draws) - draws
            stream = part_of(starts, positions)
            return stream, positions - starts[stream]
        (batch_size, world_size), key = self._batch, mix(self._key, _STREAMS)
        if batching == "device_per_stream":
            return interleave_device_batches(positions, draws, batch_size, world_size, self._lanes, key)
        # A row as wide as the lanes keeps each lane of each stream on one node.
        width = {"random": self._lanes, "stratified": 1, "per_stream": batch_size * world_size}[batching]
        return interleave_rows(positions, draws, width, key)

    def _shuffled(self, place: Ints, length: Ints, stream: Ints, earlier: Ints) -> Ints:
        """Turn a place in a round, which follows `earlier` draws, into a place in that round's line of shards."""
        index = place // self._lanes
        lane = collapsed(place - index * self._lanes)
        short = length // self._lanes
        longer = length - short * self._lanes
        lane_start, lane_length = lane * short + np.minimum(lane, longer), short + (lane < longer)
        if not self._sampling.shuffle:
            return np.asarray(lane_start + index)
        # Sub-epochs end where windows do, so that each touches only its own shards.
        cuts = np.where(self._population.draws <= self._sizes, self._sampling.subepochs, 1)[stream]
        count = np.minimum(-(-lane_length // (self._windows[stream] * cuts)) * cuts, lane_length)
        _, start, size = even_part(index, lane_length, count)
        key = mix(self._window_keys[stream], earlier + lane_start + start)
        return np.asarray(lane_start + start + permute(index - start, size, key))

    def _pick_counts(self) -> Ints:
        """How many samples of each shard go into its stream's last, partial round."""
        sizes, streams = self._population.shard_sizes, self._population.shard_streams
        picks = np.zeros_like(sizes)
        if not self._rest.any():
            return picks
        order = _shuffled_within(streams, mix(*self._pick_seed))
        bounds = np.searchsorted(streams, np.arange(len(self._rest) + 1))
        for stream in np.flatnonzero(self._rest):
            shards = order[bounds[stream] : bounds[stream + 1]]
            picks[shards] = _spread(self._rest[stream], sizes[shards], self._sampling.granularity)
        return picks


def _shuffled_within(groups: Ints, key: Keys) -> Ints:
    return np.lexsort((mix(key, np.arange(len(groups))), groups))


def _spread(total: np.int64, sizes: Ints, granularity: int) -> Ints:
    """Take `total` from the shards in proportion to their sizes, `granularity` at a time."""
    step = min(granularity, int(sizes.max()))
    due = scale(np.cumsum(sizes), total, sizes.sum()) // step * step
    counts: Ints = np.minimum(np.diff(due, prepend=0), sizes)
    order = np.argsort(counts == 0, kind="stable")
    room = (sizes - counts)[order]
    counts[order] += np.clip(total - counts.sum() - (np.cumsum(room) - room), 0, room)
    return counts
