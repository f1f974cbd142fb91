"""The one registry: from an encoding's name to the object that does the work."""

import pickle
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

from mdsformat.encodings import arrays, containers, images, numbers, temporal, text
from mdsformat.encodings.base import MAX_DEPTH, Encoding
from mdsformat.encodings.json import Json
from mdsformat.encodings.msgpack import Msgpack
from mdsformat.errors import ConfigError, UnknownEncodingError

ENTRY_POINT_GROUP = "mdsformat.encodings"

_PORTABLE: dict[str, Callable[[], Encoding]] = {
    "bytes": text.Bytes,
    "str": text.Str,
    "pkl": text.Pickle,
    "json": Json,
    "int": numbers.PythonInt,
    "str_int": numbers.StrInt,
    "str_float": numbers.StrFloat,
    "str_decimal": numbers.StrDecimal,
    "ndarray": arrays.Array,
    "pil": images.RawImage,
    "jpeg": images.Jpeg,
    "png": images.Png,
    "jpeg_array": images.JpegArray,
    "jpegarray": images.JpegArray,
    **{name: partial(numbers.Float if name[0] == "f" else numbers.Integer, name) for name in arrays.NUMBER_TYPES},
}
_BUILTIN: dict[str, Callable[[], Encoding]] = {
    **_PORTABLE,
    "bool": numbers.Bool,
    "msgpack": Msgpack,
    "tensor": arrays.Tensor,
    "file": text.File,
    "date": temporal.Date,
    "time": temporal.Time,
    "timestamp": temporal.Timestamp,
    "duration": temporal.Duration,
    "str-list": containers.StrList,
}
_STORED_AS = {"file": "bytes", "str-list": "list[str]"}
_WRAPPED = re.compile(r"(list|optional)\[(.*)\]", re.DOTALL)

_custom: dict[str, Any] = {}


