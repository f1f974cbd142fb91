"""`Stream`: one dataset among several, with its weight."""

import math
from collections.abc import Mapping
from typing import Any

from mdsformat.errors import ConfigError
from mdsformat.format.quantities import parse_count
from mdsformat.order.weights import Weight
from mdsformat.storage import urls
from mdsformat.storage.origin import Address
from mdsformat.storage.store import Patience, redact
from mdsformat.storage.urls import Location


class Stream:
    """A source of samples. Settings left at None are taken from the dataset.

    Args:
        remote: The URL or folder to download from.
        local: The folder that holds the data or, with `remote`, the folder to cache it in.
        split: A subfolder of both.
        proportion: This stream's weight relative to the others. If one stream has it, all need it.
        repeat: How many times to go through this stream each epoch. It may be a fraction.
        choose: How many samples to draw from this stream each epoch.
        download_retry: How many more times to try a failed download.
        download_timeout: Seconds for one attempt at one shard.
        validate_hash: A hash that every shard must have and match.
        keep_zip: Keep the compressed file in the cache beside the decompressed one.
        storage_options: Settings for the storage client.
    """

    _given: Weight | None = None

    def __init__(
        self,
        *,
        remote: Location | None = None,
        local: Location | None = None,
        split: str | None = None,
        proportion: float | None = None,
        repeat: float | None = None,
        choose: int | str | None = None,
        download_retry: int | None = None,
        download_timeout: float | None = None,
        validate_hash: str | None = None,
        keep_zip: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not (remote or local):
            raise ConfigError("give local, remote, or both")
        self.remote, self.local, self.split = remote, local, split
        self.proportion, self.repeat = proportion, repeat
        self.choose = None if choose is None else parse_count("choose", choose)
        given = [weight for weight in (proportion, repeat, self.choose) if weight is not None]
        if len(given) > 1 or not all(0 <= weight < math.inf for weight in given):
            raise ConfigError(f"{self!r}: give at most one of proportion, repeat and choose, and not a negative one")
        self.download_retry, self.download_timeout = download_retry, download_timeout
        self.validate_hash, self.keep_zip, self.storage_options = validate_hash, keep_zip, storage_options

    def __repr__(self) -> str:
        shown = ("remote", "local", "split", "proportion", "repeat", "choose")
        fields = [f"{name}={redact(str(value))}" for name in shown if (value := getattr(self, name)) is not None]
        return f"Stream({', '.join(fields)})"

    @property
    def weight(self) -> Weight:
        return self._given or Weight(self.proportion, self.repeat, self.choose)

    def resolve(self, proportion: float, repeat: float, choose: int) -> None:
        """Fill in all three weights for reading, in a dataset's own copy, and remember the one that was given."""
        self._given = self.weight
        self.proportion, self.repeat, self.choose = proportion, repeat, choose

    def address(self, defaults: Mapping[str, Any]) -> Address:
        def setting(name: str, fallback: Any = None) -> Any:
            return next((v for v in (getattr(self, name), defaults.get(name)) if v is not None), fallback)

        remote, local = (urls.join(root, setting("split")) if root else None for root in (self.remote, self.local))
        patience = Patience(setting("download_retry", 2), setting("download_timeout", 60))
        return Address(
            remote,
            local,
            patience,
            setting("validate_hash"),
            setting("keep_zip", False),
            setting("storage_options", {}),
        )
