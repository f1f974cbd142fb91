"""Python values as Arrow arrays. A column that no one Arrow type holds exactly becomes JSON text."""

import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from mdsformat.convert.batch import Batch
from mdsformat.convert.kinds import pack_type, unpack_type
from mdsformat.encodings.arrays import is_tensor
from mdsformat.encodings.base import MAX_DEPTH
from mdsformat.encodings.images import is_image
from mdsformat.encodings.json import Json
from mdsformat.encodings.temporal import nanos_since_midnight
from mdsformat.errors import EncodeError, require
from mdsformat.writing import arrow_values as arrow

_ARROW_ERRORS = (ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException)


class _MixedError(Exception):
    pass


def image_file(image: Any) -> bytes:
    """Return the file that an image was stored as, or else a lossless one."""
    if (stored := getattr(image, "mds_source", None)) is None:
        image.save(stored := io.BytesIO(), "PNG" if image.mode in ("1", "L", "LA", "RGB", "RGBA") else "TIFF")
        return stored.getvalue()
    return bytes(stored)


class _TypeFinder:
    """Watches one column, or one place inside its nested values, over any number of batches."""

    def __init__(self, depth: int = 0) -> None:
        self._depth = depth
        self._scalars: set[Any] = set()
        self._has_long_integers = False
        self._items: _TypeFinder | None = None
        self._fields: dict[str, _TypeFinder] | None = None

    def add(self, values: Iterable[Any]) -> None:
        by_type: dict[type, list[Any]] = {}
        for value in values:
            by_type.setdefault(type(value), []).append(value)
        for kind, own in by_type.items():
            if self._depth > MAX_DEPTH // 8:
                raise _MixedError
            if issubclass(kind, list | tuple | np.ndarray) or is_tensor(own[0]):
                self._items = self._items or _TypeFinder(self._depth + 1)
                self._items.add(chain.from_iterable(map(_one_of_each, own)))
            elif issubclass(kind, Mapping):
                self._add_dicts(own)
            elif own[0] is not None:
                self._add_scalars(own)

    def _add_dicts(self, values: list[Any]) -> None:
        if self._fields is None:
            self._fields = {name: _TypeFinder(self._depth + 1) for name in values[0]}
        names = self._fields.keys()
        if not names or set(map(type, names)) != {str} or any(value.keys() != names for value in values):
            raise _MixedError
        for name, finder in self._fields.items():
            finder.add([value[name] for value in values])

    def _add_scalars(self, values: list[Any]) -> None:
        first = values[0]
        if isinstance(first, int | np.integer):
            self._has_long_integers |= max(int(max(values)), -int(min(values))) > 2**53
        if hasattr(first, "tzinfo") and len({value.tzinfo is None for value in values}) > 1:
            raise _MixedError
        if hasattr(first, "nanosecond"):
            self._scalars.add(
                pa.timestamp("ns", pa.array([first]).type.tz) if hasattr(first, "year") else pa.time64("ns")
            )
        elif hasattr(first, "nanoseconds"):
            self._scalars.add(pa.duration("ns"))
        else:
            self._scalars.add(pa.binary() if is_image(first) else pa.array(values).type)

    def result(self) -> Any:
        if bool(self._scalars) + (self._items is not None) + (self._fields is not None) > 1:
            raise _MixedError
        if self._items is not None:
            return pa.list_(self._items.result())
        if self._fields is not None:
            return pa.struct([(name, finder.result()) for name, finder in self._fields.items()])
        if len(self._scalars) < 2:
            return next(iter(self._scalars), pa.null())
        if all(map(arrow.is_number, self._scalars)):
            wider = np.result_type(*(kind.to_pandas_dtype() for kind in self._scalars))
            if wider.kind == "f" and self._has_long_integers:
                raise _MixedError
            return pa.from_numpy_dtype(wider)
        if not all(pa.types.is_temporal(kind) or pa.types.is_decimal(kind) for kind in self._scalars):
            raise _MixedError
        return pa.unify_schemas([pa.schema([("", k)]) for k in self._scalars], promote_options="permissive")[0].type


def _one_of_each(items: Any) -> Any:
    """The extremes of an array of numbers stand for all of it."""
    items = items.numpy() if is_tensor(items) else items
    if isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype.kind in "iuf":
        return [items.min(initial=0), items.max(initial=0)]
    return items


