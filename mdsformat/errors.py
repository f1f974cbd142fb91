"""The errors that mdsformat raises. Each also inherits the built-in that a caller would catch."""

import importlib
from typing import Any


class MDSError(Exception):
    """The base of every error that mdsformat raises."""


class ConfigError(MDSError, ValueError):
    """An argument, or a combination of them, cannot be honoured."""


class EncodeError(MDSError, ValueError, TypeError):
    """A value was refused because it would not come back equal."""

    column: str | None = None
    sample: int | None = None


class UnknownEncodingError(ConfigError, TypeError):
    """A column names an encoding that is not registered."""


class UnsafeDataError(MDSError, ValueError):
    """Reading would run a pickle, and the caller has not allowed that."""


class CorruptDataError(MDSError, ValueError):
    """An index, shard or input file is not what it should be."""


class SampleIndexError(MDSError, IndexError):
    """A sample number lies outside the dataset."""


class StateError(MDSError, ValueError):
    """A position cannot be saved or resumed exactly."""


class UnknownLengthError(MDSError, TypeError):
    """The number of samples is not known until they have been read."""


class StorageError(MDSError, OSError):
    """A file could not be read or written."""


class NotFoundError(StorageError, FileNotFoundError):
    """A file or bucket does not exist."""


class ForbiddenError(StorageError, PermissionError):
    """The storage refused access."""


class ExistsError(StorageError, FileExistsError):
    """The destination already holds data, or another writer is using it."""


class CacheError(StorageError):
    """The shard cache has no room, or its folder belongs to something else."""


class TaskError(MDSError, RuntimeError):
    """The caller's function, or the process that ran it, failed on one input of a parallel write."""


class MissingExtraError(MDSError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra) from error


def missing_extra(needed: str, extra: str) -> MissingExtraError:
    return MissingExtraError(f'{needed} is needed here; run pip install ".[{extra}]" in your clone of mdsformat')