@dataclass(frozen=True)
class _Functions:
    """A pair of functions, in the shape of an encoding class."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]
    size: int | None

    def __call__(self) -> _Functions:
        return self


class _Adapted(Encoding):
    """Gives the bulk forms to anything with `encode` and `decode`, such as a class written for another library."""

    user_defined = True

    def __init__(self, inner: Any) -> None:
        self._inner, self.size = inner, getattr(inner, "size", None)
        self.unsafe = getattr(inner, "unsafe", False)

    def encode(self, value: Any) -> Any:
        return self._inner.encode(value)

    def decode(self, data: bytes) -> Any:
        return self._inner.decode(data)


@overload
def register_encoding[Class: type](name: str, encoding: Class, *, replace: bool = False) -> Class: ...
@overload
def register_encoding[Class: type](name: str, *, replace: bool = False) -> Callable[[Class], Class]: ...
@overload
def register_encoding(
    name: str,
    *,
    encode: Callable[[Any], bytes],
    decode: Callable[[bytes], Any],
    size: int | None = None,
    replace: bool = False,
) -> None: ...
def register_encoding(
    name: str,
    encoding: type | None = None,
    *,
    encode: Callable[[Any], bytes] | None = None,
    decode: Callable[[bytes], Any] | None = None,
    size: int | None = None,
    replace: bool = False,
) -> Any:
    """Make `name` usable in `columns`, from an `Encoding` subclass or from a pair of functions.

    With only a name, return a class decorator. A class with a `from_str(text)` class method also serves
    `name:text`. Redefining a name, built in or not, needs `replace=True`.
    """
    if not re.fullmatch(r"[^\s:\[\]]+", name):
        raise ConfigError(f"{name!r} cannot name an encoding: it must have no spaces, colons or brackets")
    if encoding is None and encode is None and decode is None:
        return lambda cls: register_encoding(name, cls, replace=replace)
    if encoding is None and encode is not None and decode is not None:
        factory: Any = _Functions(encode, decode, size)
    elif isinstance(encoding, type) and encode is None and decode is None and size is None:
        factory = encoding
    else:
        raise ConfigError(f"encoding {name!r}: give either a class, or both encode= and decode=")
    if not replace and (name in _BUILTIN or _custom.get(name, factory) != factory):
        raise ConfigError(f"the encoding {name!r} already exists; pass replace=True to redefine it")
    _custom[name] = factory
    return encoding


def _unwrap(name: str) -> tuple[list[str], str]:
    """Split `list[optional[T]]` into its wrappers, outermost first, and `T`."""
    wrappers: list[str] = []
    while match := _WRAPPED.fullmatch(name):
        wrappers.append(match[1])
        name = match[2]
        if len(wrappers) > MAX_DEPTH:
            raise ConfigError(f"an encoding may nest {MAX_DEPTH} deep")
    return wrappers, name


def _family(name: str) -> str:
    return _unwrap(name)[1].partition(":")[0]


def _load_entry_point(family: str) -> None:
    from importlib.metadata import entry_points  # 30 ms that only an unknown name should cost

    for point in entry_points(group=ENTRY_POINT_GROUP, name=family):
        _custom.setdefault(family, point.load())


def _build(name: str, nested: bool) -> Encoding:
    family, _, arguments = name.partition(":")
    if family not in _custom and family not in _BUILTIN:
        _load_entry_point(family)
    if family in _custom and (not arguments or hasattr(_custom[family], "from_str")):
        made = _custom[family].from_str(arguments) if arguments else _custom[family]()
        if getattr(made, "size", None) is not None and made.size < 1:
            raise ValueError("a fixed size must be at least 1")
        return made if isinstance(made, Encoding) else _Adapted(made)
    if family == "ndarray":
        return arrays.parse_ndarray(arguments)
    if name in _BUILTIN:
        return text.NestedStr() if nested and name == "str" else _BUILTIN[name]()
    raise UnknownEncodingError(
        f"unknown encoding {name!r}; call mdsformat.register_encoding({family!r}, ...) first, "
        f"or use one of {', '.join(sorted(_BUILTIN))}, list[...] and optional[...]"
    )


def get_encoding(name: str) -> Encoding:
    """Build the encoding that `name` describes. A registered name wins over a built-in one."""
    wrappers, inner = _unwrap(name)
    try:
        encoding = _build(inner, nested=bool(wrappers))
    except UnknownEncodingError:
        raise
    except (ValueError, OverflowError) as error:
        raise ConfigError(f"bad encoding {name!r}: {error}") from error
    for wrapper in reversed(wrappers):
        if wrapper == "optional":
            encoding = containers.Optional(encoding)
        else:
            encoding = containers.StrList() if type(encoding) is text.NestedStr else containers.List(encoding)
    return encoding


def stored_name(name: str) -> str:
    """Return the name that the index records for a column declared as `name`."""
    wrappers, inner = _unwrap(name)
    inner = inner if inner in _custom else _STORED_AS.get(inner, inner)
    return "".join(f"{wrapper}[" for wrapper in wrappers) + inner + "]" * len(wrappers)


def is_portable(name: str) -> bool:
    """Tell whether mosaicml-streaming reads this encoding."""
    return name.partition(":")[0] in _PORTABLE or name in ("list[jpeg]", "list[png]", "list[pil]")


def export(names: Iterable[str], dumps: Callable[[Any], bytes] = pickle.dumps) -> bytes:
    """Return what another process needs in order to resolve these names as this one does."""
    exported = {}
    for family in set(map(_family, names)) & _custom.keys():
        # What pickle cannot name, such as a lambda, the other process registers as it imports the program.
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            exported[family] = dumps(_custom[family])
    return pickle.dumps(exported)


def adopt(exported: bytes) -> None:
    """Take over what `export` returned in the process that started this one."""
    _custom.update({family: pickle.loads(data) for family, data in pickle.loads(exported).items()})
