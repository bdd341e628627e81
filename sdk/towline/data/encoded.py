"""Encoded values, as far as they can be handled without unpickling.

A value travels and is recorded as JSON text. What plain JSON cannot say stands, at any depth, as a marker:
a dict with one of these as its only key.

    {"$literal": DATA}                  plain data in which no marker is looked for
    {"$pickle": {"data": BASE64}}       a small pickle
    {"$stored": {"digest": SHA256, "size": BYTES, "format": "json" | "pickle"}}
                                        an object in the store; "json" may hold further markers

A task's files are `$stored` too, with the format "file" or "directory" (a tar archive). Those of a task with
items are a list of such markers, with null for an item that has none.
One in the format "input" is a value: the relative "path" at which a task finds a copy of the object. Its
"kind" is "file" or "directory".

`$pickle` and `$stored` may have "length", if the value is a sequence that a forEach can walk, and "python"
(such as "cpython-3.11"), if the pickle holds bytecode, which only that version can load. The pickle of a
NumPy boolean or integer has its plain value in "scalar", for `when` and `range`. That of a finite NumPy float
has it in "$float", which is no part of any key.

Three more notes tell the cache and a retry what a value is, since the operator never unpickles:

    "$key"    a digest that equal values share (see `towline.data.equality`); it comes before all other notes
    "$paths"  the text of each `pathlib.Path` in a pickle; for stored JSON, true if a pickle inside has any
    "$parts"  those two notes for parts of a pickle, by `references.path_key`

"format" is a marker's version: a new encoding gets a new one, and a reader refuses an unknown one.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from towline.protocol import limits

LITERAL = "$literal"
PICKLE = "$pickle"
STORED = "$stored"
MARKERS = frozenset((LITERAL, PICKLE, STORED))

KEY = "$key"
PATHS = "$paths"
PARTS = "$parts"
FLOAT = "$float"

INPUT = "input"
NULL = "null"

_BYTES_BEFORE_KEY = re.compile(
    r'\{"\$(?:pickle":\{"data":"[^"]*"|stored":\{"digest":"\w+","size":\d+,"format":"\w+"),(?="\$key":)'
)


def dumps(tree: Any) -> str:
    return json.dumps(tree, separators=(",", ":"), allow_nan=False)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def marker_of(tree: Any) -> str | None:
    if type(tree) is dict and len(tree) == 1:
        (key,) = tree
        if key in MARKERS:
            return str(key)
    return None


def markers(tree: Any) -> Iterator[tuple[str, Any]]:
    """Each marker in a parsed value, with what it holds."""
    if key := marker_of(tree):
        yield key, tree[key]
    elif isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from markers(child)


def escape(data: Any) -> Any:
    """Plain data as a parsed value."""
    return {LITERAL: data} if next(markers(data), None) else data


def stored_objects(text: str) -> dict[str, int]:
    """The size of each object that an encoded value names, by digest."""
    if STORED not in text:
        return {}
    check_markers(tree := json.loads(text))
    return {body["digest"]: body["size"] for key, body in markers(tree) if key == STORED}


def check(text: str, limit: int = limits.INLINE_VALUE_BYTES) -> None:
    """Raises `ValueError` unless `text` is a value that can be recorded, and worked with, as it is."""
    if len(text) > limit or not text.isascii():
        raise ValueError("a value is ASCII text, and a large one belongs in the store")
    try:
        tree = _parse_strictly(text)
    except RecursionError:
        raise ValueError("a value is nested too deep") from None
    if text.count("[") + text.count("{") > limits.NESTING and limits.is_too_deep(tree):
        raise ValueError("a value is nested too deep")
    if "{" in text:
        check_markers(tree)


def _refuse(text: str) -> float:
    raise ValueError(f"JSON has no number {text}")


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _refuse(text)


_parse_strictly = json.JSONDecoder(parse_constant=_refuse, parse_float=_finite).decode


def check_markers(tree: Any) -> None:
    """Raise `ValueError` for a malformed marker.

    This matters because a digest becomes part of a path in the store.
    """
    for key, body in markers(tree):
        if key != LITERAL and not isinstance(body, dict):
            raise ValueError(f"{key} takes a map")
        if key == STORED:
            digest, size = body.get("digest"), body.get("size")
            if not (isinstance(digest, str) and re.fullmatch("[0-9a-f]{64}", digest)):
                raise ValueError("a stored object has no valid digest")
            if not (type(size) is int and 0 <= size <= limits.OBJECT_BYTES):
                raise ValueError("a stored object has no valid size")


def store_if_large(text: str, length: int | None = None) -> tuple[str, bytes | None]:
    """Return (`text`, None) if it is small, and otherwise a marker and the bytes to put in the store."""
    return (text, None) if len(text) <= limits.INLINE_VALUE_BYTES else stored(text, length)


def stored(text: str, length: int | None = None) -> tuple[str, bytes]:
    """A marker that stands for `text`, and the bytes to put in the store."""
    data = text.encode()
    body: dict[str, Any] = {"digest": digest_of(data), "size": len(data), "format": "json"} | notes_on(text)
    if length is not None:
        body["length"] = length
    return dumps({STORED: body}), data


def descend(tree: Any, path: tuple[str | int, ...]) -> tuple[Any, tuple[str | int, ...]]:
    """Follow `path` through the plain data of a parsed value.

    Returns the part reached and the rest of the path.
    """
    while path and (marker := marker_of(tree)) in (None, LITERAL):
        try:
            tree = escape(tree[LITERAL][path[0]]) if marker else tree[path[0]]
        except (LookupError, TypeError):
            break
        path = path[1:]
    return tree, path


def _without_floats(text: str) -> str:
    return re.sub(r'("\$key":"\w+"),"\$float":[-+.e0-9]+', r"\1", text) if FLOAT in text else text


def canonical(text: str) -> str:
    """A form that is the same for equal values. It can be compared, but not decoded."""
    return _BYTES_BEFORE_KEY.sub('{"$pickle":{', _without_floats(text)) if KEY in text else text


def without_keys(text: str) -> str:
    """A value as version 0.1 encoded it, if "$key" and "$float" are the only notes that it has gained."""
    return re.sub(r',"\$key":"\w+"', "", _without_floats(text)) if KEY in text else text


def has_paths(text: str) -> bool:
    return f'"{PATHS}":' in text


def notes_on(text: str) -> dict[str, Any]:
    """What the marker of stored JSON says about the pickles inside."""
    key = {KEY: digest_of(canonical(text).encode())[:32]} if f'"{KEY}":' in text else {}
    return key | ({PATHS: True} if has_paths(text) else {})


def length_of(tree: Any) -> int | None:
    """How many items a forEach finds in a parsed value; None if it is not a sequence."""
    key = marker_of(tree)
    if key in (PICKLE, STORED):
        length = tree[key].get("length")
        return length if type(length) is int and length >= 0 else None
    data = tree[key] if key else tree
    return len(data) if isinstance(data, list) else None


def scalar_of(tree: Any) -> Any:
    """The plain boolean or number that a parsed value stands for, or else that value."""
    notes = tree[PICKLE] if marker_of(tree) == PICKLE else {}
    return notes.get("scalar", notes.get(FLOAT, tree))
