"""How many samples to decode at a time. A block's fixed cost is that of a hundred samples or so."""

from collections.abc import Collection

from mdsformat.encodings.base import Encoding, Packed

# A block should stay in the processor's cache.
_BYTES = 1 << 21
# Python's garbage collector wakes at 2000 new lists and dicts, which then costs a quarter of a read.
_CONTAINERS = 1900
_FEWEST, _MOST = 256, 1024
# Images may grow a thousandfold when they are decoded, so a block of them keeps within one of these as well.
_HEAVY_BYTES, _HEAVY_SAMPLES = 1 << 16, 32


def block_size(encodings: Collection[Encoding], sample_bytes: int) -> int:
    """`sample_bytes` includes the columns that are not read."""
    if all(isinstance(own, Packed) for own in encodings):
        sample_bytes = min(sample_bytes, sum(own.size or 0 for own in encodings))
    sample_bytes = max(sample_bytes, 1)
    fitting = max(_BYTES // sample_bytes, 4)
    if not all(own.light for own in encodings):
        fitting = min(fitting, max(_HEAVY_BYTES // sample_bytes, _HEAVY_SAMPLES))
    uncollected = _CONTAINERS // (1 + sum(own._containers for own in encodings))
    return min(fitting, max(uncollected, _FEWEST), _MOST)
