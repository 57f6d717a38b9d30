"""Levels, labels and constants as JSON that keeps their types."""

import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd


def _zone(value: datetime.datetime) -> str | None:
    return getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)


def _timestamp(text: str, zone: str | None, unit: str) -> pd.Timestamp:
    moment = pd.Timestamp(text).as_unit(unit)
    # ZoneInfo accepts only names of zones, where pandas would also open a path.
    return moment if zone is None else moment.tz_convert(ZoneInfo(zone).key)


def _timedelta(count: int, unit: Any) -> pd.Timedelta:
    return pd.Timedelta(np.timedelta64(count, unit))


def _array_parts(array: Any) -> list[Any]:
    if array.dtype.kind not in "biufUO":
        raise ValueError(f"an array of type {array.dtype} is not plain data")
    return [array.tolist()]


#: By tag: the type, how to take a value apart, and how to put it together.
TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[..., Any]]] = {
    "float": (float, lambda v: [repr(v)], float),
    "tuple": (tuple, list, lambda *items: items),
    "set": (set, lambda v: sorted(v, key=repr), lambda *items: set(items)),
    "dict": (dict, lambda v: [list(pair) for pair in v.items()], lambda *pairs: dict(pairs)),
    "array": (np.ndarray, _array_parts, np.array),
    "series": (pd.Series, lambda v: [v.tolist(), v.index.tolist()], pd.Series),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "timestamp": (pd.Timestamp, lambda v: [v.isoformat(), _zone(v), v.unit], _timestamp),
    "timedelta": (pd.Timedelta, lambda v: [v.asm8.astype(np.int64), v.unit], _timedelta),
    "period": (pd.Period, lambda v: [v.ordinal, v.freqstr], lambda k, f: pd.Period(None, f, k)),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
}
_TAGS = {kind: tag for tag, (kind, _, _) in TAGGED.items()}


def to_json(value: Any) -> Any:
    """Convert a value; any but None, flags, numbers, text and lists becomes ``{tag: parts}``."""
    if isinstance(value, datetime.datetime | np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, datetime.timedelta | np.timedelta64):
        value = pd.Timedelta(value)
    elif isinstance(value, np.generic):
        value = float(value) if isinstance(value, np.floating) else value.item()
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [to_json(item) for item in value]
    if kind not in _TAGS:
        raise ValueError(f"a value of type {kind.__name__} is not plain data")
    return {_TAGS[kind]: to_json(TAGGED[_TAGS[kind]][1](value))}


def from_json(data: Any) -> Any:
    """Undo ``to_json``."""
    if isinstance(data, list):
        return [from_json(item) for item in data]
    if not isinstance(data, dict):
        return data
    [(tag, parts)] = data.items()
    return TAGGED[tag][2](*from_json(parts))


def count_items(value: Any) -> float:
    """Count the single values in plain data; anything else counts as infinitely many."""
    if type(value) is np.ndarray and value.dtype.kind in "biufU":
        return value.size
    if type(value) is np.ndarray and value.dtype.kind == "O":
        value = value.tolist()
    if type(value) is pd.Series:
        return math.inf
    if type(value) is dict:
        return max(count_items(list(value)), count_items(list(value.values())))
    if type(value) in (list, tuple, set):
        return sum(map(count_items, value))
    try:
        return 1 + len(str(to_json(value))) // 200  # long text may list rows
    except ValueError:
        return math.inf
