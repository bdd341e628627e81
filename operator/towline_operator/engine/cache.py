"""The cache of outcomes. An entry has its own copy of each object, so it outlives its Dispatch."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from towline.data import encoded
from towline.errors import NewerFormat
from towline.store import cache, fingerprints, layout
from towline.store.cache import Entry, Latest
from towline.store.fingerprints import Uncheckable
from towline_operator.core.model.commands import CacheEntry, JobInputs, LookUp, digest
from towline_operator.core.model.events import NO_PATHS, DispatchRef, Finding
from towline_operator.engine import objects
from towline_operator.engine.input_digests import DigestMemo, Digests, InputDigester, SharedInputs
from towline_operator.engine.loading import objects_prefix
from towline_operator.engine.objects import DamagedObject
from towline_operator.store.base import NoSuchObject, Store, StoreError, read_whole

log = logging.getLogger(__name__)

_LATEST_SECONDS = 7 * 86400.0  # how long `explain` can still say that an entry has expired
_FILES = "the files at its Paths"
_EXPIRED = "cache miss: its entry has expired"
# Tasks write these values, so no error in reading one may crash the operator.
_UNREADABLE = (DamagedObject, ValueError, LookupError, TypeError, AttributeError, RecursionError)


async def _read(store: Store, prefix: str) -> Entry | None:
    """The entry, or None. Raises `NewerFormat`, or `ValueError` if the entry is damaged."""
    try:
        return cache.parse(await read_whole(store, prefix + cache.ENTRY))
    except NoSuchObject:
        return None


async def _read_latest(store: Store, prefix: str) -> Latest | None:
    try:
        return Latest.model_validate_json(await read_whole(store, prefix + cache.LATEST))
    except (NoSuchObject, ValueError):
        return None


def _parts(shared: SharedInputs, own: Digests, fingerprint: str) -> dict[str, str]:
    return shared.digests.parts | own.parts | ({} if fingerprint == NO_PATHS else {_FILES: fingerprint})


def _key(parts: dict[str, str], index: int | None) -> str:
    """The cache key. `index` is given only for an item whose result depends on its index."""
    return digest(parts, index)


async def look_up(store: Store, wanted: LookUp, memo: DigestMemo | None = None) -> Finding:
    """Find a job's cached outcome or the reason for a miss, and the fingerprint of its `Path` arguments."""
    inputs, digester = wanted.inputs, InputDigester(store, wanted.dispatch, memo)
    try:
        shared, own = await digester.shared(wanted.node_id, inputs.shared), await digester.of(inputs.own)
        later = [await digester.of((part,)) for part in wanted.ahead.values()]
    except _UNREADABLE as error:
        return Finding(reason=f"not cacheable: its inputs cannot be read: {error}")
    fingerprint, *of_later = await _fingerprints(shared, [own, *later], wanted)
    ahead = {
        index: each if isinstance(each, str) else None
        for index, each in zip(wanted.ahead, of_later, strict=True)
    }
    if not isinstance(fingerprint, str):
        return Finding(reason=f"not cacheable: {fingerprint.reason}", ahead=ahead)
    if wanted.since is None:
        return Finding(fingerprint=fingerprint, ahead=ahead)
    parts = _parts(shared, own, fingerprint)
    keys = dict.fromkeys([_key(parts, None), _key(parts, wanted.index), *filter(None, [wanted.released_key])])
    prefixes = [layout.cache_prefix(wanted.dispatch.namespace, key) for key in keys]
    if wanted.refresh:
        for prefix in prefixes:
            await _discard(store, prefix)  # otherwise a failed refresh would leave the old entry
        return Finding(fingerprint=fingerprint, reason="cache miss: it is refreshed")
    for prefix in prefixes:
        if found := await _use_entry(store, prefix, wanted, wanted.since):
            return found._replace(fingerprint=fingerprint)
    if not shared.latest:
        folder = layout.cache_prefix(wanted.dispatch.namespace, cache.task_folder(inputs.task))
        shared.latest.append(await _read_latest(store, folder))
    return Finding(fingerprint=fingerprint, reason=_miss_reason(shared.latest[0], parts, wanted))


async def _fingerprints(shared: SharedInputs, jobs: list[Digests], wanted: LookUp) -> list[str | Uncheckable]:
    """For each job of a node, the fingerprint of the files at its Paths, or why there is none."""

    def fingerprint_of(own: Digests) -> str | Uncheckable:
        if not (paths := shared.digests.paths or own.paths):
            return NO_PATHS
        if not wanted.sees_files:
            return Uncheckable(
                f"the operator cannot see whether its Path {min(paths)} has changed; "
                "send the file through inputs, or pass a str if its content does not count"
            )
        if shared.fingerprint is None or shared.progress < wanted.progress:
            shared.fingerprint, shared.progress = fingerprints.of_paths(shared.digests.paths), wanted.progress
        both = shared.fingerprint, fingerprints.of_paths(own.paths)
        return next((each for each in both if isinstance(each, Uncheckable)), None) or digest(both)

    if wanted.sees_files and any(each.paths for each in (shared.digests, *jobs)):
        return await asyncio.to_thread(lambda: [fingerprint_of(each) for each in jobs])
    return [fingerprint_of(each) for each in jobs]


