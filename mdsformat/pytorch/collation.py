"""From samples to a batch in which `batch[column][i]` is sample i's value."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from mdsformat.encodings.block import Block
from mdsformat.errors import ConfigError
from mdsformat.format.decoder import SampleDecoder
from mdsformat.pytorch.pinning import for_loader
from mdsformat.pytorch.transport import WorkerBatch
from mdsformat.reading.reader import Located, Reader
from mdsformat.reading.sample import Sample

_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}


def collate_column(values: Any) -> Any:
    """Numbers of one type and arrays of one shape become a tensor. Anything else stays a list."""
    if isinstance(values, np.ndarray):
        return torch.from_numpy(values)
    first = values[0]
    kind = type(first)
    if kind in (str, bytes, list, dict) or len(set(map(type, values))) > 1:
        return list(values)
    if kind in _PYTHON_NUMBERS or (isinstance(first, np.generic) and _has_torch_type(first)):
        try:
            return torch.from_numpy(np.fromiter(values, _PYTHON_NUMBERS.get(kind, kind), len(values)))
        except OverflowError:
            return list(values)
    if kind is np.ndarray and _has_torch_type(first) and _alike(values):
        return torch.from_numpy(np.array(values))
    if isinstance(first, torch.Tensor) and _alike(values):
        return torch.stack(list(values))
    return list(values)


def _has_torch_type(value: Any) -> bool:
    return value.dtype.char in "?bBhHiIlLefdFD" and value.dtype.isnative


def _alike(values: Iterable[Any]) -> bool:
    return len({(value.shape, value.dtype) for value in values}) == 1


def collate(samples: Sequence[Any]) -> Any:
    """Batch samples without transposing their lists.

    Dicts give a dict of columns, and tuples a list of columns. In each column, numbers of one type and arrays of one
    shape become a tensor; everything else becomes a list with one entry for each sample.
    """
    first = samples[0]
    if isinstance(first, Mapping):
        try:
            if len(set(map(len, samples))) == 1:
                return {name: collate_column(list(map(itemgetter(name), samples))) for name in first}
        except KeyError:
            pass
        other = next(sample for sample in samples if sample.keys() != first.keys())
        raise ConfigError(
            f"samples in one batch have the columns {list(first)} and {list(other)}; choose the shared ones with "
            "columns=, use batching_method='per_stream', or pass a collate_fn"
        )
    if isinstance(first, tuple):
        columns = [
            collate(column) if isinstance(column[0], Mapping) else collate_column(column)
            for column in zip(*samples, strict=True)
        ]
        return type(first)(*columns) if hasattr(first, "_fields") else columns
    return collate_column(samples)


def by_column(reader: Reader, size: int, located: Located) -> Iterator[dict[str, Any]]:
    """Yield what collating the samples in batches of `size` would give, without making a dict for each."""
    if (decoder := reader.decoder_of(located)) is not None:
        return decode_batches(decoder, located.block, size, partial(reader.name, located))
    rows = reader.rows(located)
    return (collate(rows[at : at + size]) for at in range(0, len(rows), size))


def decode_batches(
    decoder: SampleDecoder, block: Block, size: int, name: Callable[[int], str]
) -> Iterator[dict[str, Any]]:
    """Decode a block at once. If that fails, the batches before the bad sample still come first."""
    firsts = range(0, len(block.starts), size)

    def alone(first: int) -> dict[str, Any]:
        columns = decoder.decode_named(block.take(slice(first, first + size)), lambda at: name(first + at), True)
        return {column: collate_column(values) for column, values in columns.items()}

    try:
        return _cut(decoder.decode(block, True), firsts)
    except Exception:
        return (alone(first) for first in firsts)


def _cut(columns: dict[str, Any], firsts: range) -> Iterator[dict[str, Any]]:
    for at in firsts:
        yield {name: collate_column(values[at : at + firsts.step]) for name, values in columns.items()}


def leaving(batch: dict[str, Any]) -> dict[str, Any]:
    """Make a batch ready for torch's own loader to hand on."""
    return for_loader(batch.items()) if get_worker_info() is None else WorkerBatch(batch)


def _collate_samples(samples: Sequence[Sample], *, collate_fn_map: Any = None) -> dict[str, Any]:
    return leaving(collate(samples))


default_collate_fn_map[Sample] = _collate_samples
