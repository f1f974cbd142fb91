"""`mdsformat reindex`."""

from typing import Any

import click

from mdsformat.cli import options
from mdsformat.cli.output import report
from mdsformat.format.quantities import counted
from mdsformat.writing.merge import rebuild_index


@click.command()
@click.argument("path")
@click.option("--overwrite", is_flag=True, help="Replace the index that is there.")
@options.storage
@options.as_json
def reindex(path: str, as_json: bool, **settings: Any) -> None:
    """Rebuild a lost index from the shards."""
    samples = rebuild_index(path, **settings)
    report(as_json, {"samples": samples}, [counted(samples, "sample")])
