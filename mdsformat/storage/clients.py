"""One client for each process and configuration, never inherited through a fork and never pickled."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

_clients: dict[str, Any] = {}
_inherited: list[Any] = []
_lock = threading.Lock()


def client(key: str, make: Callable[[], Any]) -> Any:
    with _lock:
        if key not in _clients:
            _clients[key] = make()
        return _clients[key]


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    # Collecting them would close the parent's connections, or wait for an event loop that did not come along.
    _inherited.extend(_clients.values())
    _clients.clear()
    if asyn := sys.modules.get("fsspec.asyn"):
        asyn.reset_lock()


os.register_at_fork(after_in_child=_after_fork)
