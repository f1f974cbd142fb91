"""Dates, times, timestamps and durations, exact to the nanosecond.

Values come back as the standard library's types. One with nanoseconds comes back as a subclass that can hold them:
pandas' `Timestamp` or `Timedelta`, or `NanoTime`.
"""

import datetime as dt
import struct
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from mdsformat.encodings.base import Encoding, refuse
from mdsformat.errors import require

_EPOCH = dt.datetime(1970, 1, 1)
_SECOND = dt.timedelta(seconds=1)
_BILLION = 10**9
_DAYS = struct.Struct("<i")
_INSTANT = struct.Struct("<qI")
_OFFSET = struct.Struct("<i")
_NANOS_PER = {"W": 604_800 * _BILLION, "D": 86_400 * _BILLION, "h": 3600 * _BILLION, "m": 60 * _BILLION}
_NANOS_PER |= {"s": _BILLION, "ms": 10**6, "us": 1000, "ns": 1}


class NanoTime(dt.time):
    """A time of day with `nanosecond` (0 to 999) beyond its microseconds."""

    nanosecond = 0

    @classmethod
    def since_midnight(cls, nanos: int, tzinfo: dt.tzinfo | None = None) -> Self:
        moment = _EPOCH + dt.timedelta(microseconds=nanos // 1000)
        value = cls(moment.hour, moment.minute, moment.second, moment.microsecond, tzinfo)
        value.nanosecond = nanos % 1000
        return value

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.nanosecond == getattr(other, "nanosecond", 0)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self).since_midnight, (nanos_since_midnight(self), self.tzinfo)

    def isoformat(self, timespec: str = "microseconds") -> str:
        text = super().isoformat("microseconds")
        return f"{text[:15]}{self.nanosecond:03d}{text[15:]}"


def nanos_since_midnight(value: Any) -> int:
    seconds = value.hour * 3600 + value.minute * 60 + value.second
    return int(seconds * _BILLION + value.microsecond * 1000 + getattr(value, "nanosecond", 0))


def _numpy_nanos(value: Any) -> int:
    unit, step = np.datetime_data(value.dtype)
    if np.isnat(value) or unit not in _NANOS_PER:
        raise ValueError(f"{value!r} is not a whole number of nanoseconds")
    return int(value.astype(np.int64)) * step * _NANOS_PER[unit]


def _pack_zone(value: dt.datetime | dt.time) -> bytes:
    """Nothing if naive; else the offset in seconds, then the zone's name if it has one."""
    zone, offset = value.tzinfo, value.utcoffset()
    if zone is None:
        return b""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or ""
    if offset is None or offset % _SECOND or not (name or zone.utcoffset(None) is not None):
        raise ValueError(f"the zone {zone!r} has no name or fixed offset to store; use zoneinfo.ZoneInfo")
    return _OFFSET.pack(offset // _SECOND) + name.encode()


def _unpack_offset(data: bytes) -> dt.timezone:
    return dt.timezone(_OFFSET.unpack_from(data)[0] * _SECOND)


class Date(Encoding):
    """i32 days since 1970."""

    size = _DAYS.size

    def encode(self, value: Any) -> bytes:
        if isinstance(value, np.datetime64) and value.dtype == "datetime64[D]":
            value = value.item()
        if not isinstance(value, dt.date) or isinstance(value, dt.datetime):
            raise refuse(value, "a date with no time of day")
        return _DAYS.pack(value.toordinal() - _EPOCH.toordinal())

    def decode(self, data: bytes) -> dt.date:
        return dt.date.fromordinal(_DAYS.unpack(data)[0] + _EPOCH.toordinal())


class Time(Encoding):
    """i64 seconds since midnight, u32 nanoseconds, then the zone."""

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, dt.time):
            raise refuse(value, "a time")
        return _INSTANT.pack(*divmod(nanos_since_midnight(value), _BILLION)) + _pack_zone(value)

    def decode(self, data: bytes) -> dt.time:
        seconds, nanos = _INSTANT.unpack_from(data)
        zone = _unpack_offset(data[_INSTANT.size :]) if len(data) > _INSTANT.size else None
        if nanos % 1000:
            return NanoTime.since_midnight(seconds * _BILLION + nanos, zone)
        return (_EPOCH + dt.timedelta(0, seconds, nanos // 1000)).time().replace(tzinfo=zone)


class Timestamp(Encoding):
    """i64 seconds since 1970 on the wall clock, u32 nanoseconds, then the zone."""

    def encode(self, value: Any) -> bytes:
        if isinstance(value, np.datetime64):
            seconds, nanos = divmod(_numpy_nanos(value), _BILLION)
            if not dt.datetime.min - _EPOCH <= seconds * _SECOND <= dt.datetime.max - _EPOCH:
                raise ValueError(f"{value} is outside the years 1 to 9999")
            return _INSTANT.pack(seconds, nanos)
        if not isinstance(value, dt.datetime) or value != value:
            raise refuse(value, "a datetime")
        seconds, nanos = divmod(nanos_since_midnight(value), _BILLION)
        return _INSTANT.pack((value.toordinal() - _EPOCH.toordinal()) * 86_400 + seconds, nanos) + _pack_zone(value)

    def decode(self, data: bytes) -> dt.datetime:
        seconds, nanos = _INSTANT.unpack_from(data)
        value = _EPOCH + dt.timedelta(0, seconds, nanos // 1000)
        if zone := data[_INSTANT.size :]:
            value = value.replace(tzinfo=_unpack_offset(zone))
            if name := zone[_OFFSET.size :].decode():
                value = _in_zone(value, ZoneInfo(name))
        if nanos % 1000:
            pandas = require("pandas", "pandas")
            value = pandas.Timestamp(value).as_unit("ns") + pandas.Timedelta(nanos % 1000, "ns")
        return value


def _in_zone(value: dt.datetime, zone: ZoneInfo) -> dt.datetime:
    """Keep the wall clock, even one that the zone skips; if the zone's rules have changed, keep the instant."""
    for fold in (0, 1):
        if (candidate := value.replace(tzinfo=zone, fold=fold)).utcoffset() == value.utcoffset():
            return candidate
    return value.astimezone(zone)


class Duration(Encoding):
    """i64 seconds, u32 nanoseconds."""

    size = _INSTANT.size

    def encode(self, value: Any) -> bytes:
        if isinstance(value, np.timedelta64):
            value = self.decode(_INSTANT.pack(*divmod(_numpy_nanos(value), _BILLION)))
        if not isinstance(value, dt.timedelta):
            raise refuse(value, "a timedelta")
        nanos = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
        return _INSTANT.pack(value.days * 86_400 + value.seconds, nanos)

    def decode(self, data: bytes) -> Any:
        seconds, nanos = _INSTANT.unpack(data)
        if nanos % 1000:
            return require("pandas", "pandas").Timedelta(seconds * _BILLION + nanos, "ns")
        return dt.timedelta(0, seconds, nanos // 1000)
