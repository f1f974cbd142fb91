"""The names of the files that writers make."""

import re
import secrets
from typing import Any, NamedTuple

from mdsformat.format.compression import EXTENSIONS

JOURNAL = ".mdsformat-write.json"
LOCK = ".mdsformat-write.lock"

# Shards of a later version replace a dataset without touching the files that its index lists.
SHARD = re.compile(rf"shard\.(?P<number>\d+)(?:\.v(?P<version>\d+))?\.mds(?:\.(?:{'|'.join(EXTENSIONS)}))?")
_PART = re.compile(r"part\.(\d+)\.([0-9a-f]{8})([0-9a-f]{8})/")


def shard_name(number: int, version: int = 1) -> str:
    return f"shard.{number:05d}{f'.v{version}' * (version > 1)}.mds"


def parse_shard_name(name: str) -> tuple[int, int] | None:
    """Return the version and number of a file named as a shard is."""
    match = SHARD.fullmatch(name)
    return (int(match["version"] or 1), int(match["number"])) if match else None


class PartName(NamedTuple):
    """The folder of one attempt at one partition of a parallel write."""

    number: int
    run: str
    attempt: str

    def __str__(self) -> str:
        return f"part.{self.number:05d}.{self.run}{self.attempt}"


def part_of(name: str) -> PartName | None:
    """Return the part that a file lies in."""
    match = _PART.match(name)
    return PartName(int(match[1]), match[2], match[3]) if match else None


def token() -> str:
    return secrets.token_hex(4)


def natural(name: str) -> list[list[Any]]:
    """A sort key that puts part 2 before part 10."""
    return [
        [*(int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", part))), -1, part]
        for part in name.split("/")
    ]
