"""The contract that every encoding keeps."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from mdsformat.encodings.block import Block

# How deep lists and dicts may nest, in a value or in an encoding's name.
MAX_DEPTH = 254

Buffer = bytes | bytearray | memoryview


class Encoding(ABC):
    """Turns one column's values into bytes and back.

    `encode` raises `ValueError` or `TypeError` for a value that would not come back equal; the writer adds the column
    and the sample number. The bulk forms are optional, and must give what the plain ones give.
    """

    size: int | None = None
    """The length of every encoded value, or None if it varies."""

    unsafe: bool = False
    """Whether decoding can run code, so that reading needs `allow_unsafe_types=True`."""

    light: bool = False
    """Whether decoding a value costs about as little as unpickling it, so that workers need not do it."""

    takes_views: bool = False
    """Whether the bulk forms accept read-only memoryviews in place of bytes. They must not keep them."""

    _containers: int | None = None
    """How many lists and dicts a value holds, or None if that varies."""

    @abstractmethod
    def encode(self, value: Any) -> bytes:
        """Return the bytes to store."""

    @abstractmethod
    def decode(self, data: bytes) -> Any:
        """Return the value that `data` stands for."""

    def decode_many(self, items: Sequence[Any]) -> list[Any]:
        """Decode a block of values."""
        return list(map(self.decode, items))

    def decode_stacked(self, items: Sequence[Any]) -> NDArray[Any] | None:
        """Decode a block into one writable array with a row per value, or return None if they do not stack."""
        return None

    def _decode_block(self, block: Block, stack: bool) -> Any:
        """Decode values where they lie. A built-in encoding may override this to skip the list of their bytes."""
        items = block.cut(self.takes_views)
        stacked = self.decode_stacked(items) if stack else None
        return self.decode_many(items) if stacked is None else stacked


class Packed(Encoding):
    """An encoding whose bytes are the memory of a NumPy item, so that whole blocks are read with no per-value work."""

    light, _containers = True, 0

    item: Any
    """The NumPy dtype of one value, with its shape if it is an array."""

    def unstack(self, block: NDArray[Any]) -> list[Any]:
        """Turn a block of items into the values that `decode` gives."""
        return list(block)


def describe(value: Any) -> str:
    """Name a value briefly, for an error."""
    if value is None:
        return "None"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return f"{type(value).__name__} {reprlib.repr(value)}"


def refuse(value: Any, expected: str) -> TypeError:
    """Make the error for a value of the wrong type."""
    hint = "; declare optional[...] or json to allow it" if value is None else ""
    return TypeError(f"expected {expected}, got {describe(value)}{hint}")
