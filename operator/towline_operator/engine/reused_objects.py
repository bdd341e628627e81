"""Copies the objects of outcomes that a retry may reuse, and marks outcomes whose objects are damaged."""

import asyncio
from collections.abc import Iterable

from towline.data import encoded
from towline.protocol import limits
from towline.resources.node import NodePhase, Record
from towline_operator.core.model.events import DAMAGED
from towline_operator.engine import objects
from towline_operator.engine.objects import DamagedObject
from towline_operator.store.base import Store

_READ_BYTES = limits.GIB  # verified for each retry; further objects are checked only by size
_AT_ONCE = 8


class ReusedObjects:
    def __init__(self, store: Store, target: str) -> None:
        self.found_damage = False
        self._store, self._target = store, target
        self._sizes: dict[str, int] = {}
        self._left = _READ_BYTES

    async def copy(self, records: Iterable[tuple[str, Record]]) -> None:
        """Copy the records' objects. Each record is paired with the store prefix of its Dispatch."""
        remaining = iter(records)

        async def copy_some() -> None:
            for source, record in remaining:
                await self._copy_record(source, record)

        await asyncio.gather(*(copy_some() for _ in range(_AT_ONCE)))

    async def _copy_record(self, source: str, record: Record) -> None:
        is_whole = await self._copy_values(source, objects.values_of(record))
        # The retry needs the child workflow's spec too.
        if record.child and record.phase is not NodePhase.SUCCEEDED:
            is_whole &= await self._copy_values(source, [record.child.spec], specs=True)
        if not is_whole:
            self.found_damage, record.key = True, DAMAGED

    async def _copy_values(self, source: str, values: list[str], *, specs: bool = False) -> bool:
        if not (specs or any(encoded.STORED in value for value in values)):
            return True
        declared = {
            digest: size for value in values for digest, size in encoded.stored_objects(value).items()
        }
        verify = sum(declared.values()) <= self._left
        # Try the target first, since `find_retried` has copied the latest retried Dispatch's objects there.
        # Those of an older Dispatch are missing from it if the latest one never began.
        for prefix in dict.fromkeys((self._target, source)):
            try:
                sizes = await objects.copy_referenced(
                    self._store, values, prefix, self._target, verify=verify, specs=specs, done=self._sizes
                )
            except DamagedObject:
                continue
            if verify or all(declared.get(digest, size) == size for digest, size in sizes.items()):
                self._sizes |= sizes
                self._left -= sum(sizes.values()) * verify
                return True
        return False
