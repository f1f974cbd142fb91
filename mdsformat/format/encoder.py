"""Samples to bytes."""

import struct
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, SupportsIndex

from mdsformat.encodings.containers import encoder_of
from mdsformat.encodings.json import Json
from mdsformat.encodings.registry import get_encoding, stored_name
from mdsformat.encodings.text import Str
from mdsformat.errors import ConfigError, EncodeError, MissingExtraError
from mdsformat.format import unrolled

# For a field that is copied into its sample at once. `str.encode` refuses what `Str` does, in worse words.
_QUICK: dict[type, Callable[[Any], bytes]] = {Str: str.encode, Json: Json().encode_untrimmed}


class SampleEncoder:
    """The columns of a dataset that is being written, in the order that they are stored."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        if not isinstance(columns, Mapping) or not columns:
            raise ConfigError("columns must map at least one name to an encoding, as in {'text': 'str'}")
        for name, encoding in columns.items():
            if not isinstance(name, str) or not isinstance(encoding, str):
                raise ConfigError(f"column {name!r}: its name and its encoding {encoding!r} must both be strings")
            if name.encode(errors="replace").decode() != name:
                raise ConfigError(f"column {name!r}: UTF-8 cannot hold its name")
        self.names = tuple(sorted(columns))
        self.declared = tuple(columns[name] for name in self.names)
        self.stored = tuple(map(stored_name, self.declared))
        self.encodings = []
        for name in self.names:
            try:
                self.encodings.append(get_encoding(columns[name]))
            except ConfigError as error:
                raise type(error)(f"column {name!r}: {error}") from None
        self.sizes = tuple(encoding.size for encoding in self.encodings)
        self.encoders: list[Callable[[Any], bytes]] = list(map(encoder_of, self.encodings))

    @cached_property
    def encode(self) -> Callable[[Mapping[str, Any], SupportsIndex], bytes]:
        """Given `sample, number`, return the sample as a shard stores it. `number` is read only for an error."""
        quick = [_QUICK.get(type(own), encode) for own, encode in zip(self.encodings, self.encoders)]
        return unrolled.encoder(list(zip(self.names, quick, self.sizes)), self._explain)

    def _explain(self, sample: Any, place: SupportsIndex, column: int, error: Exception) -> Exception:
        number = int(place)
        if column == len(self.names):
            if isinstance(error, struct.error):
                return EncodeError(f"sample {number}: one of its values cannot fit a shard of 4 GiB")
            raise error
        if not hasattr(sample, "keys"):
            return EncodeError(f"sample {number}: expected a dict of columns, got {type(sample).__name__}")
        if self.names[column] not in sample:
            error = ValueError(f"the sample has no such key; it has {sorted(map(str, sample.keys()))}")
        elif type(self.encodings[column]) is Str:
            try:
                self.encoders[column](sample[self.names[column]])
            except Exception as worded:
                error = worded
        return self.refusal(column, number, error)

    def refusal(self, column: int, number: int, error: Exception) -> Exception:
        """Say in which column and sample an encoding's error arose."""
        message = f"column {self.names[column]!r} ({self.declared[column]}), sample {number}: {error}"
        if isinstance(error, MissingExtraError):
            return MissingExtraError(message)
        refused = EncodeError(message)
        refused.column, refused.sample = self.names[column], number
        return refused
