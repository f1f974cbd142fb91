"""`mdsformat cache`."""

from pathlib import Path
from typing import Any

import click

from mdsformat.cli import options
from mdsformat.cli.output import report
from mdsformat.format.quantities import counted, format_bytes
from mdsformat.storage import receipts
from mdsformat.storage.cache import CacheFolder

_folders = click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))


def _held(folder: Path) -> dict[Path, int]:
    paths = [Path(entry.path) for entry in receipts.receipts_in(folder)]
    return {path: receipt.reserved for path in paths if (receipt := receipts.read_receipt(path))}


@click.group()
def cache() -> None:
    """Show or clear cached shards.

    They are those in your own cache, or in FOLDERS that were given as local=.
    """


@cache.command()
@_folders
@options.as_json
def show(folders: tuple[Path, ...], as_json: bool) -> None:
    """List what is cached, and where from."""
    held = {folder: _held(folder) for folder in folders or receipts.cached_folders()}
    found: list[dict[str, Any]] = [
        {"folder": str(folder), "source": CacheFolder(folder).source, "shards": len(own), "bytes": sum(own.values())}
        for folder, own in held.items()
        if own
    ]
    total = sum(own["bytes"] for own in found)
    lines = [
        f"{format_bytes(own['bytes']):>10}  {counted(own['shards'], 'shard'):>13}  {own['source']}" for own in found
    ]
    where = ", ".join(map(str, folders)) or receipts.user_cache()
    report(as_json, {"bytes": total, "datasets": found}, [*lines, f"{format_bytes(total)} in {where}"])


@cache.command()
@_folders
@options.as_json
def clear(folders: tuple[Path, ...], as_json: bool) -> None:
    """Delete the shards that were downloaded or decompressed here, but for those that are being read."""
    held = {path: size for folder in folders or receipts.cached_folders() for path, size in _held(folder).items()}
    freed = [size for path, size in held.items() if receipts.evict(path)]
    for mark in () if folders else receipts.user_cache().glob("verified/*"):
        mark.unlink(missing_ok=True)
    in_use = len(held) - len(freed)
    report(
        as_json,
        {"freed_bytes": sum(freed), "deleted_shards": len(freed), "shards_in_use": in_use},
        [f"freed {format_bytes(sum(freed))}" + f"; {counted(in_use, 'shard')} in use" * bool(in_use)],
    )
