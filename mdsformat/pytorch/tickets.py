"""Batches built by column under torch's own `DataLoader`, which asks for samples one at a time.

Where nothing but torch's default collation would see the samples, the dataset yields one ticket for each, and collating
a batch's tickets gives the batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from mdsformat.errors import StateError
from mdsformat.pytorch import bundles
from mdsformat.pytorch.collation import by_column, leaving
from mdsformat.reading.access import Tally
from mdsformat.reading.reader import Located, Reader

# Decoding a block has a fixed cost, which a smaller batch should leave in the worker.
_UNDECODED_BATCH = 64


class _Ticket(NamedTuple):
    batch: Any
    samples: int


def tickets(reader: Reader, size: int, blocks: Iterable[Located], tally: Tally) -> Iterator[Any]:
    """`blocks` hold whole batches of `size`, and perhaps a short one at the end."""
    undecoded = get_worker_info() is not None and size >= _UNDECODED_BATCH and bundles.travels_undecoded(reader)

    def each_batch() -> Iterator[Iterator[Any]]:
        for located in blocks:
            if undecoded:
                batches: Iterator[Any] = map(partial(bundles.send, reader, None), located.parts(size))
            else:
                batches = map(leaving, by_column(reader, size, located))
            for left, batch in zip(range(len(located.ids), 0, -size), batches):
                yield tally.count([_Ticket(batch, min(left, size))] * min(left, size))

    return chain.from_iterable(each_batch())


def _redeem(found: Sequence[_Ticket], *, collate_fn_map: Any = None) -> Any:
    if found[-1] is not found[0] or len(found) != found[0].samples:
        raise StateError("the loader changed its batch size in the middle of a pass; pass collate_fn=mdsformat.collate")
    return found[0].batch


default_collate_fn_map[_Ticket] = _redeem
