"""Looks after the DispatchTemplates of a cluster: their statuses, their uploads, and the runs that wait."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from towline.graph import compile_graph, stored_digest, templates
from towline.graph.templates import Template
from towline.protocol import limits
from towline.resources.dispatch import Access
from towline.resources.problems import Invalid, validate
from towline.resources.template import DispatchTemplateSpec, DispatchTemplateStatus
from towline.store import layout
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.engine.loading import object_key
from towline_operator.engine.platform import Records, Unavailable
from towline_operator.engine.retries import retry_forever
from towline_operator.engine.template_loading import TemplateMissing
from towline_operator.store.base import Store, StoreError

log = logging.getLogger(__name__)

Json = dict[str, Any]

_POLL_SECONDS = 30.0  # in case the watch is down
_RETRY_SECONDS = 2.0


@dataclass(slots=True)
class TrackedTemplate:
    ref: DispatchRef
    manifest: Json
    uploads: frozenset[str]
    checked: Template | None = None
    problem: str | None = None  # of its own spec


class TemplateCatalog:
    """Runs never read a template from here, since the watch may be behind."""

    def __init__(self, records: Records, store: Store, access: Callable[[DispatchRef], Access]) -> None:
        self.by_uid: dict[str, TrackedTemplate] = {}
        self.poll_seconds = _POLL_SECONDS
        self._records, self._store, self._access = records, store, access
        self._changed_namespaces: dict[str, None] = {}
        self._deleted: list[DispatchRef] = []
        self._wake = asyncio.Event()
        self._waiters: WeakValueDictionary[Key, asyncio.Event] = WeakValueDictionary()

    def seen(self, manifest: Json) -> None:
        metadata = manifest["metadata"]
        ref = DispatchRef(metadata["namespace"], metadata["name"], metadata["uid"])
        known = self.by_uid.get(ref.uid)
        if known is None or known.manifest["metadata"]["generation"] != metadata["generation"]:
            uploads = frozenset(manifest["spec"].get("uploads", ()))
            self.by_uid[ref.uid] = TrackedTemplate(ref, manifest, uploads)
            self._changed(ref.namespace)
            self.wake_runs(ref)

    def deleted(self, uid: str) -> None:
        if tracked := self.by_uid.pop(uid, None):
            self._deleted.append(tracked.ref)
            self._changed(tracked.ref.namespace)

    def _changed(self, namespace: str) -> None:
        self._changed_namespaces[namespace] = None
        self._wake.set()

    def wake_runs(self, template: DispatchRef) -> None:
        if waiter := self._waiters.pop(Key(template.namespace, template.name), None):
            waiter.set()

    async def once_there(self, load: Callable[[], Awaitable[None]], hold: Callable[[str], None]) -> None:
        """Call `load` until no template is missing. `hold` is told what it waits for."""
        awaited: Key | None = None
        while True:
            # Listen before looking, or a template that arrives in between would be missed.
            change = awaited and self._waiters.setdefault(awaited, asyncio.Event())
            try:
                return await load()
            except TemplateMissing as missing:
                hold(str(missing))
                if change and missing.template == awaited:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(change.wait(), self.poll_seconds)
                awaited = missing.template

    async def run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            while self._deleted:
                ref = self._deleted.pop()
                await retry_forever(partial(self._store.delete, layout.prefix(ref.namespace, ref.uid)))
            changed, self._changed_namespaces = self._changed_namespaces, {}
            for namespace in changed:
                try:
                    await self._reconcile(namespace)
                except (StoreError, Unavailable) as error:  # one namespace must not hold up the others
                    log.warning("The statuses of the templates in %s are not written: %s", namespace, error)
                    asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._changed, namespace)

    async def _reconcile(self, namespace: str) -> None:
        """A change to one template can make or break a cycle, so all of its namespace are looked at."""
        found = [each for each in self.by_uid.values() if each.ref.namespace == namespace]
        for tracked in found:
            if tracked.checked is None:
                await self._remove_old_uploads(tracked)
                await asyncio.to_thread(_check, tracked)
        known = {each.ref.name: each.checked for each in found if each.checked}
        for tracked in found:
            status = DispatchTemplateStatus(
                observed_generation=tracked.manifest["metadata"]["generation"],
                message=tracked.problem or _problem_with_others(known[tracked.ref.name], known),
                access=self._access(tracked.ref) if tracked.uploads else None,
            ).to_json()
            if status != tracked.manifest.get("status"):
                await self._records.write_template(tracked.ref, status)
                tracked.manifest["status"] = status

    async def _remove_old_uploads(self, tracked: TrackedTemplate) -> None:
        """This comes before the status for which a client waits, so it cannot remove a later upload."""
        if tracked.manifest.get("status", {}).get("access"):
            for digest in set(await self._store.names(object_key(tracked.ref, ""))) - tracked.uploads:
                await self._store.remove(object_key(tracked.ref, digest))


def _check(tracked: TrackedTemplate) -> None:
    spec = tracked.manifest["spec"]
    tracked.checked = Template.of(tracked.manifest)
    try:
        validate(DispatchTemplateSpec, spec, ("spec",))
        if stored_digest(spec) is None:  # otherwise the client has compiled it
            compile_graph(templates.as_dispatch(spec))
    except Exception as error:  # one user's bad spec must not stop the operator
        text = str(error) if isinstance(error, Invalid) else f"it cannot be read: {error!r}"
        tracked.problem = limits.head(text)


def _problem_with_others(template: Template, known: dict[str, Template]) -> str | None:
    try:
        templates.check(template.uses, known)
    except Invalid as invalid:
        return limits.head(str(invalid))
    missing = [name for name in templates.reached(template.uses, known) if name not in known]
    return f"it runs the template {missing[0]!r}, which does not exist" if missing else None
