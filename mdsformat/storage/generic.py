"""HTTP, GCS, Azure, Hugging Face and every other scheme that fsspec knows."""

import datetime as dt
import email.utils
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any
from urllib.parse import quote

import fsspec

from mdsformat.encodings.base import Buffer
from mdsformat.errors import ConfigError, missing_extra, require
from mdsformat.format.hashes import short_key
from mdsformat.storage import clients
from mdsformat.storage.store import FileStat, Store

_EXTRAS = {"http": "http", "https": "http", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "hf": "hf"}
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "Content-MD5")
_TIME_KEYS = ("Last-Modified", "last_modified", "mtime", "updated", "created")


def _seconds(value: Any) -> float | None:
    if isinstance(value, str):
        value = dt.datetime.fromisoformat(value) if value[0].isdigit() else email.utils.parsedate_to_datetime(value)
    return value.timestamp() if isinstance(value, dt.datetime) else value


def _file_stat(info: dict[str, Any]) -> FileStat:
    modified = _seconds(next((info[key] for key in _TIME_KEYS if info.get(key)), None))
    version = next((str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key)), f"{info['size']}-{modified}")
    return FileStat(info["size"], version, modified)


def _within(seconds: float, action: Callable[[], Any]) -> Any:
    """Stop waiting for a call that has no time limit of its own."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result(seconds)


def _true_error(error: BaseException) -> BaseException:
    """fsspec reports many failures as "not found"; the HTTP status of the first cause says what happened."""
    cause = error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    for source in (cause, getattr(cause, "response", None)):
        for attribute in ("status", "status_code", "code"):
            if isinstance(status := getattr(source, attribute, None), int):
                kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 412: FileExistsError}
                return kinds.get(status, OSError)(f"HTTP {status}: {getattr(cause, 'message', None) or cause}")
    if isinstance(error, FileNotFoundError) and not isinstance(cause, FileNotFoundError | LookupError):
        return OSError(str(cause) or type(cause).__name__)
    return error


class GenericStore(Store):
    @property
    def _scheme(self) -> str:
        return self.url.partition("://")[0]

    @property
    def _is_web(self) -> bool:
        return self._scheme in ("http", "https")

    def _connect(self) -> tuple[Any, str]:
        scheme, options = self._scheme, self.options | {"skip_instance_cache": True, "use_listings_cache": False}
        try:
            if scheme in ("gs", "gcs"):
                # The class that fsspec would pick opens gRPC, which does not survive a fork.
                system = require("gcsfs.core", "gcs").GCSFileSystem(**options)
                return system, system._strip_protocol(self.url)
            found: tuple[Any, str] = fsspec.url_to_fs(self.url, **options)
        except ImportError as error:
            if scheme in _EXTRAS:
                raise missing_extra(f"the back end for {scheme}://", _EXTRAS[scheme]) from error
            raise ConfigError(f"{self.where()}: {error}") from None
        except ValueError as error:
            raise ConfigError(f"{self.where()}: {self._reason(error)}") from None
        if self._is_web and "retries" not in self.options:
            # fsspec's own would multiply ours, and log the URL with its credentials.
            found[0].retries = 0
        return found

    def _system(self) -> tuple[Any, str]:
        found: tuple[Any, str] = clients.client(short_key(self.url, self.options), self._connect)
        return found

    def _call(self, method: str, name: str, *arguments: Any, **options: Any) -> Any:
        system, root = self._system()
        if self._is_web:
            base, mark, query = root.partition("?")
            path = f"{base.rstrip('/')}/{quote(name)}{mark}{query}"
        else:
            path = f"{root.rstrip('/')}/{name}" if name else root
        timeout = None if method == "find" else self.patience.timeout
        try:
            if timeout is None:
                return getattr(system, method)(path, *arguments, **options)
            if system.async_impl:
                call = getattr(system, f"_{method}")
                return fsspec.asyn.sync(system.loop, call, path, *arguments, timeout=timeout, **options)
            return _within(timeout, lambda: getattr(system, method)(path, *arguments, **options))
        except TimeoutError:
            raise TimeoutError(f"timed out after {timeout} s") from None
        except Exception as error:
            raise _true_error(error) from None

    def _read(self, name: str, span: tuple[int, int] | None) -> Buffer:
        options: dict[str, Any] = {"start": span[0], "end": span[1]} if span else {}
        if span and self._is_web:
            # A plain web server answers a range with the whole file, which fsspec refuses if it did the asking.
            options = {"headers": {**self.options.get("headers", {}), "Range": f"bytes={span[0]}-{span[1] - 1}"}}
        data: bytes = self._call("cat_file", name, **options)
        return data[span[0] : span[1]] if span and len(data) > span[1] - span[0] else data

    def _write(self, name: str, pieces: Sequence[Buffer], exclusive: bool) -> None:
        if not self._system()[0].async_impl:
            self._call("makedirs", os.path.dirname(name), exist_ok=True)
        self._call("pipe_file", name, b"".join(pieces), mode="create" if exclusive else "overwrite")

    def _stat(self, name: str) -> FileStat:
        return _file_stat(self._call("info", name))

    def _list(self, deep: bool) -> dict[str, FileStat]:
        if self._is_web:
            raise NotImplementedError("HTTP cannot list a folder; name the files")
        prefix = self._system()[1].strip("/") + "/"
        found = self._call("find", "", detail=True, maxdepth=None if deep else 1)
        return {p.lstrip("/").removeprefix(prefix): _file_stat(i) for p, i in found.items() if i["type"] == "file"}

    def _delete(self, name: str) -> None:
        self._call("rm_file", name)
