"""Workers that come from a fork server, which is Python's default on Linux.

Such a worker is the server's child and not the trainer's. It has the server's modules and environment variables, and
torch watches the server for it.
"""

import multiprocessing
import os
import threading
from functools import cache
from multiprocessing import context, forkserver
from typing import Any

from mdsformat.pytorch.transport import Call

# Torch seeds the second in every worker.
_PRELOADED = ("mdsformat.pytorch.loader", "numpy.random")


def preparation() -> Call | None:
    """Return what to pickle along with a dataset, if it is on its way to such a worker."""
    if getattr(context.get_spawning_popen(), "method", None) != "forkserver":
        return None
    # The server imports a script, but not `python -m` or a notebook: each epoch's workers would then import torch.
    server: Any = forkserver._forkserver
    server._preload_modules = list(dict.fromkeys([*server._preload_modules, *_PRELOADED]))
    return Call(_take_environment, (dict(os.environ),))


def _take_environment(variables: dict[str, str]) -> None:
    """The rank or the keys may have been set since the server started."""
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


@cache
def end_with_trainer() -> None:
    """The server lives as long as any worker, so a killed trainer's workers would hold their shards for ever."""
    trainer = multiprocessing.parent_process()
    if trainer is None or trainer.pid == os.getppid():
        return

    def watch() -> None:
        trainer.join()
        os._exit(1)

    threading.Thread(target=watch, name="mdsformat-watch", daemon=True).start()