async def _use_entry(store: Store, prefix: str, wanted: LookUp, since: float) -> Finding | None:
    """Copy an entry's objects to the Dispatch and return the hit, or a miss. None if there is no entry."""
    try:
        if (entry := await _read(store, prefix)) is None:
            return None
        if entry.at < since or entry.expires <= time.time():
            return Finding(reason=_EXPIRED)
        await objects.copy_referenced(
            store, objects.values_of(entry.record), prefix, objects_prefix(wanted.dispatch)
        )
    except NewerFormat as error:
        log.warning("A task of %s runs in spite of the cache: %s", wanted.dispatch.name, error)
        return Finding(reason=f"cache miss: {error}")
    except (DamagedObject, ValueError) as error:
        log.warning(
            "A task of %s runs again, since its cache entry is damaged: %s", wanted.dispatch.name, error
        )
        await store.delete(prefix)
        return Finding(reason="cache miss: its entry was damaged, or had lost an object")
    source = entry.record.reused_from
    return Finding(entry.record, reason=f"cache hit: {source} had the same code, image and inputs")


def _miss_reason(latest: Latest | None, parts: dict[str, str], wanted: LookUp) -> str:
    if latest is None:
        return "cache miss: nothing is cached for this task"
    differing = [name for name in parts | latest.parts if parts.get(name) != latest.parts.get(name)]
    if set(differing) <= {part.name for part in wanted.inputs.own if part.picks} | {_FILES} and (
        _FILES not in differing or wanted.index is not None
    ):
        if latest.at < (wanted.since or 0) or latest.expires <= time.time():
            return _EXPIRED
        if wanted.index is None:
            return "cache miss: its entry is missing"
        files = ", with its files as they are" * (_FILES in parts)
        return (
            f"cache miss: nothing is cached for this item{files} (or, if it reads its index, at this index)"
        )
    return f"cache miss: it differs from what {latest.run} cached, in {', '.join(differing)}"


async def save(
    store: Store, dispatch: DispatchRef, cached: CacheEntry, memo: DigestMemo | None = None
) -> None:
    """Add an outcome to the cache. An error is only logged, since it costs no more than a later miss."""
    inputs: JobInputs = cached.inputs
    digester, record = InputDigester(store, dispatch, memo), cached.record
    try:
        shared, own = await digester.shared(cached.node_id, inputs.shared), await digester.of(inputs.own)
        parts = _parts(shared, own, cached.fingerprint)
        prefix = layout.cache_prefix(dispatch.namespace, _key(parts, cached.position))
        with suppress(ValueError):
            await _read(store, prefix)  # raises `NewerFormat` rather than overwrite a later release's entry
        values = objects.values_of(record)
        sizes = await objects.copy_referenced(store, values, objects_prefix(dispatch), prefix, verify=False)
        entry = Entry(at=cached.at, expires=cached.expires, objects=list(sizes), record=record)
        entry.task, entry.checksum = inputs.task, cache.checksum_of(record)
        entry.size = sum(sizes.values()) + sum(map(len, values))
        await store.put(prefix + cache.ENTRY, encoded.dumps(entry.to_json()).encode())
        if cached.is_first:
            latest = Latest(at=cached.at, expires=cached.expires, run=dispatch.name, parts=parts)
            folder = layout.cache_prefix(dispatch.namespace, cache.task_folder(inputs.task))
            await store.put(folder + cache.LATEST, encoded.dumps(latest.to_json()).encode())
    except (StoreError, NewerFormat, *_UNREADABLE) as error:
        log.warning("An outcome of %s was not cached: %r", dispatch.name, error)


async def _discard(store: Store, prefix: str) -> None:
    with suppress(NewerFormat):
        with suppress(ValueError):
            if await _read(store, prefix) is None:
                return
        await store.delete(prefix)


async def _folders(store: Store, namespace: str) -> AsyncIterator[tuple[str, Entry | None]]:
    """Each cache folder with its entry, or None if that is unreadable. Skips a later release's entries."""
    for folder in await store.folders(layout.cache_prefix(namespace)):
        try:
            yield folder, await _read(store, layout.cache_prefix(namespace, folder))
        except NewerFormat:
            continue
        except ValueError:
            yield folder, None


async def summaries(store: Store, namespace: str) -> list[cache.Summary]:
    return [cache.summary_of(key, entry) async for key, entry in _folders(store, namespace) if entry]


async def clear(store: Store, namespace: str, task: str | None) -> int:
    """Returns how many entries were removed."""
    count = 0
    async for folder, entry in _folders(store, namespace):
        if cache.is_cleared(folder, entry, task):
            await store.delete(layout.cache_prefix(namespace, folder))
            count += entry is not None
    return count


async def sweep(store: Store, namespace: str) -> None:
    """Delete a namespace's expired and unreadable entries."""
    async for folder, entry in _folders(store, namespace):
        prefix, expires = layout.cache_prefix(namespace, folder), entry.expires if entry else 0.0
        if cache.is_task_folder(folder) and (latest := await _read_latest(store, prefix)):
            expires = latest.expires + _LATEST_SECONDS
        if expires <= time.time():
            await store.delete(prefix)
