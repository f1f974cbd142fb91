"""The `mdsformat` command."""

import logging
import os
import sys
from typing import Any

import click

from mdsformat.cli import cache, convert, head, info, merge, preview, reindex, verify
from mdsformat.cli.output import as_flags
from mdsformat.errors import MDSError
from mdsformat.reading.summary import printable


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(as_flags(record.getMessage()))


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        handler = logging.StreamHandler()
        handler.setFormatter(_OneLine())
        logging.getLogger("mdsformat").addHandler(handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader has had enough, as `head` does. Python would complain when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except (MDSError, OSError) as error:
            raise click.ClickException(printable(as_flags(str(error)))) from error
        finally:
            logging.getLogger("mdsformat").removeHandler(handler)


@click.group(
    cls=_Commands,
    commands=[
        cache.cache,
        convert.convert,
        head.head,
        info.info,
        merge.merge,
        preview.preview,
        reindex.reindex,
        verify.verify,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="mdsformat")
def main() -> None:
    """Convert, inspect and repair MDS datasets. A PATH is a folder or a URL."""