def _is_scalars(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"


def _known_type(batch: Batch, name: str) -> Any:
    values = batch.columns[name]
    if _is_scalars(values):
        return batch.types.get(name, pa.from_numpy_dtype(values.dtype))
    return batch.types.get(name, values.type if isinstance(values, pa.Array) else None)


def find_schema(batches: Any) -> Any:
    """Return a schema that holds every batch. `batches()` is called again if the source's own types disagree."""
    known: dict[str, set[Any]] = {}
    finders: dict[str, _TypeFinder | None] = {}

    def watch(batch: Batch, name: str) -> None:
        try:
            if finder := finders.setdefault(name, _TypeFinder()):
                finder.add(batch.values(name))
        except (_MixedError, *_ARROW_ERRORS):
            finders[name] = None

    for batch in batches():
        for name in batch.columns:
            kind = _known_type(batch, name)
            known.setdefault(name, set()).add(None if kind is None else pack_type(kind))
            if kind is None:
                watch(batch, name)
    if disputed := {name for name, kinds in known.items() if len(kinds) > 1}:
        for batch in batches():
            for name in disputed & batch.columns.keys():
                watch(batch, name)
    return pa.schema(
        [(name, _settle(finders[name]) if name in finders else _unordered(*known[name])) for name in known]
    )


def _settle(finder: _TypeFinder | None) -> Any:
    try:
        return finder.result() if finder else pa.json_()
    except (_MixedError, *_ARROW_ERRORS):
        return pa.json_()


def _unordered(packed: bytes) -> Any:
    """The order of categories is not kept, and those of several sources may outnumber a narrow index."""
    kind = unpack_type(packed)
    return pa.dictionary(pa.int32(), kind.value_type) if pa.types.is_dictionary(kind) else kind


def to_table(batch: Batch, schema: Any) -> Any:
    arrays = []
    for field in schema:
        values = batch.columns.get(field.name)
        try:
            if _is_scalars(values):
                values = pa.array(values)
            is_ready = isinstance(values, pa.Array) and values.type == field.type
            arrays.append(values if is_ready else from_python(batch.values(field.name), field.type))
        except _ARROW_ERRORS as error:
            raise EncodeError(
                f"{batch.where(0)} or later: Arrow cannot hold column {field.name!r} ({error}); "
                "leave it out with columns="
            ) from error
    return pa.Table.from_arrays(arrays, schema=schema)


def from_python(values: Sequence[Any], kind: Any) -> Any:
    """The inverse of `to_python`."""
    if isinstance(kind, pa.BaseExtensionType):
        if isinstance(kind, pa.JsonType):
            values = [None if value is None else Json().encode(value).decode() for value in values]
        return pa.ExtensionArray.from_storage(kind, from_python(values, kind.storage_type))
    if pa.types.is_dictionary(kind):
        return from_python(values, kind.value_type).dictionary_encode().cast(kind)
    if kind == pa.time64("ns"):
        return pa.array([None if value is None else nanos_since_midnight(value) for value in values], kind)
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        return _nested(values, kind)
    if arrow.is_binary(kind):
        values = [image_file(value) if is_image(value) else value for value in values]
    elif arrow.is_number(kind) and not isinstance(values, np.ndarray):
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    return pa.array(values, kind)


def _nested(values: Sequence[Any], kind: Any) -> Any:
    nulls = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_struct(kind):
        if not kind.num_fields:
            return pa.array(values, kind)
        children = [from_python([None if v is None else v[f.name] for v in values], f.type) for f in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=nulls)
    lists: list[Any] = [() if value is None else value.numpy() if is_tensor(value) else value for value in values]
    offsets = pa.array(arrow.offsets_of(list(map(len, lists))), pa.int32())
    if pa.types.is_map(kind):
        pairs = list(chain.from_iterable(value.items() if isinstance(value, Mapping) else value for value in lists))
        keys, items = (from_python([p[n] for p in pairs], t) for n, t in enumerate((kind.key_type, kind.item_type)))
        return pa.MapArray.from_arrays(offsets, keys, items, type=kind, mask=nulls)
    is_flat = lists and all(
        type(v) is np.ndarray and v.ndim == 1 and v.dtype == lists[0].dtype != object for v in lists
    )
    flat: Any = np.concatenate(lists) if is_flat else list(chain.from_iterable(lists))
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return pa.array(values, kind)
    return pa.ListArray.from_arrays(offsets, from_python(flat, kind.value_type), mask=nulls).cast(kind)


def to_frame(table: Any) -> Any:
    """Return a pandas frame. Where pandas would turn integers into floats or None into NaN, it holds objects."""
    pandas, columns = require("pandas", "pandas"), {}
    table = pa.table(table)
    for name, column in zip(table.column_names, table.columns):
        kind = column.type
        keeps_nulls = pa.types.is_floating(kind) or pa.types.is_temporal(kind) or pa.types.is_dictionary(kind)
        is_flat_list = arrow.is_list(kind) and not pa.types.is_nested(kind.value_type)
        if isinstance(kind, pa.JsonType):
            values = Batch.of_table(table.select([name]), str).values(name)
        elif is_flat_list and not any(chunk.flatten().null_count for chunk in column.chunks):
            values = None
        elif pa.types.is_nested(kind) or kind == pa.time64("ns") or (column.null_count and not keeps_nulls):
            values = [value for chunk in column.chunks for value in arrow.to_python(chunk)]
        else:
            values = None
        columns[name] = column.to_pandas() if values is None else pandas.Series(values, dtype=object)
    return pandas.DataFrame(columns, copy=False)
