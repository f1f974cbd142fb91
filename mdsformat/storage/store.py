"""One contract for every place that holds files, with the retries and errors that all of them share."""

import errno
import io
import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from mdsformat.encodings.base import Buffer
from mdsformat.errors import (
    ConfigError,
    CorruptDataError,
    ExistsError,
    ForbiddenError,
    MDSError,
    NotFoundError,
    StorageError,
)
from mdsformat.format.index import INDEX_NAME, MAX_INDEX_BYTES, Index
from mdsformat.format.quantities import counted

_FINAL: dict[type[Exception], tuple[type[StorageError], str]] = {
    FileNotFoundError: (NotFoundError, "not found"),
    NotADirectoryError: (NotFoundError, "not found"),
    PermissionError: (ForbiddenError, "forbidden"),
    FileExistsError: (ExistsError, "already exists"),
}
_RANGE = 8 << 20
_SECRET_NAME = re.compile("secret|token|key|password|credential|auth|connection_string|cookie", re.IGNORECASE)


class FileStat(NamedTuple):
    size: int | None
    version: str
    """Changes when the content does, as far as the storage tells."""
    modified: float | None


@dataclass(frozen=True)
class Patience:
    retries: int = 2
    timeout: float | None = None
    """Seconds for one attempt."""

    def __post_init__(self) -> None:
        if self.retries < 0 or (self.timeout is not None and self.timeout <= 0):
            raise ConfigError(f"retries ({self.retries}) cannot be negative, and a timeout must be above zero")


def redact(text: str) -> str:
    """Remove passwords and signed queries from the URLs in `text`."""
    # In abfs://container@account the name before the @ is no secret.
    text = re.sub(r"(?<!abfs)(?<!abfss)://[^/\s]*@", "://", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", text)


def _secrets(options: Any, secret: bool = False) -> list[str]:
    if isinstance(options, Mapping):
        return [s for k, v in options.items() for s in _secrets(v, secret or bool(_SECRET_NAME.search(str(k))))]
    return [options] if secret and isinstance(options, str) and len(options) > 3 else []


class Store(ABC):
    """A folder or prefix. It is a picklable description: clients are made in the process that uses them."""

    def __init__(self, url: str, options: Mapping[str, Any], patience: Patience) -> None:
        self.url, self.options, self.patience = url, dict(options), patience

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.where()!r})"

    @abstractmethod
    def _read(self, name: str, span: tuple[int, int] | None) -> Buffer: ...

    @abstractmethod
    def _write(self, name: str, pieces: Sequence[Buffer], exclusive: bool) -> None: ...

    @abstractmethod
    def _stat(self, name: str) -> FileStat: ...

    @abstractmethod
    def _list(self, deep: bool) -> dict[str, FileStat]: ...

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    def where(self, name: str = "") -> str:
        """Return the address of a file, fit to be shown."""
        return redact(self.url).rstrip("/") + (f"/{name}" if name else "")

    def read(self, name: str, span: tuple[int, int] | None = None) -> Buffer:
        return self._retry(name, lambda: self._read(name, span))

    def open(self, name: str, size: int | None) -> BinaryIO:
        """Open a file of a known size, to be read a range at a time."""
        if size is None:
            return io.BytesIO(self.read(name))
        return io.BufferedReader(_Ranges(self, name, size), _RANGE)

    def read_checked[T](self, name: str, accept: Callable[[Buffer], T]) -> T:
        """Read a file, and read it again if `accept` finds it corrupt."""
        return self._retry(name, lambda: accept(self._read(name, None)))

    def read_if_present(self, name: str) -> bytes | None:
        try:
            return bytes(self.read(name))
        except NotFoundError:
            return None

    def read_index(self, folder: str = "") -> tuple[Index, bytes, FileStat]:
        name = f"{folder}/{INDEX_NAME}" if folder else INDEX_NAME
        stat = self.stat(name)
        if (stat.size or 0) > MAX_INDEX_BYTES:
            raise CorruptDataError(f"{self.where(name)}: an index may have {MAX_INDEX_BYTES >> 30} GiB at most")
        return self.read_checked(name, lambda data: (Index.parse(raw := bytes(data), self.where(name)), raw, stat))

    def write(self, name: str, pieces: Sequence[Buffer], exclusive: bool = False) -> None:
        """Store a file whole or not at all. With `exclusive`, fail if some other file has the name."""
        try:
            self._retry(name, lambda: self._write(name, pieces, exclusive))
        except ExistsError:
            # An attempt that seemed to fail may have gone through.
            if not exclusive or self.read_if_present(name) != b"".join(pieces):
                raise

    def stat(self, name: str) -> FileStat:
        return self._retry(name, lambda: self._stat(name))

    def list(self, deep: bool = True) -> dict[str, FileStat]:
        """Return the files at any depth, or only those at the top, by their relative names."""
        try:
            return self._retry("", lambda: self._list(deep))
        except NotFoundError:
            return {}

    def delete(self, name: str) -> None:
        try:
            self._retry(name, lambda: self._delete(name))
        except NotFoundError:
            return

    def _is_final(self, error: Exception) -> bool:
        return isinstance(error, NotImplementedError) or getattr(error, "errno", None) == errno.ENOSPC

    def _retry[T](self, name: str, action: Callable[[], T]) -> T:
        attempt = 0
        while True:
            attempt += 1
            try:
                return action()
            except MDSError as error:
                if not isinstance(error, CorruptDataError) or attempt > self.patience.retries:
                    raise
            except Exception as error:
                final = next((value for kind, value in _FINAL.items() if isinstance(error, kind)), None)
                if final or self._is_final(error) or attempt > self.patience.retries:
                    kind, summary = final or (StorageError, f"failed after {counted(attempt, 'attempt')}")
                    failure = kind(f"{self.where(name)}: {summary} ({self._reason(error)})")
                    failure.errno = getattr(error, "errno", None)
                    break
            time.sleep(min(0.1 * 2**attempt, 10) * random.SystemRandom().uniform(0.5, 1))
        # Raised out here, so that no traceback carries the client's own error, which may quote credentials.
        raise failure

    def _reason(self, error: Exception) -> str:
        text = getattr(error, "strerror", None) or str(error) or type(error).__name__
        for secret in _secrets(self.options):
            text = text.replace(secret, "***")
        return redact(" ".join(text.split()))


class _Ranges(io.RawIOBase):
    def __init__(self, store: Store, name: str, size: int) -> None:
        self._store, self._name, self._size, self._at = store, name, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readall(self) -> bytes:
        return self.read(self._size) or b""

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self._size - self._at), 0)
        if size:
            data = self._store.read(self._name, (self._at, self._at + size))
            if len(data) != size:
                raise StorageError(f"{self._store.where(self._name)}: became shorter while it was being read")
            buffer[:size], self._at = data, self._at + size
        return size
