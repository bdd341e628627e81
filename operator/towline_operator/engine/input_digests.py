"""Computes the digest of each part of a cache key. A picked part of a value is hashed by its own content.

That may require reading stored JSON, which the core cannot do. Pickles are never loaded: their markers
already hold the digests of their content.
"""

import asyncio
import json
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from towline.data import encoded
from towline.protocol import limits, references
from towline.store.cache import Latest
from towline.store.fingerprints import Uncheckable
from towline_operator.core.model.commands import KeyPart, ValuePart, digest
from towline_operator.core.model.events import DispatchRef
from towline_operator.engine.loading import object_key
from towline_operator.engine.objects import DamagedObject
from towline_operator.store.base import NoSuchObject, Store, read_whole

_LARGEST_OPENED = 64 * limits.MIB  # an item of a larger list is keyed by the whole list and its index
_KEPT_BYTES = 64 * limits.MIB
_KEPT_NODES = 256


@dataclass(slots=True)
class Digests:
    parts: dict[str, str] = field(default_factory=dict)  # by name
    paths: set[str] = field(default_factory=set)


@dataclass(slots=True)
class SharedInputs:
    """The inputs that all items of a node have in common."""

    digests: Digests
    fingerprint: str | Uncheckable | None = None  # of the files at its paths
    progress: int = 0  # that of the `LookUp` at which `fingerprint` was taken
    latest: list[Latest | None] = field(default_factory=list)  # read once, at the node's first miss


class DigestMemo:
    """Keeps a forEach from reading its list, and checking its folders, again for each item."""

    def __init__(self) -> None:
        self.nodes: OrderedDict[tuple[str, int], SharedInputs] = OrderedDict()
        self.trees: OrderedDict[str, tuple[Any, int]] = OrderedDict()  # parsed JSON, and the size of its text

    def keep(self, key: str, tree: Any, size: int) -> None:
        self.trees[key] = tree, size
        while len(self.trees) > 2 and (
            len(self.trees) > _KEPT_NODES or sum(size for _, size in self.trees.values()) > _KEPT_BYTES
        ):
            self.trees.popitem(last=False)

    def forget(self, uid: str) -> None:
        """Drop what was kept for a Dispatch that has ended."""
        for key in [key for key in self.nodes if key[0] == uid]:
            del self.nodes[key]
        if not self.nodes:
            self.trees.clear()


class InputDigester:
    """Hashes the inputs of one Dispatch's jobs. Methods raise `DamagedObject` if an input is damaged."""

    def __init__(self, store: Store, dispatch: DispatchRef, memo: DigestMemo | None) -> None:
        self._store, self._dispatch, self._memo = store, dispatch, memo or DigestMemo()

    async def shared(self, node_id: int, parts: tuple[KeyPart, ...]) -> SharedInputs:
        nodes, key = self._memo.nodes, (self._dispatch.uid, node_id)
        found = nodes[key] = nodes.get(key) or SharedInputs(await self.of(parts))
        nodes.move_to_end(key)
        if len(nodes) > _KEPT_NODES:
            nodes.popitem(last=False)
        return found

    async def of(self, parts: tuple[KeyPart, ...]) -> Digests:
        found = Digests()
        for part in parts:
            picked = [await self._identity(pick, found.paths) for pick in part.picks]
            found.parts[part.name] = digest(part.text, picked)
        return found

    async def _identity(self, pick: ValuePart, paths: set[str]) -> Any:
        text, rest = pick
        if rest:
            tree, rest = await self._descend(await self._parse(text), rest)
            text = encoded.dumps(tree)
        if encoded.has_paths(text):
            await self._collect_paths(json.loads(text), paths)
        return encoded.canonical(text), rest

    async def _descend(self, tree: Any, path: references.Path) -> tuple[Any, references.Path]:
        """Follow `path` as far as parts have digests of their own.

        Returns that part and the rest of the path.
        """
        while True:
            tree, path = encoded.descend(tree, path)
            if not path or (marker := encoded.marker_of(tree)) is None:
                return tree, path
            body = tree[marker]
            if marker == encoded.STORED and body.get("format") == "json" and body["size"] <= _LARGEST_OPENED:
                tree = await self._open(body["digest"])
                continue
            noted = body.get(encoded.PARTS) if marker != encoded.LITERAL else None
            for length in range(len(path), 0, -1) if isinstance(noted, dict) else ():
                if isinstance(notes := body[encoded.PARTS].get(references.path_key(path[:length])), dict):
                    return {encoded.PICKLE: notes}, path[length:]
            return tree, path

    async def _collect_paths(self, tree: Any, paths: set[str]) -> None:
        waiting = [tree]
        while waiting:
            for marker, body in encoded.markers(waiting.pop()):
                noted = body.get(encoded.PATHS) if marker != encoded.LITERAL else None
                if isinstance(noted, list):
                    paths.update(map(str, noted))
                elif noted and body["size"] > _LARGEST_OPENED:
                    raise DamagedObject("it takes too many Paths to check")
                elif noted:
                    waiting.append(await self._open(body["digest"]))

    async def _open(self, name: str) -> Any:
        if name not in self._memo.trees:
            key = object_key(self._dispatch, name)
            try:
                if (await self._store.size(key) or 0) > _LARGEST_OPENED:
                    raise DamagedObject(f"the object {name} is not of the size that its marker gives")
                data = await read_whole(self._store, key)
            except NoSuchObject:
                raise DamagedObject(f"the object {name} is missing") from None
            if encoded.digest_of(data) != name:
                raise DamagedObject(f"the object {name} is damaged")
            tree = await asyncio.to_thread(_loads, data) if len(data) > limits.MIB else _loads(data)
            self._memo.keep(name, tree, len(data))
        self._memo.trees.move_to_end(name)
        return self._memo.trees[name][0]

    async def _parse(self, text: str) -> Any:
        if len(text) <= limits.INLINE_VALUE_BYTES:
            return json.loads(text)
        if text not in self._memo.trees:
            self._memo.keep(text, json.loads(text), len(text))
        return self._memo.trees[text][0]


def _loads(data: bytes) -> Any:
    tree = json.loads(data)
    if b'{"$' in data:
        encoded.check_markers(tree)  # a digest becomes part of a path in the store
    return tree
