"""Progress bars, which cost nothing when they are off."""

import sys
from typing import Any


class _Silent:
    def update(self, count: int = 1) -> None:
        pass

    def close(self) -> None:
        pass


def progress(show: bool | None, unit: str, total: int | None = None, initial: int = 0) -> Any:
    """Return a bar with `update` and `close`. None shows it on a terminal only."""
    if not (sys.stderr.isatty() if show is None else show):
        return _Silent()
    from tqdm.auto import tqdm

    return tqdm(total=total, initial=initial, unit=unit)
