"""Bytes, text, files and pickles."""

import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mdsformat.encodings.base import Encoding, refuse


class Bytes(Encoding):
    light, _containers = True, 0

    def encode(self, value: Any) -> bytes:
        if type(value) is bytes:
            return value
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(memoryview(value))
        raise refuse(value, "bytes")

    def decode(self, data: bytes) -> bytes:
        return data

    def decode_many(self, items: Sequence[bytes]) -> list[Any]:
        return list(items)


class File(Bytes):
    """Takes a path and stores the file's contents."""

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, str | os.PathLike):
            raise refuse(value, "a path")
        return Path(value).read_bytes()


class Str(Encoding):
    light, _containers = True, 0

    def encode(self, value: Any) -> bytes:
        try:
            return str.encode(value)
        except TypeError:
            raise refuse(value, "a string") from None
        except UnicodeEncodeError as error:
            raise ValueError(f"UTF-8 cannot hold the lone surrogate at index {error.start}; declare json") from None

    decode: Any = staticmethod(bytes.decode)


class NestedStr(Str):
    """`str` inside `list[...]` or `optional[...]`, where no other library's reader rules out lone surrogates."""

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, str):
            raise refuse(value, "a string")
        return str.encode(value, "utf-8", "surrogatepass")

    def decode(self, data: bytes) -> str:
        return data.decode("utf-8", "surrogatepass")

    def decode_many(self, items: Sequence[bytes]) -> list[Any]:
        try:
            return list(map(bytes.decode, items))
        except UnicodeDecodeError:
            return list(map(self.decode, items))


class Pickle(Encoding):
    unsafe = True

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value)

    def decode(self, data: bytes) -> Any:
        return pickle.loads(data)
