"""`mdsformat verify`."""

from dataclasses import asdict
from typing import Any

import click

from mdsformat.cli import options
from mdsformat.cli.output import as_flags, report
from mdsformat.format.quantities import counted
from mdsformat.writing.verify import verify as verify_dataset


@click.command()
@click.argument("path")
@options.unsafe
@options.storage
@options.as_json
def verify(path: str, as_json: bool, **settings: Any) -> None:
    """Check every shard and decode every sample."""
    found = verify_dataset(path, raise_on_problems=False, progress_bar=None, **settings)
    lines = [*found.problems, *(f"not decoded: {as_flags(reason)}" for reason in found.skipped_columns.values())]
    if found.unhashed_shards:
        lines.append(f"{counted(found.unhashed_shards, 'shard')} with no hash, in which damage may pass for data")
    if found.problems:
        lines.append(f"{len(found.problems):,} of {counted(found.shards, 'shard')} bad")
    else:
        lines.append(f"ok: {counted(found.samples, 'sample')} in {counted(found.shards, 'shard')}")
    report(as_json, asdict(found), lines)
    if found.problems:
        raise SystemExit(1)
