"""Describes a workflow's arguments in an annotation, for display. The spec does not otherwise keep them."""

import datetime
import inspect
import json
import math
import os
import re
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from towline.data import encoded
from towline.protocol import limits

_VALUE_CHARS = 500
_ALL_CHARS = 16 * limits.KIB  # every listing of runs carries them
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # differs between runs that have equal arguments

_short = reprlib.Repr()
_short.maxlevel, _short.maxstring, _short.maxother = 3, 200, _VALUE_CHARS


def describe(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str | None:
    """A JSON object of the arguments by name, with defaults, or None if the call has none or is wrong."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return None
    bound.apply_defaults()
    named = dict(bound.arguments)
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            named |= named.pop(name)
    shown, room = {}, _ALL_CHARS
    for name, value in named.items():
        shown[name] = _shown(value)
        if (room := room - len(json.dumps([name, shown[name]]))) < 0:
            del shown[name]
            shown["…"] = f"and {len(named) - len(shown):,} more"
            break
    return encoded.dumps(shown) if shown else None


def _shown(value: Any) -> Any:
    """Small plain data as it is, a date or a path as `-p` takes it, and all else as a short repr."""
    if _chars_left(value, _VALUE_CHARS) >= 0:
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return limits.head(os.fsdecode(value), _VALUE_CHARS)
    if isinstance(value, bytes | bytearray | int) and value.__sizeof__() > _VALUE_CHARS:
        return f"<large {type(value).__name__}>"
    text = limits.head(_ADDRESS.sub("", _short.repr(value)), _VALUE_CHARS)
    is_cut = type(value) in (str, list, tuple, dict, set) and "..." in text
    return f"{text} (length {len(value):,})" if is_cut else text


def _chars_left(value: Any, room: int) -> int:
    """About what remains of `room` after `value` as JSON. Negative if it is too long, or not plain data."""
    kind = type(value)
    if value is None or kind is bool or (kind is float and math.isfinite(value)):
        return room - 5
    if kind is int or kind is str:
        return room - 2 - (len(value) if kind is str else value.bit_length() // 3)
    if kind not in (list, tuple, dict) or len(value) > room:
        return -1
    if kind is dict and not all(type(key) is str for key in value):
        return -1
    room -= 8  # which also bounds the depth
    for part in (*value, *value.values()) if kind is dict else value:
        room = _chars_left(part, room) if room >= 0 else room
    return room
