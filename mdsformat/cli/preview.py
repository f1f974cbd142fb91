"""`mdsformat preview`."""

from pathlib import Path
from typing import Any

import click

from mdsformat.cli import options
from mdsformat.cli.output import report
from mdsformat.errors import ExistsError
from mdsformat.reading.page import PAGE_START, render_page
from mdsformat.reading.random_access import RandomAccessDataset
from mdsformat.storage.files import replacing
from mdsformat.storage.store import redact


@click.command()
@click.argument("path")
@click.option("-o", "--out", type=click.Path(dir_okay=False, path_type=Path), default="preview.html", show_default=True)
@click.option("-n", "count", type=click.IntRange(0), default=20, show_default=True, help="How many samples.")
@options.columns
@options.unsafe
@options.storage
@options.as_json
def preview(path: str, out: Path, count: int, as_json: bool, **dataset_options: Any) -> None:
    """Write one HTML page of samples and their sizes."""
    if out.exists():
        with out.open("rb") as file:
            if file.read(len(PAGE_START)) != PAGE_START.encode():
                raise ExistsError(f"{out} exists and is not a preview; choose another name with --out")
    page = render_page(RandomAccessDataset(path, **dataset_options)._reader, redact(path), range(count))
    with replacing(out) as file:
        file.write(page.encode())
    report(as_json, {"out": str(out)}, [f"wrote {out}"])
