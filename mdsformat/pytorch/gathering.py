"""Bringing every rank's state to rank 0, for a trainer that stores only that rank's."""

import logging
from datetime import timedelta
from itertools import count
from typing import Any

import msgspec

from mdsformat.pytorch.ranks import process_group_place, process_group_store

logger = logging.getLogger("mdsformat")

_PATIENCE = timedelta(seconds=30)
# Torch's store drops a client that sends more than 8 MiB at once.
_PIECE = 1 << 22
_saves = count()


def gathered(state: dict[str, Any], steps_done: int) -> Any:
    """Return the list of all states on rank 0, if they differ by rank. Otherwise return `state`.

    They go through the process group's store. A collective call would hang a rank that saves alone, as after an error.
    """
    prefix, place = f"mdsformat/state/{next(_saves)}/{steps_done}", process_group_place()
    if place is None or "workers" not in state or state["workers"]["world_size"] == 1:
        return state
    (rank, size), store = place, process_group_store()
    try:
        if rank:
            _leave(store, f"{prefix}/{rank}", msgspec.json.encode(state))
            return state
        return [state, *map(msgspec.json.decode, _take(store, [f"{prefix}/{other}" for other in range(1, size)]))]
    except RuntimeError:
        logger.warning("not every rank saved at this step, so this checkpoint cannot resume the data exactly")
        return state


def _leave(store: Any, key: str, data: bytes) -> None:
    for at in range(0, len(data), _PIECE):
        store.append(key, data[at : at + _PIECE])
    store.set(f"{key}/whole", "")


def _take(store: Any, keys: list[str]) -> list[bytes]:
    store.wait(marks := [f"{key}/whole" for key in keys], _PATIENCE)
    found: list[bytes] = store.multi_get(keys)
    for key in keys + marks:
        store.delete_key(key)
    return found
