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
    # A Feistel network permutes the next power of two; a result past `size` goes through it again.
    size = np.broadcast_to(np.asarray(size, np.int64), index.shape)
    bits = np.maximum(np.frexp(size - 1)[1], 2).astype(np.uint64)
    key = np.broadcast_to(key, index.shape)
    result = _feistel(index.astype(np.uint64), bits, key).view(np.int64)
    todo = np.flatnonzero(result >= size)
    while len(todo):
        result[todo] = again = _feistel(result[todo].view(np.uint64), bits[todo], key[todo]).view(np.int64)
        todo = todo[again >= size[todo]]
    return result


def _feistel(values: Keys, bits: Keys, key: Keys) -> Keys:
    low_bits = bits >> 1
    halves = [values >> low_bits, values & ((1 << low_bits) - 1)]
    masks = [(1 << (bits - low_bits)) - 1, (1 << low_bits) - 1]
    for round_ in range(_ROUNDS):
        noise = halves[1 - round_ % 2] + key
        noise *= np.uint64(0xBF58476D1CE4E5B9 + 0x2545F4914F6CDD1E * (2 * round_) & (1 << 64) - 1)
        noise ^= noise >> 32
        noise *= np.uint64(0x94D049BB133111EB)
        noise >>= 32
        noise += halves[round_ % 2]
        halves[round_ % 2] = noise & masks[round_ % 2]
    result: Keys = halves[0] << low_bits | halves[1]
    return result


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
