"""Text files: decoding them, and naming the line on which that fails."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from mdsformat.convert.sources.files import File
from mdsformat.errors import ConfigError, CorruptDataError


def codec_name(encoding: str) -> str:
    try:
        "a".encode(encoding)
        name = codecs.lookup(encoding).name
    except LookupError:
        raise ConfigError(f"unknown text encoding {encoding!r}") from None
    return "utf-8-sig" if name == "utf-8" else name


def undecodable(file: File, line: int, encoding: str) -> CorruptDataError:
    return CorruptDataError(
        f"{file}, line {line}: is not {encoding.removesuffix('-sig')} text; pass the file's encoding, such as "
        "encoding='cp1252' or 'utf-16'"
    )


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[TextIO]:
    try:
        with file.open() as data:
            yield io.TextIOWrapper(data, encoding, newline="")
    except UnicodeError:
        # Text is decoded a block ahead of its reader, so the line has to be looked for.
        with file.open() as data:
            lines = enumerate(io.TextIOWrapper(data, encoding, "replace"), 1)
            try:
                line = next((number for number, text in lines if "\ufffd" in text), 1)
            except UnicodeError:
                line = 1
        raise undecodable(file, line, encoding) from None
