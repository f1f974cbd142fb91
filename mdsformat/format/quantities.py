"""Sizes and counts as people write them: `"64mb"`, `"1.5b"`."""

import re
from decimal import Decimal
from numbers import Real

from mdsformat.errors import ConfigError

_BYTES = {"": 1, "b": 1} | {f"{p}{i}b": 1024 ** (n + 1) for n, p in enumerate("kmgtpe") for i in ("", "i")}
_COUNTS = {"": 1} | {prefix: 1000 ** (n + 1) for n, prefix in enumerate("kmbt")}


def _parse(argument: str, value: object, units: dict[str, int], example: str) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d\d?)?)\s*([a-z]*)\s*", str(value).lower().replace("_", ""))
    if not match or match[2] not in units or not isinstance(value, str | Real):
        raise ConfigError(f"{argument}={value!r} is not understood; write a whole number, or text such as {example!r}")
    return int(Decimal(match[1]) * units[match[2]])


def parse_bytes(argument: str, value: object) -> int:
    return _parse(argument, value, _BYTES, "64mb")


def parse_count(argument: str, value: object) -> int:
    return _parse(argument, value, _COUNTS, "100k")


def format_bytes(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{size:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
