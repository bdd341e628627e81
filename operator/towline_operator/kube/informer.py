"""Merges watch events, listings and the responses to our own writes into one ordered stream of changes."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from towline_operator.core.model.events import Key
from towline_operator.kube.api import ApiClient, Object, Resource

_TOMBSTONES = 20_000
_OVERDUE_CHECKS = 3  # together these must outlast the 70 s after which kopf replaces a silent watch


class WatchStuck(Exception):
    """Listings find changes that the watch never reports."""


class _Version(NamedTuple):
    uid: str
    version: int


def key_of(body: Object) -> Key:
    return Key(body["metadata"]["namespace"], body["metadata"]["name"])


def _version_of(body: Object) -> _Version:
    return _Version(body["metadata"]["uid"], int(body["metadata"]["resourceVersion"]))


class Informer:
    """Reports each object's versions in order, and its deletion exactly once, from whichever source is first.

    kopf orders events only within one UID, and reports no deletion that happened while its watch was down.
    """

    def __init__(
        self,
        resource: Resource,
        changed: Callable[[Object], None],
        gone: Callable[[Key, str], None],
        selector: str = "",
    ) -> None:
        self.resource = resource
        self.selector = selector
        self._changed = changed
        self._gone = gone
        self._objects: dict[Key, _Version] = {}
        self._tombstones: OrderedDict[str, None] = OrderedDict()
        self._overdue: dict[Key, int] = {}  # checks since a listing found a change that the watch has missed

    def watched(self, body: Object, deleted: bool) -> None:
        """Handle an event from the watch."""
        self._overdue.pop(key_of(body), None)
        self.observe(body)  # even if deleted, since its last state may say why it ended
        if deleted:
            self.remove(key_of(body), body["metadata"]["uid"])

    def check_watch(self) -> None:
        """Raise `WatchStuck` if the watch keeps missing changes.

        Call it only after a successful listing, so that an outage of the API server does not count.
        """
        self._overdue = {key: checks + 1 for key, checks in self._overdue.items() if key in self._objects}
        if any(checks > _OVERDUE_CHECKS for checks in self._overdue.values()):
            raise WatchStuck(f"the watch of {self.resource.plural} is stuck")

    def observe(self, body: Object) -> None:
        """Report this version of an object, unless a newer one or its deletion has been reported."""
        key, seen = key_of(body), _version_of(body)
        if not self._is_newer(key, seen):
            return
        if (earlier := self._objects.get(key)) and earlier.uid != seen.uid:
            self.remove(key, earlier.uid)
        self._objects[key] = seen
        self._changed(body)

    def remove(self, key: Key, uid: str) -> None:
        self._tombstones[uid] = None
        if len(self._tombstones) > _TOMBSTONES:
            self._tombstones.popitem(last=False)
        if (known := self._objects.get(key)) and known.uid == uid:
            del self._objects[key]
            self._gone(key, uid)

    async def relist(self, api: ApiClient, namespaces: Sequence[str] = ()) -> None:
        """Catch up with the API server. After the first time, only what has changed is read in full."""
        # Only objects that were known before the listing began can be found to be deleted by it.
        missing = {known.uid: key for key, known in self._objects.items()}
        metadata_only = bool(missing)
        for namespace in namespaces or [""]:
            async for listed in api.list(
                self.resource, namespace, metadata_only=metadata_only, labelSelector=self.selector
            ):
                key, seen = key_of(listed), _version_of(listed)
                missing.pop(seen.uid, None)
                if self._is_newer(key, seen):
                    self._overdue.setdefault(key, 0)
                    if body := await api.get(self.resource.path(*key)) if metadata_only else listed:
                        self.observe(body)
        for uid, key in missing.items():
            self.remove(key, uid)

    def _is_newer(self, key: Key, seen: _Version) -> bool:
        known = self._objects.get(key)
        return seen.uid not in self._tombstones and (known is None or seen.version > known.version)
