"""Running a subclass's `expand` and `flush`, with everything that they hold in a form that can be saved."""

import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mdsformat.encodings.base import describe
from mdsformat.encodings.msgpack import Msgpack
from mdsformat.errors import ConfigError, StateError
from mdsformat.reading.sample import Sample

_CODEC = Msgpack()


def _checked(method: Any) -> Any:
    """A sample that is returned, not yielded, would be taken for a list of its column names."""

    def call(*arguments: Any) -> Any:
        outputs = method(*arguments)
        if outputs is None or isinstance(outputs, Mapping | str | bytes):
            raise ConfigError(f"{method.__qualname__} must yield its outputs; it returned {describe(outputs)}")
        return outputs

    return method if inspect.isgeneratorfunction(method) else call


class Expansion:
    def __init__(self, saved: bytes | None) -> None:
        self._carry: dict[str, Any] = {}
        self._pending: deque[Any] = deque()
        self.flushed = False
        if saved:
            try:
                self._carry, pending, samples, self.flushed = _CODEC.decode(saved)
            except (ValueError, TypeError) as error:
                raise StateError(f"the saved carry is damaged: {error}") from error
            self._pending.extend(Sample(output) if is_sample else output for output, is_sample in zip(pending, samples))

    def run(self, dataset: Any, samples: Iterable[Any]) -> Iterator[Any]:
        # All of a sample's outputs are made before the first is handed on, so that the carry is never half updated.
        pending, carry, expand = self._pending, self._carry, _checked(dataset.expand)
        while pending:
            yield pending.popleft()
        for sample in samples:
            pending.extend(expand(sample, carry))
            while pending:
                yield pending.popleft()
        if not self.flushed:
            pending.extend(_checked(dataset.flush)(carry))
            self.flushed = True
            while pending:
                yield pending.popleft()

    def save(self) -> bytes:
        pending = list(self._pending)
        try:
            return _CODEC.encode([self._carry, pending, [type(output) is Sample for output in pending], self.flushed])
        except (TypeError, ValueError) as error:
            raise StateError(f"the carry or an output of expand cannot be saved: {error}") from error
