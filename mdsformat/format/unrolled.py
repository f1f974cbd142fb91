"""Functions that encode and decode one sample, written out for its columns as `dataclasses` writes an `__init__`.

A loop over the columns costs about as much as their values do. Only numbers go into the source: names and encodings
reach it as globals, so nothing from an index is ever run.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from mdsformat.encodings.base import Encoding
from mdsformat.encodings.containers import is_builtin
from mdsformat.encodings.numbers import Scalar

UNEVEN = "its fields do not add up to its length"


class Column(NamedTuple):
    name: str
    encoding: Encoding
    # The field starts `fixed_before` bytes, plus the lengths of `varying_before` fields, into the sample.
    fixed_before: int
    varying_before: int
    size: int | None


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    code: CodeType = compile(source, "<mdsformat.format.unrolled>", "exec").co_consts[0]
    return code


def _define(signature: str, lines: Sequence[str], names: dict[str, Any]) -> FunctionType:
    # The interpreter tunes code to the globals that it meets, so each function gets a copy.
    return FunctionType(_compiled("\n    ".join([f"def {signature}:", *lines])).replace(), names)


def decoder(columns: Sequence[Column], fixed: int, varying: int) -> Callable[[Any, Any, int, int, Any], None]:
    """Return a function that fills `sample` with these columns, from `data[start:end]` or the same of `view`."""
    names: dict[str, Any] = {"lengths": struct.Struct(f"<{varying}I").unpack_from, "UNEVEN": UNEVEN}
    lines = [f"{''.join(f'n{k}, ' for k in range(varying))}= lengths(view, at0)"] if varying else []
    lines += [f"at{k + 1} = at{k} + n{k}" for k in range(varying)]
    lines += [f"if at{varying} + {fixed} != end: raise ValueError(UNEVEN)"]
    for k, (name, encoding, skip, nth, size) in enumerate(columns):
        start, end = f"at{nth} + {skip}", f"at{nth + (size is None)} + {skip + (size or 0)}"
        if isinstance(encoding, Scalar) and is_builtin(encoding):
            names[f"decode{k}"], names[f"unpack{k}"] = encoding.kind, encoding.layout.unpack_from
            stored = f"unpack{k}(view, {start})[0]"
        else:
            names[f"decode{k}"] = encoding.decode
            stored = f"{'view' if encoding.takes_views and is_builtin(encoding) else 'data'}[{start} : {end}]"
        names[f"name{k}"] = name
        lines.append(f"sample[name{k}] = decode{k}({stored})")
    return _define("decode_one(data, view, at0, end, sample)", lines, names)


def encoder(
    steps: Sequence[tuple[str, Callable[[Any], bytes], int | None]], explain: Callable[..., Exception]
) -> Callable[[Any, Any], bytes]:
    """Return a function that encodes `sample` by each column's name, encoder and size.

    If that fails it raises `explain(sample, number, column, error)`, where `column` is past the last for the lengths.
    """
    varying = [k for k, (_, _, size) in enumerate(steps) if size is None]
    names: dict[str, Any] = {"lengths": struct.Struct(f"<{len(varying)}I").pack, "explain": explain}
    lines, parts = ["try:"], [f"field{k}" for k in range(len(steps))]
    for k, (name, encode, _) in enumerate(steps):
        names[f"name{k}"], names[f"encode{k}"] = name, encode
        lines.append(f"    column = {k}; field{k} = encode{k}(sample[name{k}])")
    if varying:
        parts.insert(0, f"lengths({', '.join(f'len(field{k})' for k in varying)})")
    record = " + ".join(parts) if len(parts) < 3 else f"b''.join(({', '.join(parts)}))"
    lines += [f"    column = {len(steps)}; return {record}", "except Exception as error:"]
    lines += ["    raise explain(sample, number, column, error) from error"]
    return _define("encode(sample, number)", lines, names)
