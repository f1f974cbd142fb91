"""Running tasks here, on a pool of processes, or on the caller's executor."""

import gc
import importlib
import os
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed, wait
from functools import cached_property, lru_cache
from types import TracebackType
from typing import Any, Self

import cloudpickle

from mdsformat.encodings.base import describe
from mdsformat.errors import ConfigError, MDSError, TaskError


class Shipped:
    """The caller's function. It reaches other processes even as a lambda, and is unpickled once in each."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise ConfigError(f"expected a function, got {describe(function)}")
        self.call = function

    @cached_property
    def _pickled(self) -> bytes:
        return bytes(cloudpickle.dumps(self.call))

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self._pickled,)


@lru_cache(maxsize=1)
def _receive(data: bytes) -> Shipped:
    return Shipped(pickle.loads(data))


def blamed(place: str, error: Exception) -> MDSError:
    """Say on which input an error arose."""
    if isinstance(error, MDSError):
        return type(error)(f"{place}: {error}")
    return TaskError(f"{place}: {type(error).__name__}: {error}")


def _start_worker(parent: int) -> None:
    def follow_parent() -> None:
        """A worker would otherwise outlive a parent that was killed."""
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    # The collector need not walk the libraries: as they load, after the first task and at exit.
    gc.disable()
    importlib.import_module("mdsformat.convert.partitions")
    gc.freeze()
    gc.enable()


def _new_pool(count: int) -> Any:
    import loky

    # In each worker, NumPy would otherwise keep a thread spinning on every other core for its first 0.1 s.
    env = {"OPENBLAS_THREAD_TIMEOUT": os.environ.get("OPENBLAS_THREAD_TIMEOUT", "20")}
    return loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),), env=env)


class Workers:
    """Starts processes only once there are tasks for more than one. They are new interpreters, never forks, since
    tokenizers, polars and OpenMP can hang in a fork; they do not run the main module again."""

    def __init__(self, num_workers: int | None = None, executor: Executor | None = None) -> None:
        if num_workers is not None and (executor is not None or num_workers < 0):
            raise ConfigError("give either an executor, or a num_workers that is not negative")
        self._count, self._executor = num_workers, executor
        self._pool: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._pool is not None:
            # Without the wait, a caller that is itself a multiprocessing child hangs when it exits.
            self._pool.shutdown(wait=True, kill_workers=error is not None)

    def _executor_for(self, tasks: int) -> Executor | None:
        if self._executor is None and tasks > 1 and self._count not in (0, 1):
            import loky  # 50 ms that a small job need not pay

            if (count := min(self._count or loky.cpu_count(), tasks)) > 1:
                self._executor = self._pool = _new_pool(count)
        return self._executor

    def run[T](self, tasks: Sequence[Callable[[], T]], tick: Callable[[], object] = lambda: None) -> list[T]:
        """Return the results in order. The first failure stops the rest. A task's `str` names it."""
        if (executor := self._executor_for(len(tasks))) is None:
            return [(task(), tick())[0] for task in tasks]
        futures = []
        try:
            futures += [executor.submit(task) for task in tasks]
            for future in as_completed(futures):
                future.result()
                tick()
        except BrokenExecutor as error:
            lost = next((task for task, future in zip(tasks, futures) if future.exception()), tasks[0])
            raise TaskError(f"a worker died, perhaps for lack of memory, on {lost} or one just after it") from error
        except BaseException as error:
            if self._pool is not None:
                self._pool.shutdown(kill_workers=True)
            else:
                wait([future for future in futures if not future.cancel()])
            if isinstance(error, pickle.PicklingError):
                raise TaskError(
                    "the function or an input cannot be pickled; open files and clients inside the function, or "
                    "pass num_workers=1"
                ) from error
            raise
        return [future.result() for future in futures]
