"""NumPy arrays and torch tensors."""

import importlib
import math
import struct
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdsformat.encodings.base import Buffer, Encoding, Packed, refuse
from mdsformat.encodings.block import Block

NUMBER_TYPES = (
    *(f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
)
_DTYPE_OF = {np.dtype(name).itemsize * 8 + "uif".index(name[0]): np.dtype(name) for name in NUMBER_TYPES}
_CODE_OF = {dtype: bytes([code]) for code, dtype in _DTYPE_OF.items()}


@lru_cache(maxsize=4096)
def pack_shape(shape: tuple[int, ...]) -> bytes:
    if len(shape) > 63:
        raise ValueError(f"an array may have 63 dimensions, and this one has {len(shape)}")
    width = next(k for k in range(4) if max(shape, default=0) < 1 << (8 << k))
    return struct.pack(f"<B{len(shape)}{'BHIQ'[width]}", len(shape) << 2 | width, *shape)


# By the byte that begins a shape.
_SHAPES = [struct.Struct(f"<x{code >> 2}{'BHIQ'[code & 3]}") for code in range(256)]
_SHAPE_SIZES = np.array([layout.size for layout in _SHAPES])
# Of the four bytes after it, those that hold a vector's length. Zero for any other shape.
_LENGTH_MASKS = np.array([{"<x1B": 0xFF, "<x1H": 0xFFFF, "<x1I": 0xFFFFFFFF}.get(s.format, 0) for s in _SHAPES], "i8")
_NBYTES = attrgetter("nbytes")


def cast_exactly(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convert to `dtype`, allowing no change but rounding to a float width."""
    if values.dtype == dtype:
        return values
    if values.dtype.kind not in "biuf":
        raise TypeError(f"expected numbers for {dtype}, got an array of {values.dtype}")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if dtype.kind == "f":
            changed = np.isinf(cast) & np.isfinite(values)
        else:
            changed = (cast.astype(values.dtype) != values) | ((cast < 0) != (values < 0))
            if values.dtype.kind == "f":
                # Some processors saturate when they cast, which hides the first value past the end of the range.
                changed |= values.astype(np.float64) >= float(np.iinfo(dtype).max + 1)
    if changed.any():
        raise ValueError(f"{values[changed].flat[0]} does not fit {dtype}; declare a wider type")
    return cast


def _as_array(value: Any, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise ValueError("the array has masked values; fill them first")
    is_list = isinstance(value, list | tuple)
    if not (hasattr(value, "__array__") or (is_list and dtype is not None)):
        raise refuse(value, "an array")
    array = np.asarray(value)
    if array.dtype == object:
        return _as_array(array.tolist(), dtype) if not is_list else _refuse_items(value)
    if dtype is None:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if is_list and array.dtype.kind == "f" and dtype.kind != "f":
        # NumPy rounds large integers to floats when a list mixes them with floats or with negative numbers.
        cast_exactly(array[np.abs(array) < 2.0**53], dtype)
        return np.array(value, dtype)
    return cast_exactly(array, dtype)


def _refuse_items(value: Any) -> NDArray[Any]:
    raise refuse(value, "an array of numbers of at most 64 bits")


class Array(Encoding):
    """An array whose shape, and perhaps dtype, is stored with each value."""

    light = takes_views = True
    _containers = 0

    def __init__(self, dtype: str | None = None) -> None:
        self.dtype = None if dtype is None else np.dtype(dtype)

    def encode(self, value: Any) -> bytes:
        if type(value) is not np.ndarray or (value.dtype is not self.dtype and self.dtype is not None):
            value = _as_array(value, self.dtype)
        if self.dtype is not None:
            return pack_shape(value.shape) + value.tobytes()  # type: ignore[no-any-return]
        array: NDArray[Any] = value if value.dtype in _CODE_OF else _as_array(value, None)
        if array.dtype not in _CODE_OF:
            raise TypeError(f"ndarray holds integers and floats, not {array.dtype}; declare msgpack")
        return _CODE_OF[array.dtype] + pack_shape(array.shape) + array.tobytes()

    def decode(self, data: Buffer) -> NDArray[Any]:
        dtype, at = self.dtype, 0
        if dtype is None:
            dtype, at = _DTYPE_OF.get(data[0]), 1
            if dtype is None:
                raise ValueError(f"{data[0]} is not an array dtype code")
        layout = _SHAPES[data[at]]
        memory = bytearray(data[at + layout.size :])
        values = np.ndarray(layout.unpack_from(data, at), dtype, memory)
        if values.nbytes != len(memory):
            raise ValueError(f"{len(memory)} bytes are not an array of {dtype} with shape {values.shape}")
        return values

    def _decode_block(self, block: Block, stack: bool) -> Any:
        if stack and (stacked := self._stacked(block)) is not None:
            return stacked
        at, view = int(self.dtype is None), block.view
        codes = block.gather(0, at + 1)
        values = block.after(_SHAPE_SIZES[codes[:, at]] + at)
        if stack and (sliced := self._sliced(block, codes, values)):
            return sliced
        dtypes = map(_DTYPE_OF.__getitem__, codes[:, 0].tolist()) if at else repeat(self.dtype)
        arrays = [
            np.ndarray(_SHAPES[code].unpack_from(view, start), dtype, bytearray(view[a:b]))
            for code, start, dtype, a, b in zip(
                codes[:, at].tolist(),
                (block.starts + at).tolist(),
                dtypes,
                values.starts.tolist(),
                values.ends.tolist(),
            )
        ]
        # No array is larger than its memory, so the sums agree only if each of them does.
        if sum(map(_NBYTES, arrays)) != (values.ends - values.starts).sum():
            raise ValueError("an array has more bytes than its shape")
        return arrays

    def _stacked(self, block: Block) -> NDArray[Any] | None:
        sizes = block.ends - block.starts
        if sizes[0] != sizes[-1] or np.ptp(sizes):
            return None
        first = self.decode(block.view[block.starts[0] : block.ends[0]])
        heads = block.gather(0, int(sizes[0]) - first.nbytes)
        if (heads != heads[0]).any():
            return None
        memory = bytearray().join(block.after(heads.shape[1]).cut(views=True))
        return np.frombuffer(memory, first.dtype).reshape(len(sizes), *first.shape)

    def _sliced(self, block: Block, codes: NDArray[np.uint8], values: Block) -> list[NDArray[Any]] | None:
        """Cut a batch's vectors of one dtype out of a single copy, which takes half as long as making each."""
        masks, at = _LENGTH_MASKS[codes[:, -1]], codes.shape[1]
        if not masks.all() or (codes[:, :-1] != codes[0, :-1]).any() or (block.ends - block.starts).min() < at + 4:
            return None
        dtype = _DTYPE_OF[codes[0, 0]] if self.dtype is None else self.dtype
        lengths = block.gather(at, 4).view("<u4")[:, 0] & masks
        if (lengths * dtype.itemsize != values.ends - values.starts).any():
            return None
        flat = np.frombuffer(bytearray().join(values.cut(views=True)), dtype)
        return [flat[a:b] for a, b in pairwise([0, *lengths.cumsum().tolist()])]


class FixedArray(Packed):
    """An array whose dtype and shape are in the column's encoding."""

    takes_views = True

    def __init__(self, dtype: str, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = np.dtype(dtype), shape
        self.size = math.prod(shape) * self.dtype.itemsize
        self.item = np.dtype((self.dtype, shape))

    def encode(self, value: Any) -> bytes:
        if type(value) is not np.ndarray or value.dtype is not self.dtype:
            value = _as_array(value, self.dtype)
        if value.shape != self.shape:
            raise ValueError(f"expected shape {self.shape}, got {value.shape}; declare ndarray:{self.dtype}")
        data: bytes = value.tobytes()
        return data

    def decode(self, data: Buffer) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, bytearray(data))

    def decode_many(self, items: Sequence[Any]) -> list[Any]:
        # Each array owns its memory, so that keeping one sample does not keep its whole block.
        make: Any = np.ndarray
        return list(map(make, repeat(self.shape), repeat(self.dtype), map(bytearray, items)))

    def decode_stacked(self, items: Sequence[Any]) -> NDArray[Any]:
        return np.frombuffer(bytearray().join(items), self.dtype).reshape(len(items), *self.shape)

    def unstack(self, block: NDArray[Any]) -> list[Any]:
        return list(map(np.ndarray.copy, block))


def parse_ndarray(arguments: str) -> Encoding:
    """Build the encoding for `ndarray`, `ndarray:DTYPE` or `ndarray:DTYPE:2,3`."""
    if not arguments:
        return Array()
    dtype, _, dimensions = arguments.partition(":")
    if dtype not in NUMBER_TYPES:
        raise ValueError(f"the dtype must be one of {', '.join(NUMBER_TYPES)}")
    if not dimensions:
        return Array(dtype)
    shape = tuple(map(int, dimensions.split(",")))
    if min(shape) < 1 or len(shape) > 62:
        raise ValueError("a declared shape has 1 to 62 dimensions, each at least 1")
    return FixedArray(dtype, shape)


def is_tensor(value: Any) -> bool:
    """Tell a torch tensor without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


class Tensor(Encoding):
    """u8 length of the dtype's name, the name, the shape as in `ndarray`, then the values in C order."""

    def encode(self, value: Any) -> bytes:
        if not is_tensor(value):
            raise refuse(value, "a torch tensor")
        torch = sys.modules["torch"]
        if value.layout != torch.strided or value.is_quantized or value.is_nested:
            raise TypeError("only dense tensors can be stored; convert this one first")
        name = str(value.dtype).removeprefix("torch.").encode()
        flat = torch.empty(value.numel(), dtype=value.dtype)
        flat.view(value.shape).copy_(value.detach())
        data: bytes = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
        return bytes([len(name)]) + name + pack_shape(tuple(value.shape)) + data

    def decode(self, data: bytes) -> Any:
        torch = importlib.import_module("torch")
        name = data[1 : 1 + data[0]].decode()
        dtype = vars(torch).get(name)
        if not isinstance(dtype, torch.dtype) or name.startswith("q"):
            raise ValueError(f"{name!r} is not a dense torch dtype")
        layout = _SHAPES[data[1 + data[0]]]
        shape, start = layout.unpack_from(data, 1 + data[0]), 1 + data[0] + layout.size
        if math.prod(shape) * dtype.itemsize != len(data) - start:
            raise ValueError(f"{len(data) - start} bytes are not a {name} tensor of shape {shape}")
        if start == len(data):
            return torch.empty(shape, dtype=dtype)
        return torch.frombuffer(bytearray(memoryview(data)[start:]), dtype=dtype).reshape(shape)
