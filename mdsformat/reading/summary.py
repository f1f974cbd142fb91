"""Values as short text that is safe to show."""

import reprlib
from typing import Any

import numpy as np

from mdsformat.encodings.base import describe
from mdsformat.encodings.images import is_image


def printable(text: str) -> str:
    """Spell out control characters, so that data cannot drive a terminal or hide in a page."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


class _Short(reprlib.Repr):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.maxstring = self.maxother = width
        self.maxlist = self.maxdict = max(width // 20, 6)

    def repr1(self, x: Any, level: int) -> str:
        if is_image(x):
            return f"<{x.mode} image {x.width} x {x.height}>"
        if isinstance(x, np.ndarray):
            return f"{x.dtype}{list(x.shape)} {self.repr1(x.flat[: self.maxlist + 1].tolist(), level)}"
        if isinstance(x, bytes):
            return f"{len(x)} bytes {x[:24]!r}{'...' * (len(x) > 24)}"
        if isinstance(x, int) and x.bit_length() > 256:
            return describe(x)
        return str(x) if isinstance(x, np.number) else super().repr1(x, level)


def shorten(value: Any, width: int) -> str:
    text = printable(_Short(width).repr(value))
    return text if len(text) <= width else text[: width - 1] + "…"
