"""Finds the outcomes that a retry cannot reuse, because their objects are missing or damaged."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Iterable

from towline import encoded, limits
from towline.resources.node import NodePhase, Record
from towline_operator.store.base import NoSuchObject, Store

_READ_BYTES = limits.GIB  # for one retry. Further objects are judged by their size alone.
_JSON_BYTES = 64 * limits.MIB  # larger JSON is not searched for the objects that it names
_AT_ONCE = 8


class Verifier:
    def __init__(self, store: Store, key_of: Callable[[str], str]) -> None:
        self.found_damage = False
        self._store, self._key_of = store, key_of
        self._left = _READ_BYTES
        self._verdicts: dict[str, bool] = {}

    async def withdraw_unreadable(self, records: Iterable[Record]) -> None:
        """Change each such record into a failure, so that its task runs again."""
        remaining = iter(records)

        async def verify_some() -> None:
            for record in remaining:
                await self._verify(record)

        await asyncio.gather(*(verify_some() for _ in range(_AT_ONCE)))

    async def _verify(self, record: Record) -> None:
        if not await self._are_whole(
            record.child.spec if record.child else None, *(record.files or {}).values()
        ):
            record.child = None  # otherwise it stays, and the retry of that child reuses what it can
        elif await self._are_whole(record.result, *(record.parts or {}).values()):
            return
        self.found_damage = True
        record.phase, record.result, record.parts = NodePhase.FAILED, None, None

    async def _are_whole(self, *texts: str | None) -> bool:
        for text in texts:
            for marker, body in encoded.markers(json.loads(text)) if text and encoded.STORED in text else ():
                if marker == encoded.STORED:
                    if (digest := body["digest"]) not in self._verdicts:
                        self._verdicts[digest] = await self._is_whole(
                            digest, body["size"], body.get("format")
                        )
                    if not self._verdicts[digest]:
                        return False
        return True

    async def _is_whole(self, digest: str, size: int, kind: str | None) -> bool:
        if size > self._left:
            return await self._store.size(self._key_of(digest)) == size
        self._left -= size
        checksum, text = hashlib.sha256(), bytearray()
        try:
            async for piece in self._store.read(self._key_of(digest)):
                checksum.update(piece)
                text += piece if kind == "json" and size <= _JSON_BYTES else b""
        except NoSuchObject:
            return False
        return checksum.hexdigest() == digest and await self._are_whole(text.decode())
