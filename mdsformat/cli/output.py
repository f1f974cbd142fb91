"""What the commands print: lines for people, or one JSON object for scripts."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import click

from mdsformat.reading.summary import printable

_FLAGS = {
    r"allow_unsafe_types=True": "--allow-unsafe-types",
    r"overwrite=True": "--overwrite",
    r"mode='(\w+)'": r"--mode \1",
    r"dtype=\{'(.*?)': (\w+)\}": r"--dtype '\1=\2'",
    r"\b(sep|skiprows|names|decimal|encoding|columns)=(?=['\d])": r"--\1 ",
    r"\b(sep|skiprows|names|columns)=(?!\S*\w)": r"--\1",
    r"\brun rebuild_index\b": "run mdsformat reindex",
    r"\bname the format$": "pass --from",
}


def as_flags(message: str) -> str:
    """Rewrite the library's advice, which names arguments, for the command line."""
    problem, mark, advice = message.partition("; ")
    for pattern, flag in _FLAGS.items():
        advice = re.sub(pattern, flag, advice)
    return problem + mark + advice


def report(as_json: bool, facts: Mapping[str, Any], lines: Iterable[str]) -> None:
    click.echo(json.dumps(facts) if as_json else "\n".join(map(printable, lines)))
