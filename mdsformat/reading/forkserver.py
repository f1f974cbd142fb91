"""Workers that come from a fork server, which is Python's default on Linux.

Such a worker is the server's child and not the trainer's. It has the server's modules and environment variables, and
torch watches the server for it.
"""

import multiprocessing
import operator
import os
import sys
import threading
from functools import cache
from multiprocessing import context, forkserver, util
from typing import Any

# Torch seeds the second in every worker.
_PRELOADED = ("mdsformat.pytorch.loader", "numpy.random")


class Preparation:
    """Prepares such a worker when it is pickled for one. Anywhere else it does nothing."""

    def __reduce__(self) -> tuple[Any, ...]:
        if getattr(context.get_spawning_popen(), "method", None) != "forkserver":
            return Preparation, ()
        if "torch.utils.data" in sys.modules:
            # The server imports a script, but not `python -m` or a notebook: each epoch's workers would import torch.
            server: Any = forkserver._forkserver
            server._preload_modules = list(dict.fromkeys([*server._preload_modules, *_PRELOADED]))
        return _prepare, (dict(os.environ),)


def _prepare(variables: dict[str, str]) -> Preparation:
    # The rank or the keys may have been set since the server started.
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())
    # The process learns who started it only after it has been unpickled.
    util.register_after_fork(_watch, operator.call)
    return Preparation()


@cache
def _watch() -> None:
    threading.Thread(target=_end_with_trainer, name="mdsformat-watch", daemon=True).start()


def _end_with_trainer() -> None:
    """The server lives as long as any worker, so a killed trainer's workers would hold their shards for ever."""
    trainer: Any = multiprocessing.parent_process()
    trainer.join()
    # A process that is not a loader's worker may be meant to go on.
    if (data := sys.modules.get("torch.utils.data")) and data.get_worker_info():
        os._exit(1)
