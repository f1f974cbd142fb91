"""The hashes that an index may record."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import xxhash

from mdsformat.encodings.base import Buffer
from mdsformat.errors import ConfigError

DEFAULT_HASH = "xxh3_64"

# Fastest first.
_ALGORITHMS: dict[str, Any] = {
    **{name: getattr(xxhash, name) for name in ("xxh3_64", "xxh3_128", "xxh128", "xxh64", "xxh32")},
    **{name: getattr(hashlib, name) for name in ("sha1", "sha256")},
    **{name: getattr(hashlib, name) for name in sorted(hashlib.algorithms_guaranteed) if "shake" not in name},
}


def check_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the names in the order that the format stores them."""
    names = tuple(sorted({names} if isinstance(names, str) else set(names)))
    for name in names:
        if name not in _ALGORITHMS:
            raise ConfigError(f"unknown hash {name!r}; use one of {', '.join(_ALGORITHMS)}")
    return names


def known(recorded: Mapping[str, str]) -> list[str]:
    """Return the recorded hashes that can be computed here, fastest first."""
    return [name for name in _ALGORITHMS if name in recorded]


def new(name: str) -> Any:
    return _ALGORITHMS[name]()


def digest(name: str, pieces: Iterable[Buffer]) -> str:
    state = new(name)
    for piece in pieces:
        state.update(piece)
    return str(state.hexdigest())


def short_key(*parts: object) -> str:
    """Return a stable name for a combination of plain values."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())
