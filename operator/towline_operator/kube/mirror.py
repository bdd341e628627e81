"""Merges what a watch, a listing and our own writes say about one kind into one history."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from towline_operator.core.events import Key
from towline_operator.kube.api import Api, Object, Resource

_TOMBSTONES = 20_000


class Known(NamedTuple):
    uid: str
    version: int


def key_of(body: Object) -> Key:
    return Key(body["metadata"]["namespace"], body["metadata"]["name"])


def _known(body: Object) -> Known:
    return Known(body["metadata"]["uid"], int(body["metadata"]["resourceVersion"]))


class Mirror:
    """Reports each object's states in order, and its end exactly once, whichever source is first to tell.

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
        self._objects: dict[Key, Known] = {}
        self._tombstones: OrderedDict[str, None] = OrderedDict()

    def observe(self, body: Object) -> None:
        key, seen = key_of(body), _known(body)
        if not self._is_news(key, seen):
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

    async def relist(self, api: Api) -> None:
        """Catch up with the API server. After the first time, only what has changed is read in full."""
        # An object that is first seen during the listing may be newer than it, and so proves nothing.
        missing = {known.uid: key for key, known in self._objects.items()}
        brief = bool(missing)
        async for listed in api.list(self.resource, brief=brief, labelSelector=self.selector):
            key, seen = key_of(listed), _known(listed)
            missing.pop(seen.uid, None)
            if self._is_news(key, seen) and (
                body := await api.get(self.resource.path(*key)) if brief else listed
            ):
                self.observe(body)
        for uid, key in missing.items():
            self.remove(key, uid)

    def _is_news(self, key: Key, seen: Known) -> bool:
        known = self._objects.get(key)
        return seen.uid not in self._tombstones and (known is None or seen.version > known.version)
