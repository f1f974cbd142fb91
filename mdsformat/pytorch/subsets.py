"""The class of a subset: the user's own class, with numbering of its own on top."""

from functools import cache
from typing import Any

import numpy as np

from mdsformat.order.arithmetic import Ints
from mdsformat.reading.access import check_id


class Subset:
    """`subset[i]` is `dataset[ids[i]]`, so a subclass's methods get the same ids as in the whole dataset."""

    source_ids: Ints
    _whole_class: Any

    def _unnumbered(self) -> Any:
        """Return an object of the user's class that shares this one's attributes."""
        twin = object.__new__(self._whole_class)
        twin.__dict__ = self.__dict__
        return twin

    def _source(self, at: Any) -> Any:
        if isinstance(at, slice):
            return self.source_ids[at].tolist()
        if np.ndim(at):
            return [self._source(item) for item in at]
        return int(self.source_ids[check_id(at, len(self.source_ids))])

    def __getitem__(self, at: Any) -> Any:
        return self._unnumbered()[self._source(at)]

    def get_item(self, sample_id: int) -> Any:
        return self._unnumbered().get_item(self._source(sample_id))

    def locate(self, sample_id: int) -> Any:
        return self._unnumbered().locate(self._source(sample_id))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return empty_subset, (self._whole_class,), self.__getstate__()


@cache
def _subset_class(kind: type) -> type:
    return type(kind.__name__, (Subset, kind), {"_whole_class": kind, "__module__": kind.__module__})


def empty_subset(kind: type) -> Any:
    return object.__new__(_subset_class(getattr(kind, "_whole_class", kind)))
