"""The stored sizes of runs, for a page that asks for them every few seconds."""

import time
from collections.abc import Hashable
from functools import partial

from towline.client.backend import Backend, Snapshot
from towline.client.sizes import stored_bytes
from towline.ui.cache import LruCache

_KEPT = 5_000
_RUNNING_SECONDS = 10  # how long the size of a run that goes on is kept


class Sizes:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._known = backend, LruCache[int](_KEPT)

    def of(self, runs: list[Snapshot]) -> list[int | None]:
        """In bytes, with their child runs. None if the operator gives no size."""
        period = time.monotonic() // _RUNNING_SECONDS

        def key(run: Snapshot) -> Hashable:
            return run.uid, bool(run.status.archive), None if run.status.phase.terminal else period

        found = {run.uid: self._known.get(key(run)) for run in runs}
        if unknown := [run for run in runs if found[run.uid] is None]:
            found |= stored_bytes(self._backend, unknown)
        for run in runs:
            if (size := found[run.uid]) is not None:
                self._known.get_or_create(key(run), partial(int, size))
        return [found[run.uid] for run in runs]
