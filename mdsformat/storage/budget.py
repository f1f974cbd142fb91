"""How much the cache may hold, across processes, and what leaves first."""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mdsformat.errors import CacheError
from mdsformat.format.quantities import format_bytes
from mdsformat.storage import receipts
from mdsformat.storage.files import locked
from mdsformat.storage.receipts import PRIVATE, Receipt

# What a receipt itself takes.
OVERHEAD = 400


@dataclass(frozen=True)
class Demand:
    """What the reader that wants a shard knows."""

    release: Callable[[], None]
    """Unmaps the shards that it is not reading just now."""
    urgency: Callable[[str], float] = lambda receipt: 0
    """How much it wants a cached shard, named by its receipt's path: 0 if it will not need it soon."""
    speculative: bool = False


class NoRoomError(CacheError):
    """Room could be made only by evicting shards that are needed sooner, or that are being read."""


class Budget:
    """With a limit, the folders together stay under it. With none, the user's cache takes half the free disk."""

    def __init__(self, folders: Sequence[Path], limit: int | None, fixed_bytes: int, timeout: float) -> None:
        self._folders, self.limit, self._fixed, self._timeout = sorted(set(folders)), limit, fixed_bytes, timeout
        self._sizes: dict[tuple[str, int], int] = {}
        self._allowance = 0

    def reserve(self, path: Path, size: int, demand: Demand) -> None:
        """Make room for `size` bytes and claim them in the receipt at `path`, whose lock is held."""
        size += OVERHEAD
        deadline, pause = time.monotonic() + self._timeout, 0.001
        while not self._try(path, size, demand):
            if demand.speculative or time.monotonic() > deadline:
                raise NoRoomError(
                    f"no room for {format_bytes(size)} more in {path.parent.parent}: other readers hold every "
                    "cached shard; raise cache_limit, give every job on this cache a limit, or free some disk"
                )
            time.sleep(pause)
            pause = min(2 * pause, 0.1)

    def _try(self, path: Path, size: int, demand: Demand) -> bool:
        shared = receipts.user_cache() / "shards"
        if self.limit is not None:
            (self._folders[0] / PRIVATE).mkdir(parents=True, exist_ok=True)
            with locked(self._folders[0] / PRIVATE / "room.lock"):
                held = self._scan(self._folders, path)
                excess = self._fixed + sum(held.values()) + size - self.limit
                if self._evict(held, excess, demand) > 0:
                    return False
                receipts.write_receipt(path, Receipt(size))
            return True
        self._allowance -= size
        if path.is_relative_to(shared) and self._allowance < 0:
            with locked(shared / "room.lock"):
                held, free = self._scan(receipts.cached_folders(), path), shutil.disk_usage(shared).free
                excess = self._evict(held, (sum(held.values()) - free) // 2 + size, demand)
                if excess > 0:
                    demand.release()
                if excess > 0 and (demand.speculative or shutil.disk_usage(shared).free < 4 * size):
                    return False
                # Every process may spend a sliver of the headroom before it counts again.
                self._allowance = -excess // 256
        receipts.write_receipt(path, Receipt(size))
        return True

    def _scan(self, folders: Sequence[Path], own: Path) -> dict[str, int]:
        known, self._sizes = self._sizes, {}
        for folder in folders:
            for entry in receipts.receipts_in(folder):
                key = entry.path, entry.inode()
                if key in known:
                    self._sizes[key] = known[key]
                elif receipt := receipts.read_receipt(Path(entry.path)):
                    self._sizes[key] = receipt.reserved
        return {path: size for (path, _), size in self._sizes.items() if path != str(own)}

    def _evict(self, held: dict[str, int], excess: int, demand: Demand) -> int:
        """Return how many bytes are still too many."""
        if excess <= 0:
            return excess
        ranked = []
        for path in held:
            with suppress(FileNotFoundError):
                ranked.append((demand.urgency(path), os.stat(path).st_mtime_ns, path))
        for wanted, _, path in sorted(ranked):
            if excess <= 0 or (demand.speculative and wanted > 0):
                break
            if receipts.evict(Path(path)):
                excess -= held[path]
        return excess
