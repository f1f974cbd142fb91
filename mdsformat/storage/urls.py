"""From a path or URL to its store, including the forms that mosaicml-streaming takes."""

import os
import re
from collections.abc import Mapping
from typing import Any

from mdsformat.errors import ConfigError
from mdsformat.storage.folder import FolderStore
from mdsformat.storage.s3 import S3Store
from mdsformat.storage.store import Patience, Store

Location = str | os.PathLike[str]


def join(location: Location, name: str | None) -> str:
    """Append to the path of a folder or URL, ahead of any signed query."""
    base, mark, query = _split_query(os.fspath(location))
    return f"{base.rstrip('/')}/{name}{mark}{query}" if name else os.fspath(location)


def split(location: Location) -> tuple[str, str]:
    """Return the folder of a file, and its name."""
    base, mark, query = _split_query(os.fspath(location))
    folder, slash, name = base.rpartition("/")
    return (folder or slash or ".") + mark + query, name


def _split_query(url: str) -> tuple[str, str, str]:
    return url.partition("?") if url.startswith(("http://", "https://")) else (url, "", "")


def open_store(location: Location, options: Mapping[str, Any] | None = None, patience: Patience | None = None) -> Store:
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise ConfigError(f"expected a folder or a URL, got {type(location).__name__ if location else 'nothing'}")
    url, options = re.sub("^dbfs:/+", "dbfs://", os.fspath(location)), dict(options or {})
    scheme, mark, rest = url.partition("://")
    if not mark or scheme == "file":
        return FolderStore(rest or url, patience)
    patience = patience or Patience()
    if scheme == "gs" and not options and {"GCS_KEY", "GCS_SECRET"} <= os.environ.keys():
        keys = {"key": os.environ["GCS_KEY"], "secret": os.environ["GCS_SECRET"]}
        config = {"config_kwargs": {"region_name": "auto", "request_checksum_calculation": "when_required"}}
        return S3Store(url, keys | config | {"endpoint_url": "https://storage.googleapis.com"}, patience)
    if scheme in ("s3", "s3a"):
        return S3Store(url, options, patience)
    if scheme in ("azure", "azure-dl"):
        url, options = _azure(rest, options)
    from mdsformat.storage.generic import GenericStore  # fsspec is slow to import

    return GenericStore(url, options, patience)


def _azure(rest: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Take `azure://ACCOUNT.blob.core.windows.net/CONTAINER/PATH` and `azure://CONTAINER/PATH`."""
    host, _, path = rest.partition("/")
    account, dot, _ = host.partition(".")
    found = {
        "account_name": account if dot else os.environ.get("AZURE_ACCOUNT_NAME"),
        "account_key": os.environ.get("AZURE_ACCOUNT_ACCESS_KEY"),
    }
    return f"az://{path if dot else rest}", {key: value for key, value in found.items() if value} | options
