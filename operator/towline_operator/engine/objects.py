"""Copies the objects that values refer to from one prefix of the store to another."""

import hashlib
import json
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import aclosing

from towline.data import encoded
from towline.resources.node import Record
from towline.store import layout
from towline_operator.store.base import NoSuchObject, Store

_MARKER = re.compile(rb'\{"\$stored":\{"digest":"([0-9a-f]{64})"(?:,"size":\d+,"format":"(json)")?')
_IN_A_SPEC = re.compile(rb'(?:"store:[a-z]+/|"packedTasks":\{"digest":"(?=\w+","version"))([0-9a-f]{64})')
_OVERLAP = 256  # bytes kept from the previous chunk, so that no marker is split


class DamagedObject(Exception):
    """An object is missing, or its bytes do not have the digest that names it."""


def values_of(record: Record) -> list[str]:
    return [record.result or encoded.NULL, *(record.parts or {}).values(), *(record.files or {}).values()]


async def copy_referenced(
    store: Store,
    values: Iterable[str],
    source: str,
    target: str,
    *,
    verify: bool = True,
    specs: bool = False,
    done: Container[str] = (),
) -> dict[str, int]:
    """Copy each object that the values refer to, at any depth. Returns their sizes, by digest.

    With the same prefix twice, this only checks them. Without `verify`, only the objects that may refer to
    others are read. With `specs`, the values are specs of workflows, whose arguments, inputs and packed tasks
    count too. Digests in `done` are passed over. Raises `DamagedObject`.
    """
    wanted = [each for value in values for each in _named_by(value, specs)]
    sizes: dict[str, int] = {}
    while wanted:
        digest, is_json = wanted.pop()
        if digest in sizes or digest in done:
            continue
        name = layout.object_name(digest)
        try:
            if verify or is_json:
                size, inner = await _read(store, source + name, digest, is_json, specs)
                wanted += inner
            elif (found := await store.size(source + name)) is None:
                raise NoSuchObject(name)
            else:
                size = found
            if source != target:
                await store.copy(source + name, target + name)
        except NoSuchObject:
            raise DamagedObject(f"the object {digest} is missing") from None
        sizes[digest] = size
    return sizes


async def is_whole(store: Store, prefix: str, digest: str) -> bool:
    """Whether the object exists and matches its digest."""
    try:
        await _read(store, prefix + layout.object_name(digest), digest, is_json=False, is_spec=False)
    except (DamagedObject, NoSuchObject):
        return False
    return True


def _named_by(value: str, is_spec: bool) -> Iterator[tuple[str, bool]]:
    """The digest of each object, and whether it is JSON."""
    if is_spec:
        yield from _scan(value.encode(), is_spec)
    elif encoded.STORED in value:
        try:
            encoded.check_markers(tree := json.loads(value))
        except (ValueError, RecursionError) as error:
            raise DamagedObject(f"a value cannot be read: {error}") from None
        for marker, body in encoded.markers(tree):
            if marker == encoded.STORED:
                yield body["digest"], body.get("format") == "json"


def _scan(data: bytes, is_spec: bool) -> Iterator[tuple[str, bool]]:
    if is_spec:
        data = data.replace(b"\\", b"")  # a `$value` holds its markers as quoted text
        yield from ((match[1].decode(), False) for match in _IN_A_SPEC.finditer(data))
    yield from ((match[1].decode(), bool(match[2])) for match in _MARKER.finditer(data))


async def _read(
    store: Store, key: str, digest: str, is_json: bool, is_spec: bool
) -> tuple[int, list[tuple[str, bool]]]:
    """An object's size and the objects that it names, found without holding it whole."""
    hashed, size, rest = hashlib.sha256(), 0, b""
    inner: dict[str, bool] = {}
    async with aclosing(store.read(key)) as pieces:
        async for piece in pieces:
            is_json &= size > 0 or not piece.startswith(b'{"$literal":')
            hashed.update(piece)
            size += len(piece)
            if is_json:
                for found, holds_more in _scan(rest := rest[-_OVERLAP:] + piece, is_spec):
                    inner[found] = holds_more or inner.get(found, False)
    if hashed.hexdigest() != digest:
        raise DamagedObject(f"the object {digest} is damaged")
    return size, list(inner.items())
