"""Turns Python values into encoded values (see `towline.data.encoded`), and back."""

import abc
import base64
import copy
import json
import math
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any

from towline import pickling, sources
from towline.data import buffers, encoded, equality, exceptions, spool
from towline.pickling import cloudpickle
from towline.protocol import limits, references

PYTHON = f"{sys.implementation.name}-{sys.version_info.major}.{sys.version_info.minor}"

Fetch = Callable[[str], Path]

_INLINE_PICKLE_BYTES = (limits.INLINE_VALUE_BYTES - 128) * 3 // 4  # leaves room for base64 and the marker
_INT_BITS = 14_000  # Python refuses to parse more than 4,300 digits
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")  # JSON would join the two into one character
_MAYBE_MARKER = '{"$'
# A larger pickle of plain data is compared by its bytes, which saves walking the value again.
_COMPARED_BYTES = 16 * limits.MIB
_KEPT_VALUES = 16
_KEPT_BYTES = 128 * limits.MIB


class Prefetcher(abc.ABC):
    """A `Fetch` that is told in advance which objects are needed, so that it can get several at once."""

    maps = False  # whether large buffers are mapped from its files, which must then not change

    @abc.abstractmethod
    def __call__(self, digest: str) -> Path: ...

    @abc.abstractmethod
    def expect(self, digests: list[str]) -> None: ...

    def unpickle(self, digest: str) -> Any:
        return buffers.load(self(digest), mapped=self.maps)

    def stage(self, body: dict[str, Any]) -> Path:
        """The path of a value in the format "input". A task's process also puts the file there."""
        return Path(body["path"])


class BadValue(Exception):
    """A value cannot be encoded or decoded. The message says why."""


class TooLarge(BadValue):
    pass


class VersionMismatch(BadValue):
    pass


class MissingModule(BadValue):
    pass


@dataclass(slots=True)
class Encoded:
    text: str
    objects: dict[str, Path]  # by digest: the files that must be in the store for `text` to be decoded


def encode(
    value: Any,
    directory: Path,
    *,
    split: bool = False,
    picks: Iterable[Sequence[str | int]] = (),
    by_item: bool = False,
) -> Encoded:
    """Encode as JSON what JSON gives back exactly, and anything else as a pickle.

    Large parts are written under `directory`, which is made if it is needed. With `split`, the items of a
    list are encoded one by one, so that each can be loaded without the others. A pickle notes the identity
    of its parts at `picks`, and with `by_item` that of each item.
    """
    objects: dict[str, Path] = {}
    if split and type(value) is list:
        items = ",".join(_encode(item, directory, objects) for item in value)
        return Encoded(_store_if_large(f"[{items}]", value, directory, objects), objects)
    if by_item and (length := _length(value).get("length", 0)) <= limits.ITEMS:
        picks = chain(picks, ((index,) for index in range(length)))
    return Encoded(_encode(value, directory, objects, picks), objects)


def encode_scalar(value: Any) -> str | None:
    """Encode a number, a boolean or None as `encode` would, with no directory. Otherwise return None."""
    if type(value) is int:
        return repr(value) if value.bit_length() <= 64 else None
    return _dumps(value) if type(value) in (float, bool, NoneType) and _is_plain(value, 0) else None


def decode(text: str, fetch: Fetch, path: Sequence[str | int] = (), *, once: bool = False) -> Any:
    """The value or its part at `path`, as a copy that the caller may change.

    `fetch` gives the file that holds an object. It is called only for those that the part needs. The
    value stays loaded for the next call, unless the caller says that it wants a part only `once`.
    """
    if not path:
        return _parse(text, fetch)
    tree = _value_cache.get(text, len(text), lambda: json.loads(text))
    return _decode_part(tree, tuple(path), fetch, once)


def decode_parsed(tree: Any, fetch: Fetch) -> Any:
    """As `decode`, for text that has been parsed as JSON."""
    return _build(tree, fetch)


_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _encode(
    value: Any, directory: Path, objects: dict[str, Path], picks: Iterable[Sequence[str | int]] = ()
) -> str:
    if not _is_plain(value, limits.NESTING):
        return _store_if_large(_pickle(value, directory, objects, picks), value, directory, objects)
    text = repr(value) if type(value) is int else _dumps(value)
    if _MAYBE_MARKER in text:
        text = _dumps(encoded.escape(value))
    return _store_if_large(text, value, directory, objects)


def _is_plain(value: Any, depth: int) -> bool:
    """Whether JSON returns the value exactly. A cycle counts as too deep."""
    kind = type(value)
    if kind is int:
        return bool(value.bit_length() < _INT_BITS)
    if kind is str:
        return bool(value.isascii() or not _SURROGATE_PAIR.search(value))
    if kind is float:
        return math.isfinite(value)
    if kind is list and depth:
        return all(_is_plain(item, depth - 1) for item in value)
    if kind is dict and depth:
        return all(
            type(key) is str and _is_plain(key, 0) and _is_plain(item, depth - 1)
            for key, item in value.items()
        )
    return value is None or kind is bool


