"""Pinning a batch's tensors without a walk through its lists.

Torch's `pin_memory` visits and copies every list, dict and number in Python, which takes many times as long as
decoding them did.
"""

import marshal
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.pin_memory import pin_memory

from mdsformat.pytorch import callers


def can_pin() -> bool:
    # Torch's own loader leaves out Apple's GPUs too, where pinning fails.
    return torch.accelerator.is_available() and str(torch.accelerator.current_accelerator()) != "mps"


def pinned(batch: Any) -> Any:
    """Return what torch's `pin_memory` would."""
    if type(batch) in (dict, _Pinnable):
        return {name: _pinned_column(values) for name, values in batch.items()}
    return _pinned_column(batch)


def _pinned_column(values: Any) -> Any:
    return values if type(values) is list and _is_plain(values) else pin_memory(values)  # type: ignore[no-untyped-call]


def _is_plain(values: list[Any]) -> bool:
    try:
        # `marshal` walks in C, and refuses a tensor and any class that could hold one. But it copies text and arrays.
        return set(map(type, values)) <= {str, bytes, np.ndarray} or bool(marshal.dumps(values))
    except ValueError:
        return False


class _Pinnable(dict[str, Any]):
    """Torch calls this method in place of its own walk, and hands on the plain dict that it returns."""

    pin_memory = pinned


def for_loader(columns: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Make the dict that the torch loader on the call stack should get."""
    return _Pinnable(columns) if callers.pins_memory() else dict(columns)
