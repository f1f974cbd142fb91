"""`mdsformat info`."""

from typing import Any

import click

from mdsformat.cli import options
from mdsformat.cli.output import report
from mdsformat.encodings.registry import is_portable
from mdsformat.format.quantities import counted, format_bytes
from mdsformat.storage.urls import open_store


@click.command()
@click.argument("path")
@options.storage
@options.as_json
def info(path: str, storage_options: Any, as_json: bool) -> None:
    """Show a dataset's columns, counts and sizes."""
    index = open_store(path, storage_options).read_index()[0]
    columns = [
        {"name": name, "encoding": encoding, "portable": is_portable(encoding)}
        for name, encoding in dict.fromkeys(pair for config in index.configs for pair in config.columns.items())
    ]
    samples, raw = int(index.samples.sum()), int(index.raw_bytes.sum())
    stored = int((index.zip_bytes + index.raw_bytes * (index.zip_bytes == 0)).sum())
    codecs = sorted({config.compression for config in index.configs if config.compression})
    hashes = sorted({name for config in index.configs for name in config.hashes})
    width = max((len(str(column["name"])) for column in columns), default=0)
    facts = {"samples": samples, "shards": len(index), "raw_bytes": raw, "stored_bytes": stored}
    report(
        as_json,
        facts | {"compression": codecs, "hashes": hashes, "columns": columns},
        [
            f"{counted(samples, 'sample')} in {counted(len(index), 'shard')}",
            format_bytes(raw) + (f", stored as {format_bytes(stored)} of {', '.join(codecs)}" if codecs else ""),
            f"hashes: {', '.join(hashes) or 'none'}",
            "columns:",
            *(
                f"  {column['name']:{width}}  {column['encoding']}"
                + "  (mosaicml-streaming cannot read it)" * (not column["portable"])
                for column in columns
            ),
        ],
    )
