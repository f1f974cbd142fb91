"""`mdsformat merge`."""

from typing import Any

import click

from mdsformat.cli import options
from mdsformat.cli.output import report
from mdsformat.format.quantities import counted
from mdsformat.storage.urls import open_store
from mdsformat.writing.merge import merge_index


@click.command()
@click.argument("root")
@click.argument("parts", nargs=-1)
@options.storage
@options.as_json
def merge(root: str, parts: tuple[str, ...], storage_options: Any, as_json: bool) -> None:
    """Write one index for the datasets under ROOT.

    With PARTS, it lists only those, in that order.
    """
    merge_index(list(parts) or root, root if parts else None, storage_options=storage_options)
    index = open_store(root, storage_options).read_index()[0]
    samples = int(index.samples.sum())
    summary = f"{counted(samples, 'sample')} in {counted(len(index), 'shard')}"
    report(as_json, {"samples": samples, "shards": len(index)}, [summary])
