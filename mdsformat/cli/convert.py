"""`mdsformat convert`."""

from typing import Any

import click

from mdsformat.cli import options
from mdsformat.cli.output import report
from mdsformat.format.quantities import counted
from mdsformat.storage import urls
from mdsformat.storage.store import redact
from mdsformat.writing.transaction import MODES

_FOR_MDS = ("compression", "size_limit", "hashes", "num_workers", "mode")


def _pairs(context: Any, option: Any, values: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in value for value in values):
        raise click.BadParameter("expected NAME=ENCODING, as in label=int8")
    return dict(value.rsplit("=", 1) for value in values) or None


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("out")
@click.option(
    "--from",
    "source_format",
    type=click.Choice(["json", "csv", "parquet", "pickle", "mds"]),
    help="If the names do not tell.",
)
@click.option(
    "--to", "out_format", type=click.Choice(["mds", "parquet", "json"]), help="If OUT is a folder.  [default: mds]"
)
@options.columns
@click.option(
    "--dtype", multiple=True, callback=_pairs, metavar="NAME=ENCODING", help="A column's encoding. Repeatable."
)
@click.option("--add-filename", is_flag=True, default=None, help="Add a column with each sample's file.")
@click.option("--blocksize", metavar="SIZE", help="Input for each partition.  [default: 64mb]")
@click.option("--encoding", help="Of JSON and CSV text.  [default: utf-8]")
@click.option("--sep", help="The CSV separator.")
@click.option("--skiprows", type=click.IntRange(0), help="Lines above the CSV header.")
@click.option("--names", callback=options.names, metavar="A,B", help="The columns of CSV files that have no header.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The CSV decimal mark.")
@click.option("--compression", metavar="CODEC", help="zstd, zstd:7, gz, bz2, br or snappy.  [default: none]")
@click.option("--size-limit", metavar="SIZE", help="Of a shard.  [default: 64mb]")
@click.option("--hashes", callback=options.names, metavar="A,B", help="To record for each shard.  [default: xxh3_64]")
@click.option("--workers", "num_workers", type=click.IntRange(1), help="Processes.  [default: one for each core]")
@click.option("--mode", type=click.Choice(MODES), help="What to do if OUT holds a dataset.  [default: create]")
@click.option("--overwrite", is_flag=True, help="Replace OUT.")
@options.unsafe
@options.storage
@options.as_json
def convert(
    sources: tuple[str, ...],
    out: str,
    source_format: str | None,
    out_format: str | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Convert files, folders, globs or URLs. OUT is an MDS folder, or a .parquet, .jsonl or .json file.

    MDS to MDS changes the size or compression of shards, and copies samples as they are.
    """
    from mdsformat.convert import readers  # pyarrow is slow to import
    from mdsformat.convert.sources.files import format_of

    given = {name: value for name, value in settings.items() if value is not None and value is not False}
    if given.get("sep") == r"\t":
        given["sep"] = "\t"
    writer = {name: given.pop(name) for name in _FOR_MDS if name in given}
    out_format = out_format or format_of(urls.split(out)[1]) or "mds"
    if out_format not in ("mds", "parquet", "json"):
        raise click.UsageError(f"{out_format} cannot be written; name OUT as a folder, or as a .parquet or .jsonl file")
    if (writer and out_format != "mds") or (overwrite and "mode" in writer):
        raise click.UsageError(
            "--compression, --size-limit, --hashes, --workers and --mode are for MDS output only, "
            "and --mode does not go with --overwrite"
        )
    read = readers.READERS[source_format] if source_format else readers.read
    records = read(list(sources), **given)
    storage = {"storage_options": given.get("storage_options")}
    if out_format == "mds":
        samples = records.to_mds(out, **writer, **storage, exist_ok=overwrite)
    else:
        samples = getattr(records, f"to_{out_format}")(out, overwrite=overwrite, **storage)
    report(as_json, {"out": redact(out), "samples": samples}, [f"{counted(samples, 'sample')} in {redact(out)}"])
