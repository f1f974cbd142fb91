"""From the weights of streams to how many samples each gives to an epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from mdsformat.errors import ConfigError
from mdsformat.order.arithmetic import apportion


@dataclass(frozen=True)
class Weight:
    proportion: float | None = None
    repeat: float | None = None
    choose: int | None = None


def _exact(number: float) -> Fraction:
    # Through the text, so that 0.29 of 100 is 29.
    return Fraction(str(number))


def count_draws(weights: Sequence[Weight], sizes: Sequence[int], epoch_size: int | None) -> list[int]:
    relative = [weight.proportion for weight in weights if weight.proportion is not None]
    if relative and len(relative) < len(weights):
        raise ConfigError("if one stream has a proportion, every stream needs one")
    if relative:
        if not any(relative):
            raise ConfigError("at least one stream needs a proportion above zero")
        draws = apportion(sum(sizes) if epoch_size is None else epoch_size, list(map(_exact, relative)))
    elif epoch_size is None:
        draws = [
            w.choose if w.choose is not None else int(_exact(1 if w.repeat is None else w.repeat) * size)
            for w, size in zip(weights, sizes)
        ]
    elif any(weight != Weight() for weight in weights):
        raise ConfigError("repeat and choose already fix the size of an epoch; drop epoch_size, or use proportion")
    else:
        draws = apportion(epoch_size, list(sizes) if any(sizes) else [1] * len(sizes))
    for number, (count, size) in enumerate(zip(draws, sizes)):
        if count and not size:
            raise ConfigError(f"stream {number} has no samples, and its weight asks for {count} each epoch")
    return draws


def whole_batches(draws: Sequence[int], batch: int, batches_per_step: int, up: bool) -> list[int]:
    """Round each stream's draws to whole batches, and their sum to whole steps."""
    counts = [-(-count // batch) if up else count // batch for count in draws]
    if off := (-sum(counts) if up else sum(counts)) % batches_per_step:
        counts = [count + (change if up else -change) for count, change in zip(counts, apportion(off, counts))]
    return [count * batch for count in counts]
