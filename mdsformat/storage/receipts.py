"""The record of what was downloaded into a folder. A file with no receipt is never deleted or replaced.

A receipt is also its shard's lock. It is written before the download starts and deleted after the files are, so a
process killed at any point leaves at worst a receipt that claims too much, which the next eviction clears.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs

from mdsformat.format.hashes import short_key
from mdsformat.storage.files import locked

PRIVATE = ".mdsformat"
SUFFIX = ".receipt"


def user_cache() -> Path:
    """Return the folder that holds downloads with no `local`, and decompressed copies."""
    return Path(os.environ.get("MDSFORMAT_CACHE") or platformdirs.user_cache_dir("mdsformat"))


def make_private(section: str) -> Path:
    """Return a part of the user's cache, which only that user can enter."""
    folder = user_cache() / section
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def cached_folders() -> list[Path]:
    return sorted(folder.parent for folder in user_cache().glob(f"shards/*/{PRIVATE}"))


class Receipt(msgspec.Struct):
    reserved: int
    """The bytes that the shard's files take, or will when they are complete."""
    files: dict[str, int] = {}
    """Our files and their inodes, the uncompressed one first. Empty during the download."""
    identity: str = ""
    digest: str = ""
    modified: int = 0
    checked: int = 0
    """When the digest last matched, in nanoseconds."""


def receipt_path(folder: Path, basename: str) -> Path:
    return folder / PRIVATE / (short_key(basename) + SUFFIX)


def read_receipt(path: Path) -> Receipt | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Receipt)
    except FileNotFoundError, msgspec.MsgspecError:
        return None


def write_receipt(path: Path, receipt: Receipt) -> None:
    """Write in place, because the file is locked, and in one call, so that nobody sees it empty."""
    with open(path, "r+b", buffering=0) as file:
        file.write(msgspec.json.encode(receipt).ljust(os.fstat(file.fileno()).st_size))


def receipts_in(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return [entry for entry in os.scandir(folder / PRIVATE) if entry.name.endswith(SUFFIX)]
    except FileNotFoundError:
        return []


def partial_paths(receipt: Path) -> tuple[Path, Path]:
    return receipt.with_suffix(".raw-part"), receipt.with_suffix(".zip-part")


def remove_files(path: Path, even_if_mapped: bool = False) -> bool:
    """Delete what the receipt at `path`, whose lock is held, accounts for. Return False if a reader has it mapped."""
    folder, receipt = path.parent.parent, read_receipt(path)
    for name, inode in (receipt.files if receipt else {}).items():
        with suppress(FileNotFoundError), open(folder / name, "r+b") as file:
            if os.fstat(file.fileno()).st_ino != inode or name.startswith("/") or ".." in name.split("/"):
                continue
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not even_if_mapped:
                    return False
            (folder / name).unlink()
    for partial in partial_paths(path):
        partial.unlink(missing_ok=True)
    return True


def evict(path: Path) -> bool:
    """Delete a cached shard and its receipt, unless it is being downloaded or read."""
    with locked(path, wait=False) as held:
        if held and remove_files(path):
            path.unlink()
            return True
    return False
