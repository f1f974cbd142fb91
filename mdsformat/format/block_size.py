"""How many samples to decode at a time. A block's fixed cost is that of a hundred samples or so."""

import gc
from collections.abc import Collection, Mapping
from typing import Any

from mdsformat.encodings.base import Encoding, Packed

# A block should stay in the processor's cache.
_BYTES = 1 << 21
# Python's garbage collector wakes at 2000 new lists and dicts, which then costs a quarter of a read.
_CONTAINERS = 1900
# Where a column's nesting varies: the containers assumed in a value at first, and the values then counted.
_GUESS, _LOOKED_AT = 6, 8
_FEWEST, _MOST = 256, 1024
# Images may grow a thousandfold when they are decoded, so a block of them keeps within one of these as well.
_HEAVY_BYTES, _HEAVY_SAMPLES = 1 << 16, 32


def count_containers(encodings: Mapping[str, Encoding], columns: Mapping[str, Any] | None = None) -> float:
    """Return how many lists and dicts a sample holds. Where that varies, count in a few of `columns`, or guess."""
    return sum(
        own._containers if own._containers is not None else _GUESS if columns is None else _counted(columns[name])
        for name, own in encodings.items()
    )


def _counted(values: Any) -> float:
    level = some = list(values[:: len(values) // _LOOKED_AT + 1])
    found = 0
    # More would not make a block any smaller, and a value may contain itself.
    while level and found * _FEWEST < _CONTAINERS * len(some):
        held = list(filter(gc.is_tracked, level))
        found, level = found + len(held), gc.get_referents(*held)
    return found / max(len(some), 1)


def block_size(encodings: Collection[Encoding], containers: float, sample_bytes: int) -> int:
    """`sample_bytes` includes the columns that are not read."""
    if all(isinstance(own, Packed) for own in encodings):
        sample_bytes = min(sample_bytes, sum(own.size or 0 for own in encodings))
    sample_bytes = max(sample_bytes, 1)
    fitting = max(_BYTES // sample_bytes, 4)
    if not all(own.light for own in encodings):
        fitting = min(fitting, max(_HEAVY_BYTES // sample_bytes, _HEAVY_SAMPLES))
    uncollected = int(_CONTAINERS / containers) if containers else _MOST
    return min(fitting, max(uncollected, _FEWEST), _MOST)
