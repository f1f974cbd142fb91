"""The names of the files that writers make."""

import re
from typing import Any

from mdsformat.format.compression import EXTENSIONS

JOURNAL = ".mdsformat-write.json"
LOCK = ".mdsformat-write.lock"

# Shards of a later version replace a dataset without touching the files that its index lists.
SHARD = re.compile(rf"shard\.(?P<number>\d+)(?:\.v(?P<version>\d+))?\.mds(?:\.(?:{'|'.join(EXTENSIONS)}))?")


def shard_name(number: int, version: int = 1) -> str:
    return f"shard.{number:05d}{f'.v{version}' * (version > 1)}.mds"


def parse_shard_name(name: str) -> tuple[int, int] | None:
    """Return the version and number of a file named as a shard is."""
    match = SHARD.fullmatch(name)
    return (int(match["version"] or 1), int(match["number"])) if match else None


def natural(name: str) -> list[list[Any]]:
    """A sort key that puts part 2 before part 10."""
    return [
        [*(int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", part))), -1, part]
        for part in name.split("/")
    ]
