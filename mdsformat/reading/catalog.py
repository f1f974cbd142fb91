"""The shards of several streams, numbered as one dataset."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdsformat.encodings import registry
from mdsformat.errors import ConfigError
from mdsformat.format import hashes
from mdsformat.format.decoder import SampleDecoder
from mdsformat.format.index import INDEX_NAME, ShardConfig, ShardInfo
from mdsformat.format.quantities import format_bytes
from mdsformat.storage.budget import Budget
from mdsformat.storage.local import pick_hash
from mdsformat.storage.origin import Address, Origin


@dataclass(frozen=True)
class Selection:
    """Which columns to decode, and whether pickles may be among them."""

    columns: tuple[str, ...] | None
    allow_unsafe: bool

    @classmethod
    def of(cls, columns: Iterable[str] | None, allow_unsafe: bool) -> Selection:
        return cls(
            None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns), allow_unsafe
        )


class Catalog(Sequence[ShardInfo]):
    """A picklable description, in flat arrays. It holds no open file."""

    def __init__(self, addresses: Sequence[Address], selection: Selection, cache_limit: int | None) -> None:
        if sum(address.remote is not None for address in addresses) > 1:
            with ThreadPoolExecutor(16) as pool:
                self.origins = list(pool.map(Origin, addresses))
        else:
            self.origins = list(map(Origin, addresses))
        indexes = [origin.index for origin in self.origins]
        self.selection = selection
        self.samples = np.concatenate([index.samples for index in indexes])
        self.raw_bytes = np.concatenate([index.raw_bytes for index in indexes])
        self.cached_bytes = np.concatenate([origin.cached_bytes() for origin in self.origins])
        self.stream_of = np.repeat(np.arange(len(indexes)), [len(index) for index in indexes])
        self.first_shard = np.cumsum([0, *map(len, indexes)])
        self.first_sample = np.concatenate([[0], np.cumsum(self.samples)])
        self.num_samples = int(self.first_sample[-1])
        self.fingerprint = hashes.short_key([index.fingerprint for index in indexes])
        self._find_layouts()
        self._check(addresses)
        self.budget = self._budget(cache_limit, max(address.patience.timeout or 0 for address in addresses))
        self.decoders()

    def _find_layouts(self) -> None:
        """Shards that differ only in compression or hashes are decoded alike."""
        numbers: dict[tuple[Any, ...], int] = {}
        self.layouts: list[tuple[ShardConfig, str]] = []
        layout_of = []
        for origin in self.origins:
            index, own = origin.index, np.zeros(len(origin.index.configs), np.int64)
            for number in set(index.config_of[index.samples > 0].tolist()):
                config = index.configs[number]
                key = config.column_names, config.column_encodings, config.column_sizes
                if key not in numbers:
                    numbers[key] = len(self.layouts)
                    self.layouts.append((config, origin.store.where(INDEX_NAME)))
                own[number] = numbers[key]
            layout_of.append(own[index.config_of])
        self.layout_of = np.concatenate(layout_of)

    def _check(self, addresses: Sequence[Address]) -> None:
        known = {name for config, _ in self.layouts for name in config.column_names}
        if self.layouts and (missing := [name for name in self.selection.columns or () if name not in known]):
            raise ConfigError(f"{self.layouts[0][1]}: has no column {missing[0]!r}; it has {sorted(known)}")
        sources: dict[Any, str] = {}
        for address, origin in zip(addresses, self.origins):
            if address.validate_hash and len(origin.index):
                hashes.check_names([address.validate_hash])
                pick_hash(origin.index[0].raw_data, address.validate_hash, origin.store.where(INDEX_NAME))
            if sources.setdefault(origin.cache.path, origin.store.where()) != origin.store.where():
                raise ConfigError(f"two streams with different remotes cache in {origin.cache.path}; give each its own")

    def _budget(self, limit: int | None, timeout: float) -> Budget:
        cached = {origin.cache.path: origin for origin in self.origins if origin.needs_cache}
        self.fixed_cache_bytes = sum(origin.index_bytes for origin in cached.values())
        sizes = [origin.cached_bytes() for origin in cached.values()]
        needed = self.fixed_cache_bytes + sum(int(min(2 * s.max(initial=0), s.sum())) for s in sizes)
        if limit is not None and limit < needed:
            raise ConfigError(
                f"cache_limit of {format_bytes(limit)} is too small: two uncompressed shards of each stream and "
                f"their indexes need {needed} bytes ({format_bytes(needed)})"
            )
        return Budget(list(cached), limit if cached else None, self.fixed_cache_bytes, max(timeout, 10))

    @property
    def columns(self) -> dict[str, str]:
        wanted = self.selection.columns
        found = {name: encoding for config, _ in self.layouts for name, encoding in config.columns.items()}
        return {name: encoding for name, encoding in found.items() if wanted is None or name in wanted}

    def decoders(self) -> list[SampleDecoder]:
        """Build one for each layout. This is where an unknown or unsafe encoding is refused."""
        selection = self.selection
        return [
            SampleDecoder(config, selection.columns, selection.allow_unsafe, where) for config, where in self.layouts
        ]

    def locate(self, shard: int) -> tuple[Origin, int]:
        """Return a shard's origin, and its number there."""
        stream = self.stream_of[shard]
        return self.origins[stream], int(shard - self.first_shard[stream])

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, shard: Any) -> Any:
        if isinstance(shard, slice):
            return [self[i] for i in range(len(self))[shard]]
        origin, number = self.locate(range(len(self))[shard])
        return origin.index[number]

    def __getstate__(self) -> tuple[dict[str, Any], bytes]:
        encodings = (encoding for config, _ in self.layouts for encoding in config.column_encodings)
        return self.__dict__, registry.export(encodings)

    def __setstate__(self, state: tuple[dict[str, Any], bytes]) -> None:
        self.__dict__.update(state[0])
        registry.adopt(state[1])
