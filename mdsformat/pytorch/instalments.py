"""Bundles of batches under torch's own loader, which takes exactly one batch from each message.

A bundle travels whole in one message and waits in the training process, where every message takes out the next batch.
"""

import os
import secrets
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any

from torch._utils import ExceptionWrapper

from mdsformat.errors import StateError
from mdsformat.pytorch import bundles
from mdsformat.pytorch.mailbox import when_forgotten
from mdsformat.pytorch.pinning import for_loader
from mdsformat.pytorch.transport import Call
from mdsformat.reading.reader import Located, Reader


@dataclass
class _Waiting:
    bundles: deque[Iterator[dict[str, Any]]] = field(default_factory=deque)
    taken: int = 0


_waiting: dict[tuple[int, bytes], _Waiting] = {}


@cache
def _worker(pid: int) -> tuple[int, bytes]:
    """The system uses a pid again."""
    return pid, secrets.token_bytes(8)


def send(reader: Reader, size: int, blocks: Iterator[Located]) -> Iterator[tuple[Call, int]]:
    """Yield a stand-in for each batch of a pass, and how many samples that has."""
    # For each batch that has been sent and not yet asked for: the samples from its start to its bundle's end.
    owed, due, failure = deque[int](), 0, None
    for number in count():
        bundle = located = None
        if failure is None and (not owed or number == due):
            try:
                located = next(blocks, None)
            except Exception as error:
                # The batches that have been sent are sound, and come first.
                failure = error
        if located is not None:
            # The next bundle goes with this one's second batch, so it is gathered while this one is being decoded.
            bundle, due = bundles.send(reader, size, located), number + len(owed) + 1
            owed.extend(range(len(located.ids), 0, -size))
        if not owed:
            if failure is not None:
                raise failure
            return
        left = owed.popleft()
        yield Call(_receive, (_worker(os.getpid()), number, bundle, left <= size)), min(left, size)


def _receive(worker: tuple[int, bytes], number: int, bundle: Iterable[dict[str, Any]] | None, is_last: bool) -> Any:
    if worker not in _waiting:
        when_forgotten(worker[0], _waiting.pop, worker, None)
    if not number:
        _waiting[worker] = _Waiting()
    try:
        if (waiting := _waiting[worker]).taken != number:
            raise StateError("this pass stopped at an error and cannot go on; load a saved state to resume it")
        if bundle is not None:
            waiting.bundles.append(iter(bundle))
        batch = next(waiting.bundles.popleft() if is_last else waiting.bundles[0])
        waiting.taken += 1
        return for_loader(batch.items())
    except Exception:
        # Torch's loader raises this in its turn. An error while unpickling would leave it waiting for the batch.
        return ExceptionWrapper(where="while decoding a batch from a worker")  # type: ignore[no-untyped-call]
