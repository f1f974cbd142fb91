"""`mdsformat head`."""

import json
import re
import shutil
from itertools import islice
from typing import Any

import click

from mdsformat.cli import options
from mdsformat.reading.summary import printable, shorten


@click.command()
@click.argument("path")
@click.option("-n", "count", type=click.IntRange(0), default=5, show_default=True, help="How many samples.")
@options.columns
@options.unsafe
@options.storage
@options.as_json
def head(path: str, count: int, as_json: bool, **reader_options: Any) -> None:
    """Show the first samples of a dataset or file."""
    from mdsformat.convert.exports import json_line  # pyarrow is slow to import
    from mdsformat.convert.readers import read

    room = shutil.get_terminal_size((120, 24)).columns
    for number, sample in enumerate(islice(read(path, **reader_options), count)):
        if as_json:
            # Escaped, so that no control character reaches a terminal.
            click.echo(re.sub(r"[^ -~]", lambda match: json.dumps(match[0])[1:-1], json_line(sample).decode()))
            continue
        click.echo(f"sample {number}")
        width = max(map(len, sample), default=0)
        for name, value in sample.items():
            click.echo(f"  {printable(name):{width}}  {shorten(value, max(room - width - 4, 20))}")
