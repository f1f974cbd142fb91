"""Lists and optional values of any other encoding."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from mdsformat.encodings.base import Encoding, Packed, refuse
from mdsformat.encodings.block import Block
from mdsformat.encodings.text import NestedStr

_LIST_HEAD = struct.Struct("<II")


@lru_cache(maxsize=1024)
def _lengths(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}I")


def join_items(items: list[bytes]) -> bytes:
    """u32 count, u32 length of each item, then the items."""
    return b"".join([_lengths(len(items) + 1).pack(len(items), *map(len, items)), *items])


def split_items(data: bytes, at: int = 0) -> list[bytes]:
    """Undo `join_items`, which starts at `at`."""
    count = int.from_bytes(data[at : at + 4], "little")
    start = at + 4 + 4 * count
    if start > len(data):
        raise ValueError(f"{len(data)} bytes cannot hold a list of {count} items")
    ends = list(accumulate(_lengths(count).unpack_from(data, at + 4), initial=start))
    if ends[-1] != len(data):
        raise ValueError(f"the list's items end at byte {ends[-1]} of {len(data)}")
    return [data[a:b] for a, b in pairwise(ends)]


def checked_bytes(encoding: Encoding, value: Any) -> bytes:
    """Encode with an encoding that a user wrote, and hold it to the contract."""
    data = encoding.encode(value)
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"the encoding returned {type(data).__name__}, not bytes")
    data = bytes(data)
    if encoding.size is not None and len(data) != encoding.size:
        raise ValueError(f"the encoding declares {encoding.size} bytes and returned {len(data)}")
    return data


def is_builtin(encoding: Encoding) -> bool:
    return type(encoding).__module__.startswith(f"{__package__}.") and not hasattr(encoding, "user_defined")


def encoder_of(encoding: Encoding) -> Any:
    """Return the fastest function that encodes a value safely."""
    return encoding.encode if is_builtin(encoding) else lambda value: checked_bytes(encoding, value)


class List(Encoding):
    """u32 zero, u32 count, u32 length of each item unless the items have a fixed size, then the items."""

    def __init__(self, item: Encoding) -> None:
        self.item, self.unsafe, self.light, self._encode_item = item, item.unsafe, item.light, encoder_of(item)
        self._containers = 1 if item._containers == 0 else None

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim):
            raise refuse(value, "a list")
        items = list(map(self._encode_item, value))
        if self.item.size is None:
            return b"\0\0\0\0" + join_items(items)
        return b"".join([_LIST_HEAD.pack(0, len(items)), *items])

    def _count(self, data: bytes, size: int) -> int:
        count: int = _LIST_HEAD.unpack_from(data)[1]
        if _LIST_HEAD.size + count * size != len(data):
            raise ValueError(f"{len(data)} bytes are not a list of {count} items of {size} bytes")
        return count

    def _split(self, data: bytes) -> list[bytes]:
        size = self.item.size
        if size is None:
            return split_items(data, 4)
        return [data[at : at + size] for at in range(8, 8 + self._count(data, size) * size, size)]

    def decode(self, data: bytes) -> list[Any]:
        return self.decode_many([data])[0]

    def decode_many(self, items: Sequence[bytes]) -> list[list[Any]]:
        if isinstance(self.item, Packed):
            counts = [self._count(data, self.item.item.itemsize) for data in items]
            values = self.item.unstack(np.frombuffer(b"".join([data[8:] for data in items]), self.item.item))
        else:
            lists = list(map(self._split, items))
            counts = list(map(len, lists))
            values = self.item.decode_many(list(chain.from_iterable(lists)))
            if len(values) != sum(counts):
                raise ValueError("the encoding of the list's items did not return one value for each")
        return [values[a:b] for a, b in pairwise(accumulate(counts, initial=0))]


class StrList(List):
    """`list[str]`, with its strings encoded and decoded many at a time."""

    def __init__(self) -> None:
        super().__init__(NestedStr())

    def encode(self, value: Any) -> bytes:
        try:
            if type(value) is list and (text := "".join(value)).isascii():
                return _lengths(len(value) + 2).pack(0, len(value), *map(len, value)) + text.encode()
        except TypeError:
            pass
        return super().encode(value)

    def decode(self, data: bytes) -> list[Any]:
        count = _LIST_HEAD.unpack_from(data)[1]
        if count < len(data) // 4 - 1:
            text, lengths = data[8 + 4 * count :], _lengths(count).unpack_from(data, 8)
            if text.isascii() and sum(lengths) == len(text):
                return list(map(io.StringIO(text.decode(), "").read, lengths))
        return self.item.decode_many(split_items(data, 4))

    def decode_many(self, items: Sequence[bytes]) -> list[list[Any]]:
        return self._decode_block(Block.within(b"".join(items), np.cumsum([0, *map(len, items)])), False)

    def _decode_block(self, block: Block, stack: bool) -> list[list[Any]]:
        if len(block.starts) >= 16:
            # Damage and lone surrogates are left to the plain form.
            with suppress(ValueError):
                return _string_lists(block)
        return list(map(self.decode, block.cut()))


def _string_lists(block: Block) -> list[list[Any]]:
    """Have Arrow make the lists where they lie. It sees the way to each one's strings as a null in a null list."""
    import pyarrow as pa  # slow to import

    slots = block.gather(4, 4).view("<u4")[:, 0].astype(np.int64) + 1
    texts = block.after(4 + 4 * slots)
    lists = np.zeros(2 * len(slots) + 1, np.int64)
    lists[2::2] = slots.cumsum()
    lists[1::2] = lists[:-1:2] + 1
    # The count and the lengths of each value, and then the way from the last value in place of the count.
    strings = np.zeros(lists[-1] + 1, np.int64)
    strings[1:] = np.frombuffer(b"".join(block._replace(starts=block.starts + 4, ends=texts.starts).cut()), "<u4")
    strings[lists[1::2]] = texts.starts - np.concatenate([[0], block.ends[:-1]])
    if np.count_nonzero(strings.cumsum(out=strings)[lists[2::2]] != block.ends):
        raise ValueError
    valid = np.ones(lists[-1], bool)
    valid[lists[:-1:2]] = False
    buffers = list(map(pa.py_buffer, (np.packbits(valid, bitorder="little"), strings, block.view)))
    values = pa.Array.from_buffers(pa.large_string(), len(valid), buffers)
    buffers = list(map(pa.py_buffer, (b"\xaa" * (len(slots) // 4 + 1), lists)))
    found: list[Any] = pa.Array.from_buffers(
        pa.large_list(values.type), 2 * len(slots), buffers, children=[values]
    ).to_pylist()
    return found[1::2]


class Optional(Encoding):
    """No bytes for None; else the byte 1, then the value."""

    def __init__(self, item: Encoding) -> None:
        self.item, self.unsafe, self.light, self._encode_item = item, item.unsafe, item.light, encoder_of(item)
        self._containers = item._containers

    def encode(self, value: Any) -> bytes:
        data: bytes = b"" if value is None else b"\1" + self._encode_item(value)
        return data

    def decode(self, data: bytes) -> Any:
        if not data:
            return None
        if data[0] != 1 or self.item.size not in (None, len(data) - 1):
            raise ValueError("not an optional value")
        return self.item.decode(data[1:])
