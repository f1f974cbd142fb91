"""The dict that samples come in."""

import importlib
import sys


class Sample(dict):  # type: ignore[type-arg]
    """A plain dict in all but its type, which tells torch's `default_collate` to leave lists as they are."""

    __slots__ = ()

    def copy(self) -> Sample:
        return Sample(self)


def introduce_to_torch() -> bool:
    """Have torch collate samples our way, if the program uses torch. Reading alone never imports it."""
    if "torch.utils.data" not in sys.modules:
        return False
    importlib.import_module("mdsformat.pytorch.collation")
    return True
