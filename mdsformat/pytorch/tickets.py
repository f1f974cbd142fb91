"""Batches built by column under torch's own `DataLoader`, which asks for samples one at a time.

Where nothing but torch's default collation would see the samples, the dataset yields one ticket for each, and collating
a batch's tickets gives the batch.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from torch.utils.data._utils.collate import default_collate_fn_map

from mdsformat.errors import StateError
from mdsformat.pytorch import instalments
from mdsformat.pytorch.collation import by_column, leaving
from mdsformat.reading.access import Tally
from mdsformat.reading.reader import Located, Reader


class _Ticket(NamedTuple):
    batch: Any
    samples: int


def tickets(reader: Reader, size: int, blocks: Iterator[Located], tally: Tally, bundled: bool) -> Iterator[Any]:
    """`blocks` hold whole batches of `size`, and perhaps a short one at the end."""
    batches = instalments.send if bundled else _decoded
    return chain.from_iterable(tally.count([_Ticket(batch, n)] * n) for batch, n in batches(reader, size, blocks))


def _decoded(reader: Reader, size: int, blocks: Iterator[Located]) -> Iterator[tuple[Any, int]]:
    for located in blocks:
        for left, batch in zip(range(len(located.ids), 0, -size), by_column(reader, size, located)):
            yield leaving(batch), min(left, size)


def _redeem(found: Sequence[_Ticket], *, collate_fn_map: Any = None) -> Any:
    if found[-1] is not found[0] or len(found) != found[0].samples:
        raise StateError("the loader changed its batch size in the middle of a pass; pass collate_fn=mdsformat.collate")
    return found[0].batch


default_collate_fn_map[_Ticket] = _redeem
