"""Checking `StreamingDataset`'s arguments, and sorting them into the objects that use them."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from mdsformat.errors import ConfigError
from mdsformat.format.quantities import parse_bytes, parse_count
from mdsformat.order.epoch import Sampling
from mdsformat.order.steps import REMAINDERS
from mdsformat.order.weights import Weight
from mdsformat.pytorch.ranks import Placement
from mdsformat.reading.catalog import Catalog, Selection
from mdsformat.reading.schedule import Recipe
from mdsformat.reading.stream import Stream

Arguments = Mapping[str, Any]

_CHOICES = {
    "sampling_method": ("balanced", "fixed"),
    "partition_algo": ("relaxed", "orig"),
    "shuffle_algo": ("py1e", "py1br", "py1b", "py1s", "py2s", "naive"),
    "batching_method": ("random", "stratified", "per_stream", "device_per_stream"),
    "remainder": REMAINDERS,
}
_POSITIVE = ("sampling_granularity", "num_canonical_nodes", "batch_size", "replication", "subepochs", "world_size")


def check(arguments: Arguments) -> None:
    for name, choices in _CHOICES.items():
        if arguments[name] not in choices:
            raise ConfigError(f"{name} must be one of {', '.join(choices)}; got {arguments[name]!r}")
    for name in _POSITIVE:
        if (value := arguments[name]) is not None and not (hasattr(value, "__index__") and value >= 1):
            raise ConfigError(f"{name} must be a whole number from 1 up; got {value!r}")
    if not hasattr(seed := arguments["shuffle_seed"], "__index__") or not 0 <= seed < 1 << 63:
        raise ConfigError(f"shuffle_seed must be a whole number from 0 up; got {seed!r}")
    if arguments["stream_name"] != "stream":
        raise ConfigError("there is no registry of streams for stream_name; pass streams=[YourStream(...)]")


def streams(arguments: Arguments) -> list[Stream]:
    given, config = list(arguments["streams"] or ()), arguments["stream_config"] or {}
    if bool(given) == bool(arguments["remote"] or arguments["local"]):
        raise ConfigError("give either streams, or local, remote or both")
    if given and config:
        raise ConfigError("stream_config applies to local and remote; with streams, give its settings to each Stream")
    if not all(isinstance(stream, Stream) for stream in given):
        raise ConfigError("streams must be a list of mdsformat.Stream")
    try:
        return given or [Stream(remote=arguments["remote"], local=arguments["local"], **config)]
    except TypeError as error:
        raise ConfigError(f"stream_config: {error}") from None


def _optional(parse: Any, arguments: Arguments, name: str) -> int | None:
    return None if arguments[name] is None else int(parse(name, arguments[name]))


def catalog(arguments: Arguments, sources: Sequence[Stream]) -> Catalog:
    selection = Selection.of(arguments["columns"], arguments["allow_unsafe_types"])
    limit = _optional(parse_bytes, arguments, "cache_limit")
    return Catalog([stream.address(arguments) for stream in sources], selection, limit)


def recipe(arguments: Arguments, sources: Sequence[Stream]) -> Recipe:
    weights = tuple(stream.weight for stream in sources)
    epoch_size = _optional(parse_count, arguments, "epoch_size") or None
    weighted = epoch_size is not None or any(weight != Weight() for weight in weights)
    sampling = Sampling(
        shuffle=bool(arguments["shuffle"]),
        interleave=bool(arguments["shuffle"]) or weighted or arguments["batching_method"] != "random",
        fixed=arguments["sampling_method"] == "fixed",
        granularity=int(arguments["sampling_granularity"]),
        batching=arguments["batching_method"],
        subepochs=int(arguments["subepochs"]),
    )
    return Recipe(
        sampling,
        weights,
        epoch_size,
        seed=operator.index(arguments["shuffle_seed"]),
        lanes=_optional(parse_count, arguments, "num_canonical_nodes"),
        window=_optional(parse_count, arguments, "shuffle_block_size"),
        algorithm=arguments["shuffle_algo"],
        predownload=_optional(parse_count, arguments, "predownload"),
    )


def placement(arguments: Arguments) -> Placement:
    rank, size = (_optional(parse_count, arguments, name) for name in ("rank", "world_size"))
    return Placement(rank, size, int(arguments["replication"] or 1))