def _length(value: Any) -> dict[str, int]:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        return {"length": len(value)} if value.ndim else {}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | memoryview):
        try:
            return {"length": len(value)}
        except OverflowError:
            return {"length": sys.maxsize}
    return {}


def _scalar(value: Any) -> dict[str, Any]:
    numpy = sys.modules.get("numpy")
    if not (numpy and isinstance(value, numpy.generic)):
        return {}
    if value.dtype.kind == "f" and math.isfinite(value):
        return {encoded.FLOAT: float(value)}
    return {"scalar": value.item()} if value.dtype.kind in "biu" else {}


def _store_if_large(text: str, value: Any, directory: Path, objects: dict[str, Path]) -> str:
    if len(text) <= limits.INLINE_VALUE_BYTES:
        return text
    with _spooling(directory) as sink:
        for start in range(0, len(text), limits.MIB):
            sink.write(text[start : start + limits.MIB].encode())
        notes = encoded.notes_on(text) | _length(value)
        return _dumps({encoded.STORED: sink.publish(objects) | {"format": "json"} | notes})


def _pickle(
    value: Any, directory: Path, objects: dict[str, Path], picks: Iterable[Sequence[str | int]]
) -> str:
    with _spooling(directory) as sink:
        pickler = _Pickler(writer := buffers.Writer(sink))
        try:
            pickler.dump(value)
            writer.finish()
        except (BadValue, spool.LimitExceeded, OSError, MemoryError):
            raise
        except Exception as error:
            raise BadValue(f"a value of type {type(value).__name__} cannot be pickled: {error}") from error
        notes = _identity(value, pickler, sink.size, picks) | _length(value) | _scalar(value)
        notes |= {"python": PYTHON} if pickler.holds_bytecode else {}
        if sink.size <= _INLINE_PICKLE_BYTES:
            return _dumps({encoded.PICKLE: {"data": base64.b64encode(sink.start).decode()} | notes})
        return _dumps({encoded.STORED: sink.publish(objects) | {"format": "pickle"} | notes})


def _identity(
    value: Any, pickler: "_Pickler", size: int, picks: Iterable[Sequence[str | int]]
) -> dict[str, Any]:
    """The marker's notes by which the operator compares two pickles, or parts of them."""
    budget = 16 * size + limits.MIB  # a part that is shared is walked each time that it occurs

    def notes_on(found: equality.Identity) -> dict[str, Any]:
        return {encoded.KEY: found.digest} | ({encoded.PATHS: found.paths} if found.paths else {})

    by_bytes = (size > _COMPARED_BYTES and not pickler.holds_bytecode) or (
        size >= limits.MAPPED_BYTES and _has_one_pickle(value)
    )
    whole = None if by_bytes else equality.identify(value, budget)
    notes = notes_on(whole) if whole else {}
    if pickler.paths and not whole:
        notes[encoded.PATHS] = sorted(pickler.paths)
    for path in map(tuple, picks):
        try:
            part = references.pick(value, path)
        except Exception:
            continue  # the task that uses this path reports the error
        if found := equality.identify(part, budget):
            notes.setdefault(encoded.PARTS, {})[references.path_key(path)] = notes_on(found)
    return notes


def _has_one_pickle(value: Any) -> bool:
    """Whether all values that equal this one have the same pickle, so that its digest tells them already."""
    if type(value) in (bytes, bytearray):
        return True
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray and value.dtype.kind in "biufcmMSU"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    holds_bytecode = False

    def __init__(self, sink: buffers.Writer) -> None:
        from towline.capture import definitions  # many of a worker's processes never pickle

        super().__init__(sink, protocol=5)
        self._reduce = definitions.reduce_value
        self.paths: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if path := equality.outside_path(value):
            self.paths.add(path)
        elif isinstance(value, BaseException):
            return exceptions.reduce(value)
        elif array := buffers.reduce_array(value):
            return array
        elif isinstance(value, type) and (source := sources.digest_for(value)):
            self.holds_bytecode = True
            return sources.load_class, (
                source,
                value.__module__,
                value.__qualname__,
                cloudpickle.dumps(value),
            )
        reduced, holds_bytecode = self._reduce(value)
        self.holds_bytecode |= holds_bytecode
        return reduced or super().reducer_override(value)


@contextmanager
def _spooling(directory: Path) -> Iterator[spool.Spool]:
    try:
        with spool.Spool(directory, _INLINE_PICKLE_BYTES) as sink:
            yield sink
    except spool.LimitExceeded:
        raise TooLarge(
            f"the value is larger than {limits.OBJECT_BYTES / limits.GIB:g} GiB, which is the limit; "
            "produce it in parts with forEach, or write it to a volume and pass its path"
        ) from None


