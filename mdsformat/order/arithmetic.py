"""Keyed hashes and permutations on arrays of integers.

No random generator is involved, so the results do not depend on the version of NumPy, and any one element can be
computed without the others.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]

_ROUNDS = 6


def mix(key: Any, *values: Any) -> Keys:
    """Derive 64 well-mixed bits from a key and integers, with the finaliser of SplitMix64."""
    state: Keys = np.atleast_1d(np.asarray(key, np.uint64))
    for value in values:
        state = state + (np.atleast_1d(value).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> 30
        state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> 27
        state *= np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state


def permute(index: Ints, size: Any, key: Keys) -> Ints:
    """Return where a keyed permutation of `range(size)` sends `index`. Size and key may differ by element."""
    # A Feistel network permutes a rectangle just larger than `size`; a result past the end goes through it again.
    size = np.atleast_1d(size)
    if size.size > 1 and size.min() == size.max():
        size = size[:1]
    result = _feistel(index, size, key)
    todo = np.flatnonzero(result >= size)
    while len(todo):
        sizes, keys = (values if len(values) == 1 else values[todo] for values in (size, key))
        result[todo] = again = _feistel(result[todo], sizes, keys)
        todo = todo[again >= sizes]
    return result


def _feistel(values: Ints, size: Any, key: Any) -> Ints:
    bits = np.maximum(np.frexp(size - 1)[1] >> 1, 1).astype(np.int64)
    rows, mask = np.maximum((size - 1 >> bits) + 1, 2), (1 << bits) - 1
    row, column = values >> bits, values & mask
    for round_ in range(0, _ROUNDS, 2):
        row += _noise(column, key, round_) * rows >> 31
        row -= rows * (row >= rows)
        column += _noise(row, key, round_ + 1)
        column &= mask
    return np.asarray(row << bits | column)


def _noise(values: Ints, key: Any, round_: int) -> Any:
    """Return 31 bits that depend on the value, the key and the round."""
    noise = values.view(np.uint64) + key
    noise *= np.uint64(0xBF58476D1CE4E5B9 + 0x2545F4914F6CDD1E * round_ & (1 << 64) - 1)
    noise ^= noise >> 32
    noise *= np.uint64(0x94D049BB133111EB)
    noise >>= 33
    return noise.view(np.int64)


def scale(value: Any, numerator: Any, denominator: Any) -> Ints:
    """Return `value * numerator // denominator`, even where the product passes 64 bits."""
    if float(np.max(value, initial=0)) * float(np.max(numerator, initial=0)) < 2.0**62:
        return np.asarray(value * numerator // denominator)
    guess = (value * (numerator / denominator)).astype(np.int64)
    # Both products wrap around alike, and their true difference is small.
    return np.asarray(guess + (value * numerator - guess * denominator) // denominator)


def even_part(index: Ints, total: Any, parts: Any) -> tuple[Ints, Ints, Ints]:
    """Cut `range(total)` evenly into `parts`, and return the number, start and size of the one with `index`."""
    number = parts - 1 - scale(total - 1 - index, parts, total)
    start = scale(number, total, parts)
    return number, start, scale(number + 1, total, parts) - start


def apportion(total: int, weights: list[Any]) -> list[int]:
    """Split `total` in proportion to exact weights (integers or fractions), by largest remainder."""
    whole = sum(weights)
    shares = [divmod(total * weight, whole) for weight in weights]
    counts = [int(count) for count, _ in shares]
    for i in sorted(range(len(shares)), key=lambda i: -shares[i][1])[: total - sum(counts)]:
        counts[i] += 1
    return counts
