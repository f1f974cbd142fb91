"""Which columns are read out of a block together. Each group yields the values of its columns in turn."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mdsformat.encodings.base import Encoding, Packed
from mdsformat.encodings.block import Block
from mdsformat.encodings.containers import is_builtin
from mdsformat.encodings.text import Str
from mdsformat.format.unrolled import Column

# Above this size an array is copied straight out of its shard, not through a block shared with its neighbours.
_LARGE_ITEM = 512

Lengths = list[Any]
"""Entry k holds, for each sample, the total length of its first k variable-size fields."""


class Run(NamedTuple):
    """Adjacent small fixed-size columns, which are cut out of each sample together."""

    columns: list[Column]

    def read(self, block: Block, before: Lengths, stack: bool) -> Iterator[Any]:
        first, last = self.columns[0], self.columns[-1]
        width = last.fixed_before + (last.size or 0) - first.fixed_before
        data = block.gather(before[first.varying_before] + first.fixed_before, width)
        for column in self.columns:
            assert isinstance(column.encoding, Packed)
            at = column.fixed_before - first.fixed_before
            items = np.ndarray(len(data), column.encoding.item, data, at, (width,))
            yield items.copy() if stack else column.encoding.unstack(items)


class Fields(NamedTuple):
    """Columns whose strings, or whose bytes, are made in one pass, which reads each sample's memory in order."""

    columns: list[Column]
    are_text: bool

    def read(self, block: Block, before: Lengths, stack: bool) -> Iterator[Any]:
        fields = Block.interleaved([_fields(column, block, before) for column in self.columns])
        made = fields.strings() if self.are_text else fields.cut()
        for at, column in enumerate(self.columns):
            own = made[at :: len(self.columns)] if len(self.columns) > 1 else made
            yield own if self.are_text else column.encoding.decode_many(own)


class Alone(NamedTuple):
    """One column whose encoding reads its values where they lie, or is a user's."""

    columns: list[Column]

    def read(self, block: Block, before: Lengths, stack: bool) -> Iterator[Any]:
        (column,) = self.columns
        kind = type(column.encoding) if is_builtin(column.encoding) else Encoding
        values = kind._decode_block(column.encoding, _fields(column, block, before), stack)
        if len(values) != len(block.starts):
            raise ValueError(f"the encoding of {column.name!r} did not return one value for each sample")
        yield values


Group = Run | Fields | Alone


def _fields(column: Column, block: Block, before: Lengths) -> Block:
    base, at = block.starts + column.fixed_before, column.varying_before
    starts = base + before[at] if at else base
    ends = base + before[at + 1] if column.size is None else starts + column.size
    return Block(block.data, block.view, starts, ends)


def group(columns: list[Column]) -> list[Group]:
    runs, alone, texts, others = list[Run](), list[Alone](), Fields([], True), Fields([], False)
    for column in columns:
        encoding, kind = column.encoding, type(column.encoding)
        if not is_builtin(encoding):
            alone.append(Alone([column]))
        elif isinstance(encoding, Packed) and encoding.item.itemsize <= _LARGE_ITEM:
            if not (runs and _is_near(runs[-1].columns[-1], column)):
                runs.append(Run([]))
            runs[-1].columns.append(column)
        elif encoding.takes_views or kind._decode_block is not Encoding._decode_block:
            alone.append(Alone([column]))
        else:
            (texts if kind is Str else others).columns.append(column)
    groups: list[Group] = [*runs, texts, others, *alone]
    return [own for own in groups if own.columns]


def _is_near(left: Column, right: Column) -> bool:
    return left.varying_before == right.varying_before and right.fixed_before - left.fixed_before <= _LARGE_ITEM
