"""The options that several commands share."""

import json
from typing import Any

import click


def names(context: Any, option: Any, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",")]


def _object(context: Any, option: Any, value: str | None) -> Any:
    try:
        if value is None or isinstance(found := json.loads(value), dict):
            return value and found
    except ValueError:
        pass
    raise click.BadParameter('expected a JSON object, such as {"anon": true}')


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
columns = click.option("--columns", callback=names, metavar="A,B", help="Read only these columns.")
unsafe = click.option("--allow-unsafe-types", is_flag=True, help="Read pickles, which can run any code.")
storage = click.option("--storage-options", callback=_object, metavar="JSON", help="Settings for the storage client.")