class _ValueCache:
    """An LRU cache of loaded values, so that a forEach does not load its sequence again for each item."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[Any, int]] = {}
        self._lock = threading.RLock()

    def get(self, key: str, size: int, load: Callable[[], Any]) -> Any:
        with self._lock:
            if entry := self._values.pop(key, None):
                self._values[key] = entry
                return entry[0]
        value = load()
        with self._lock:
            self._values[key] = (value, size)
            # A few stay however large they are, because one task may use parts of several values.
            self.trim(_KEPT_BYTES, spare=4)
        return value

    def _size(self) -> int:
        return sum(size for _, size in self._values.values())

    def trim(self, size: int, spare: int = 0) -> None:
        with self._lock:
            while len(self._values) > spare and (len(self._values) > _KEPT_VALUES or self._size() > size):
                del self._values[next(iter(self._values))]


_value_cache = _ValueCache()


def forget_opened(keep_bytes: int = 0) -> None:
    """Free the values that `decode` has cached, down to `keep_bytes`."""
    _value_cache.trim(keep_bytes)


def _parse(text: str, fetch: Fetch) -> Any:
    tree = json.loads(text)
    if '"$' not in text:
        return tree
    if isinstance(fetch, Prefetcher) and text.count(encoded.STORED) > 1:
        fetch.expect([body["digest"] for key, body in encoded.markers(tree) if key == encoded.STORED])
    return _build(tree, fetch)


def _build(tree: Any, fetch: Fetch) -> Any:
    if type(tree) is list:
        return [_build(item, fetch) for item in tree]
    if type(tree) is not dict:
        return tree
    marker = encoded.marker_of(tree)
    if marker is None:
        return {key: _build(item, fetch) for key, item in tree.items()}
    body = tree[marker]
    if marker == encoded.LITERAL:
        return copy.deepcopy(body)
    if body.get("format") == "json":
        return _parse(fetch(body["digest"]).read_text("utf-8"), fetch)
    if body.get("format") == encoded.INPUT:
        return fetch.stage(body) if isinstance(fetch, Prefetcher) else Path(body["path"])
    return _unpickle(body, fetch)


def _is_quick_to_map(body: dict[str, Any], fetch: Fetch) -> bool:
    """Whether a pickle is so largely buffers that mapping it anew costs less than copying a part of it."""
    maps = isinstance(fetch, Prefetcher) and fetch.maps
    if not (maps and body.get("format") == "pickle" and body["size"] > limits.MAPPED_BYTES):
        return False
    return buffers.copied_bytes(fetch(body["digest"])) < int(body["size"]) // 64


def _decode_part(tree: Any, path: references.Path, fetch: Fetch, once: bool) -> Any:
    for position in range(len(path)):
        while marker := encoded.marker_of(tree):
            body = tree[marker]
            if once and marker == encoded.STORED and _is_quick_to_map(body, fetch):
                return _descend(_unpickle(body, fetch), path, position, len(path))
            tree = body if marker == encoded.LITERAL else _load_cached(body, fetch)
            if marker == encoded.LITERAL or body.get("format") != "json":
                return _copy(_descend(tree, path, position, len(path)))
        tree = _descend(tree, path, position, position + 1)
    return _build(tree, fetch)


def _descend(value: Any, path: references.Path, start: int, stop: int) -> Any:
    for step in path[start:stop]:
        value = references.pick_step(value, step, path)
    return value


def _copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # cloudpickle can copy more, such as modules and mapping proxies
        return pickling.loads(cloudpickle.dumps(value))


def _load_cached(body: dict[str, Any], fetch: Fetch) -> Any:
    if "data" in body:
        return _value_cache.get(f"pickle:{body['data']}", len(body["data"]), lambda: _unpickle(body, fetch))
    key = f"{body['format']}:{body['digest']}"
    if body["format"] == "json":
        return _value_cache.get(key, body["size"], lambda: json.loads(fetch(body["digest"]).read_bytes()))
    # It outlasts the attempt, so it is loaded through a plain `Fetch`, which does not map.
    return _value_cache.get(key, body["size"], lambda: _unpickle(body, lambda digest: fetch(digest)))


def _unpickle(body: dict[str, Any], fetch: Fetch) -> Any:
    if (kind := body.get("format", "pickle")) != "pickle":
        raise VersionMismatch(
            f"this Towline reads no value in the format {kind!r}; if a later one wrote it, upgrade"
        )
    # Bytecode of another version loads without complaint, and crashes the interpreter when it is called.
    if (made_by := body.get("python", PYTHON)) != PYTHON:
        raise VersionMismatch(
            f"this value holds code that was pickled by {made_by}, and cannot be loaded by {PYTHON}; "
            "use the same Python version on both sides (the worker's comes from its image), "
            "or move the code into a module, which travels as source"
        )
    try:
        if "data" in body:
            return pickling.loads(base64.b64decode(body["data"]))
        if isinstance(fetch, Prefetcher):
            return fetch.unpickle(body["digest"])
        return buffers.load(fetch(body["digest"]), mapped=False)
    except ModuleNotFoundError as error:
        raise MissingModule(
            f"this value needs the module {error.name!r}, which is not installed where it is being loaded; "
            "install it there (for a task: list it in the pool's requirements, or use an image that has it)"
        ) from error
