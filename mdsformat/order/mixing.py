"""Which stream each position of an epoch draws from."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from mdsformat.order.arithmetic import Ints, Keys, even_part, mix


def interleave(position: Ints, counts: Ints, key: Keys) -> tuple[Ints, Ints]:
    """Merge sequences of `counts` items evenly; return each position's sequence, and its number in that sequence.

    The sequences are halved again and again. At each split the positions are cut into one stretch for each item of
    the smaller half, and that item takes a random place in its stretch. So every prefix holds each sequence's share,
    no pattern repeats, and every sequence keeps its own order.
    """
    present = np.flatnonzero(counts)
    before = np.concatenate([[0], np.cumsum(counts[present])])
    # These are the halves so far, and `half` says which one holds each position.
    low, high, half = np.array([0]), np.array([len(present)]), np.array([0])
    for level in range(max(len(present) - 1, 0).bit_length()):
        middle = (low + high + 1) >> 1
        left, right = before[middle] - before[low], before[high] - before[middle]
        split = partial(_split, left, right, key, low * 64 + level, len(present) * 64)
        if right.all():
            is_right, position = split(position, half)
            half = 2 * half + is_right
        else:
            # The positions of a sequence that is already alone stay as they are.
            rows = np.flatnonzero((right > 0)[half])
            is_right, position[rows] = split(position[rows], half[rows])
            half *= 2
            half[rows] += is_right
        low, high = np.stack([low, middle], 1).ravel(), np.stack([middle, high], 1).ravel()
    return present[low[np.broadcast_to(half, len(position))]], position


def _split(
    left: Ints, right: Ints, key: Keys, salt: Ints, stride: int, position: Ints, half: Ints
) -> tuple[NDArray[np.bool_], Ints]:
    """Return whether each position goes to the right part of its half, and its number in that part."""
    stretch, start, size = even_part(position, (left + right)[half], np.minimum(left, right)[half])
    place = start + (mix(key, stretch * stride + salt[half]) >> 1).view(np.int64) % size
    # Products are several times faster than `np.where`, whose branches cannot be predicted here.
    is_fewer, position = position == place, position - stretch - (position > place)
    position += is_fewer * (stretch - position)
    return is_fewer != (left <= right)[half], position


def interleave_rows(position: Ints, counts: Ints, width: int, key: Keys) -> tuple[Ints, Ints]:
    """As `interleave`, but `width` items at a time. What does not fill a row is merged at the end."""
    if width == 1:
        return interleave(position, counts, key)
    rows = counts // width
    in_rows = position < rows.sum() * width
    stream, number = np.empty_like(position), np.empty_like(position)
    row, column = np.divmod(position[in_rows], width)
    stream[in_rows], row = interleave(row, rows, key)
    number[in_rows] = row * width + column
    stream[~in_rows], rest = interleave(position[~in_rows] - rows.sum() * width, counts % width, key)
    number[~in_rows] = rows[stream[~in_rows]] * width + rest
    return stream, number


def interleave_device_batches(
    position: Ints, counts: Ints, batch_size: int, world_size: int, lanes: int, key: Keys
) -> tuple[Ints, Ints]:
    """Give each rank's batch to one stream. Counts are whole batches, and their sum is whole steps."""
    step, in_step = np.divmod(position, batch_size * world_size)
    in_batch, slot = np.divmod(in_step, world_size)
    batches = counts // batch_size
    stream, batch = interleave_rows(step * world_size + slot, batches, lanes, key)
    # A batch takes every `lanes`-th draw, which keeps it within one lane.
    by_lane = (batch // lanes * batch_size + in_batch) * lanes + batch % lanes
    return stream, np.where(batch < batches[stream] // lanes * lanes, by_lane, batch * batch_size + in_batch)
