"""`StreamingDataset`."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate, chain, pairwise
from typing import Any, Literal, Self

import numpy as np
import pyarrow  # noqa: F401  # decoding would import it anew in each epoch's workers
from torch.utils.data import IterableDataset, get_worker_info

from mdsformat.errors import ConfigError, StateError, UnknownLengthError
from mdsformat.order.arithmetic import apportion, mix
from mdsformat.pytorch import callers, options
from mdsformat.pytorch.bundles import samples_per_bundle
from mdsformat.pytorch.clock import Start
from mdsformat.pytorch.expansion import Expansion
from mdsformat.pytorch.passes import Assignment, Timeline, WorkerProgress
from mdsformat.pytorch.subsets import empty_subset
from mdsformat.pytorch.tickets import tickets
from mdsformat.reading.access import SampleAccess, check_ids
from mdsformat.reading.page import render_html
from mdsformat.reading.reader import Located
from mdsformat.reading.schedule import Batching, Schedule
from mdsformat.reading.stream import Stream
from mdsformat.storage.urls import Location

# Arguments that public code reads back as attributes.
_KEPT = (
    *("predownload", "cache_limit", "sampling_method", "sampling_granularity", "partition_algo", "batch_size"),
    *("num_canonical_nodes", "shuffle", "shuffle_algo", "shuffle_seed", "shuffle_block_size", "batching_method"),
    *("allow_unsafe_types", "replication", "remainder", "subepochs"),
)
# Assigning to these would change the order in mosaicml-streaming, and would do nothing here.
_SETTLED = ("shuffle", "shuffle_seed", "epoch_size")


class StreamingDataset(SampleAccess, IterableDataset[Any]):
    """Iterates over this rank's share of an epoch, and gives any sample by id. Made to be subclassed.

    Args:
        streams: Several sources to mix, in place of `remote` and `local`.
        remote: The URL or folder to download from.
        local: The folder that holds the data or, with `remote`, the folder to cache it in.
        split: A subfolder of both.
        download_retry: How many more times to try a failed download.
        download_timeout: Seconds for one attempt at one shard.
        validate_hash: A hash that every shard must have and match. By default the fastest one it has is checked.
        keep_zip: Keep compressed files in the cache beside the decompressed ones.
        epoch_size: How many samples make an epoch, as a number or as in `"10m"`.
        predownload: Download at least this many samples ahead of each worker. The default is one shuffle window.
        cache_limit: The most that downloaded and decompressed shards may take, in bytes or as in `"100gb"`.
        sampling_method: Whether a downsampled stream gives new samples each epoch (`balanced`) or the same (`fixed`).
        sampling_granularity: How many samples downsampling takes from one shard at a time.
        partition_algo: `relaxed` or `orig`. Both give the one partition, which has no divisibility rule.
        num_canonical_nodes: How many lanes the shards are dealt into. The default is the number of nodes.
        batch_size: The batch size on one device. A `DataLoader`'s own takes its place.
        shuffle: Give each epoch a random order.
        shuffle_algo: `py1s` and `py2s` shuffle within one shard's worth of samples, `naive` within the whole epoch,
            and the others within `shuffle_block_size`.
        shuffle_seed: The seed of the order. It must be the same on every rank.
        shuffle_block_size: How many samples each lane shuffles together. The default is about 4 GiB of them.
        batching_method: `random`, `stratified`, `per_stream` or `device_per_stream`.
        allow_unsafe_types: Allow `pkl` columns, which can run any code when read.
        replication: How many consecutive ranks get the same samples.
        stream_name: Only `stream`.
        stream_config: More arguments for the one `Stream` that `remote` and `local` describe.
        columns: Decode only these.
        rank: This process's place among those that share the data, in place of the detected one.
        world_size: How many share the data.
        remainder: What to do when the epoch does not fill its last step: `exact`, `pad`, `drop` or `uneven`.
        subepochs: Make each pass the next of this many parts of one epoch.
        storage_options: Settings for the storage client.
    """

    batch_size: int | None
    remainder: str

    def __init__(
        self,
        *,
        streams: Sequence[Stream] | None = None,
        remote: Location | None = None,
        local: Location | None = None,
        split: str | None = None,
        download_retry: int = 2,
        download_timeout: float = 60,
        validate_hash: str | None = None,
        keep_zip: bool = False,
        epoch_size: int | str | None = None,
        predownload: int | None = None,
        cache_limit: int | str | None = None,
        sampling_method: str = "balanced",
        sampling_granularity: int = 1,
        partition_algo: str = "relaxed",
        num_canonical_nodes: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = False,
        shuffle_algo: str = "py1e",
        shuffle_seed: int = 9176,
        shuffle_block_size: int | None = None,
        batching_method: str = "random",
        allow_unsafe_types: bool = False,
        replication: int | None = None,
        stream_name: str = "stream",
        stream_config: Mapping[str, Any] | None = None,
        columns: Iterable[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["exact", "pad", "drop", "uneven"] = "exact",
        subepochs: int = 1,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name != "self"}
        options.check(arguments)
        self.__dict__.update({name: arguments[name] for name in _KEPT})
        self.streams = options.streams(arguments)
        placement, recipe = options.placement(arguments), options.recipe(arguments, self.streams)
        self._attach(options.catalog(arguments, self.streams))
        self._follow(Timeline(Schedule(self._catalog, recipe), placement))

    def _follow(self, timeline: Timeline) -> None:
        schedule, self._timeline = timeline.schedule, timeline
        self.epoch_size = sum(schedule.draws)
        self.samples_per_shard, self.samples_per_stream = schedule.shard_sizes, schedule.stream_sizes
        self.num_samples = self.size = int(schedule.stream_sizes.sum())
        self._settled = {name: getattr(self, name) for name in _SETTLED}
        self.streams = list(map(copy.copy, self.streams))
        for stream, draws, size in zip(self.streams, schedule.draws, schedule.stream_sizes.tolist()):
            stream.resolve(draws / max(self.epoch_size, 1), draws / max(size, 1), draws)

    def expand(self, sample: Any, carry: dict[str, Any]) -> Iterable[Any]:
        """Override to yield any number of outputs for one sample. Keep leftovers in `carry`, which is saved."""
        yield sample

    def flush(self, carry: dict[str, Any]) -> Iterable[Any]:
        """Override to yield what is left in `carry` at the end of a pass."""
        return ()

    def _expands(self) -> bool:
        return type(self).expand is not StreamingDataset.expand or type(self).flush is not StreamingDataset.flush

    def _has_fixed_steps(self) -> bool:
        return not self._expands() and type(self).__iter__ is StreamingDataset.__iter__

    def _is_plain(self) -> bool:
        """Tell whether no code of a subclass sees the samples."""
        return self._has_fixed_steps() and not self._unnumbered()._is_customised()

    def _unnumbered(self) -> Self:
        return self

    def _batching(self, size: int | None, drop_last: bool, can_shorten: bool = False) -> Batching:
        for name, value in self._settled.items():
            if getattr(self, name) != value:
                raise ConfigError(f"{name} was changed after the dataset was made; pass it to the constructor")
        remainder = "drop" if drop_last else self.remainder
        if self._expands():
            # Ranks cannot be evened out by their inputs, so nothing is repeated or dropped to that end.
            remainder = (
                "uneven" if self.remainder == "exact" and not self._timeline.schedule.ties_batches else self.remainder
            )
        world = self._timeline.world()
        callers.refuse_second_sharding(world.size)
        return Batching(world, int(size or self.batch_size or 1), remainder, can_shorten)

    def __len__(self) -> int:
        """Return how many samples this rank gets in a whole pass."""
        if self._expands():
            raise UnknownLengthError(f"{type(self).__name__} overrides expand, so its length is not known")
        return self._timeline.whole_pass(self._batching(*callers.torch_batching(self))).num_samples

    def __iter__(self) -> Iterator[Any]:
        timeline = self._timeline
        assignment, timeline.assigned = timeline.assigned, None
        if assignment is not None:
            return self._run(assignment)
        # A worker joins its pass now, even if it is never asked for a batch.
        start = timeline.join() if get_worker_info() else None
        return chain.from_iterable(self._own_pass(start))

    def _own_pass(self, start: Start | None) -> Iterator[Iterator[Any]]:
        """Runs at the first `next`, when the loader that asks is on the stack, and again after the last."""
        timeline, info = self._timeline, get_worker_info()
        batching = self._batching(*callers.torch_batching(self))
        start = start or timeline.begin()
        assignment = timeline.assign(start, batching, *((info.id, info.num_workers) if info else (0, 1)))
        if assignment.worker == 0:
            timeline.schedule.report(timeline.schedule.steps(start.epoch, start.offset, batching), batching)
        in_whole_batches = assignment.position.taken % batching.size == 0
        samples = self._run(assignment, in_whole_batches and self._is_plain() and callers.only_collates(self))
        progress = timeline.progress = timeline.iterating
        yield samples
        if progress is not None and not progress.complete:
            raise StateError("this pass stopped at an error and cannot go on; load a saved state to resume it")
        timeline.finish(start, progress)

    def _run(self, assignment: Assignment, as_tickets: bool = False) -> Iterator[Any]:
        progress = WorkerProgress(assignment, Expansion(assignment.position.carry) if self._expands() else None)
        self._timeline.iterating, own, size = progress, self._unnumbered(), assignment.batching.size
        if as_tickets:
            travel = getattr(get_worker_info(), "dataset", None) is self
            bundled = travel and samples_per_bundle(self._reader, assignment, in_instalments=True)
            blocks = progress.to_the_end(self._blocks(assignment, bundled or size))
            return tickets(self._reader, size, blocks, progress.tally, bool(bundled))
        samples = own._rows(progress.to_the_end(self._blocks(assignment, 1)), own.__getitem__, progress.tally)
        return progress.expansion.run(own, samples) if progress.expansion else samples

    def _blocks(self, own: Assignment, unit: int) -> Iterator[Located]:
        schedule = self._timeline.schedule
        return schedule.blocks(
            self._reader, own.cursor, own.batching, own.worker, own.workers, own.position.taken, unit
        )

    @property
    def next_epoch(self) -> int:
        """The number of the pass that the next iterator makes. Workers see the same value."""
        return self._timeline.clock.read().next.epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass. It is never needed, and it keeps a position that was loaded for that same pass."""
        if epoch < 0:
            raise ConfigError(f"an epoch cannot be negative; got {epoch}")
        self._timeline.set_epoch(int(epoch))

    def state_dict(self, num_samples: int | None = None, from_beginning: bool = False) -> dict[str, Any]:
        """Return the position as plain JSON values.

        With no arguments it is the position of the iterator or `StreamingDataLoader` in this process. With
        `num_samples` it is that many samples, counted over all ranks, from the beginning of the epoch or from where
        the current pass resumed.
        """
        if num_samples is None:
            return self._timeline.save(lambda: self._batching(None, False))
        if self._expands() and num_samples:
            raise StateError(
                "a count of outputs is no position in a dataset with expand; use the loader's state_dict()"
            )
        return self._timeline.save_at(int(num_samples), from_beginning, self._batching(None, False))

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], strict: bool = True) -> None:
        """Make the next pass go on from `state`. `strict=False` takes a state that cannot be resumed exactly."""
        self._timeline.load(state, strict)

    def subset(self, ids: Iterable[int]) -> Self:
        """Return a dataset of the same class with only these samples, in which `subset[i]` is `self[ids[i]]`."""
        own = getattr(self, "source_ids", None)
        members = check_ids(ids, self._size) if own is None else own[check_ids(ids, len(own))]
        view: Self = empty_subset(type(self))
        view.__dict__.update(self.__dict__, source_ids=members, _ahead={})
        view._follow(Timeline(self._timeline.schedule.narrowed(members), self._timeline.placement))
        return view

    def random_split(self, fractions: Sequence[float], seed: int = 0) -> list[Self]:
        """Deal the samples at random into subsets, by fractions that sum to 1 or counts that sum to the total."""
        total = int(self._timeline.schedule.stream_sizes.sum())
        if min(fractions, default=-1) < 0 or (abs(sum(fractions) - 1) > 1e-6 and sum(fractions) != total):
            raise ConfigError(f"the fractions {list(fractions)} should sum to 1, or be counts that sum to {total}")
        counts = apportion(total, [Fraction(str(fraction)) for fraction in fractions])
        order = np.argsort(mix(seed % (1 << 64), np.arange(total)))
        return [self.subset(np.sort(order[a:b])) for a, b in pairwise(accumulate(counts, initial=0))]

    def _repr_html_(self) -> str:
        return render_html(self._reader, type(self).__name__, getattr(self, "source_ids", range(5))[:5])

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker cannot see who started it, so that is checked here, on the way out.
        if callers.is_sharded_again():
            self._batching(None, False)
        return self.__dict__ | {"_ahead": {}}
