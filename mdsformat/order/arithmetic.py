"""Keyed hashes and permutations on arrays of integers.

No random generator is involved, so the results do not depend on the version of NumPy, and any one element can be
computed without the others.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]

# NumPy takes a constant fastest as an array of the same type, and a short epoch is mostly such calls.
_ONE, _27, _30, _31, _32, _33, _GOLDEN, _FIRST, _SECOND = (
    np.array(value, np.uint64)
    for value in (1, 27, 30, 31, 32, 33, 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_ROUNDS = [np.array((int(_FIRST) + 0x2545F4914F6CDD1E * round_) % (1 << 64), np.uint64) for round_ in range(6)]
_MANY_VALUES, _MANY_PARTS = 1024, 8


def mix(key: Any, *values: Any) -> Keys:
    """Derive 64 well-mixed bits from a key and integers, with the finaliser of SplitMix64."""
    state: Keys = np.atleast_1d(np.asarray(key, np.uint64))
    for value in values:
        state = state + (np.atleast_1d(value).astype(np.uint64) + _ONE) * _GOLDEN
        state = (state ^ state >> _30) * _FIRST
        state = (state ^ state >> _27) * _SECOND
        state = state ^ state >> _31
    return state


def collapsed(values: NDArray[Any]) -> NDArray[Any]:
    """Return just one of the values if all are equal, so that what follows from them is worked out once."""
    return values if np.count_nonzero(values != values[:1]) else values[:1]


def permute(index: Ints, size: Any, key: Keys) -> Ints:
    """Return where a keyed permutation of `range(size)` sends `index`. Size and key may differ by element."""
    # A Feistel network permutes a rectangle just larger than `size`; a result past the end goes through it again.
    size = collapsed(np.atleast_1d(size))
    bits = np.maximum(np.frexp(size - 1)[1] >> 1, 1).astype(np.int64)
    shape = np.maximum((size - 1 >> bits) + 1, 2).view(np.uint64), bits.view(np.uint64), key
    result = _feistel(index, *shape)
    todo = np.flatnonzero(result >= size)
    while len(todo):
        sizes, *own = (values if len(values) == 1 else values[todo] for values in (size, *shape))
        result[todo] = again = _feistel(result[todo], *own)
        todo = todo[again >= sizes]
    return result


def _feistel(values: Ints, rows: Keys, bits: Keys, key: Keys) -> Ints:
    mask = (_ONE << bits) - _ONE
    row, column = values.view(np.uint64) >> bits, values.view(np.uint64) & mask
    for first, second in zip(_ROUNDS[::2], _ROUNDS[1::2]):
        row += _noise(column, key, first) * rows >> _31
        # Below `rows`, the difference wraps round to a huge number.
        row = np.minimum(row, row - rows)
        column += _noise(row, key, second)
        column &= mask
    return np.asarray(row << bits | column).view(np.int64)


def _noise(values: Keys, key: Keys, round_: Keys) -> Keys:
    """Return 31 bits that depend on the value, the key and the round."""
    noise = values + key
    noise *= round_
    noise ^= noise >> _32
    noise *= _SECOND
    noise >>= _33
    return noise


def scale(value: Any, numerator: Any, denominator: Any) -> Ints:
    """Return `value * numerator // denominator`, even where the product passes 64 bits."""
    if float(np.asarray(value).max(initial=0)) * float(np.asarray(numerator).max(initial=0)) < 2.0**62:
        return np.asarray(value * numerator // denominator)
    guess = (value * (numerator / denominator)).astype(np.int64)
    # Both products wrap around alike, and their true difference is small.
    return np.asarray(guess + (value * numerator - guess * denominator) // denominator)


def even_part(index: Ints, total: Any, parts: Any) -> tuple[Ints, Ints, Ints]:
    """Cut `range(total)` evenly into `parts`, and return the number, start and size of the one with `index`."""
    number = collapsed(parts - 1 - scale(total - 1 - index, parts, total))
    start = scale(number, total, parts)
    return number, start, scale(number + 1, total, parts) - start


def part_of(starts: Ints, values: Ints) -> Ints:
    """Return the number of the last of the ascending `starts` that each value reaches. All must reach the first."""
    if len(values) < _MANY_VALUES or len(starts) < _MANY_PARTS:
        return np.searchsorted(starts, values, "right") - 1
    # On shuffled values `searchsorted` mispredicts every other branch, and takes two to four times as long as this.
    found, left = np.zeros(len(values), np.int64), len(starts)
    while half := left // 2:
        found += (starts[half:].take(found) <= values) * half
        left -= half
    return found


def distinct(values: Ints, bound: int) -> tuple[Ints, Ints]:
    """Return each value once, in the order of first use, and the place of each among those. All are below `bound`."""
    # Only the entries that are used are ever touched, so this takes no sort and no time in proportion to `bound`.
    table, places = np.empty(bound, np.int64), np.arange(len(values))
    table[values] = len(values)
    np.minimum.at(table, values, places)
    found = values[table[values] == places]
    table[found] = places[: len(found)]
    return found, table[values]


def apportion(total: int, weights: list[Any]) -> list[int]:
    """Split `total` in proportion to exact weights (integers or fractions), by largest remainder."""
    whole = sum(weights)
    shares = [divmod(total * weight, whole) for weight in weights]
    counts = [int(count) for count, _ in shares]
    for i in sorted(range(len(shares)), key=lambda i: -shares[i][1])[: total - sum(counts)]:
        counts[i] += 1
    return counts
