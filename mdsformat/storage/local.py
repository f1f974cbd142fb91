"""Opening an uncompressed shard where it lies, having checked its hash once."""

import os
from contextlib import suppress
from typing import Any

from mdsformat.errors import ConfigError
from mdsformat.format import hashes
from mdsformat.format.index import FileInfo
from mdsformat.storage import receipts
from mdsformat.storage.files import map_file, read_pieces

# Hashing a smaller file costs less than keeping a mark for it.
_WORTH_A_MARK = 1 << 20

_verified: set[str] = set()


def pick_hash(file: FileInfo, required: str | None, where: str) -> str | None:
    """Return the hash that the user asked for, or else the fastest that the index has."""
    if required and required not in file.hashes:
        raise ConfigError(f"{where}: validate_hash={required!r}, and the index has {sorted(file.hashes) or 'no hash'}")
    return required or next(iter(hashes.known(file.hashes)), None)


def map_checked(descriptor: int, file: FileInfo, required_hash: str | None, where: str) -> Any:
    """Map a shard. Its hash is checked once for each machine and version of the file, or each process if required."""
    stat = os.fstat(descriptor)
    file.check_size(stat.st_size, where)
    if algorithm := pick_hash(file, required_hash, where):
        key = hashes.short_key(stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, file.hashes[algorithm])
        shared = stat.st_size >= _WORTH_A_MARK and not required_hash
        if key not in _verified and not (shared and os.path.exists(receipts.user_cache() / "verified" / key)):
            file.check(read_pieces(descriptor), algorithm, where)
            if shared:
                # Without the mark the next process only checks again.
                with suppress(OSError):
                    (receipts.make_private("verified") / key).touch()
        _verified.add(key)
    return map_file(descriptor, stat.st_size)
