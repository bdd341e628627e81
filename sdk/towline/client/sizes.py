"""Measures the bytes that runs occupy in the store."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from towline.client import child_runs
from towline.client.backend import Backend, Snapshot
from towline.errors import NotFound

_REQUESTS_AT_ONCE = 8


def stored_bytes(backend: Backend, runs: list[Snapshot]) -> dict[str, int | None]:
    """The size of each run with its child runs, by UID. None if the operator does not know the run."""

    def size_of(run: Snapshot) -> int | None:
        try:
            return backend.stored_bytes(run)
        except NotFound:
            return None

    known = {run.uid: run for run in runs}
    children: dict[str | None, list[str]] = defaultdict(list)
    level = runs
    while found := backend.children(level):
        for child in found:
            children[child_runs.parent_uid(child)].append(child.uid)
        level = [child for child in found if child.uid not in known]
        known |= {child.uid: child for child in level}
    if backend.is_local or len(known) == 1:
        own = dict(zip(known, map(size_of, known.values()), strict=True))
    else:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            own = dict(zip(known, pool.map(size_of, known.values()), strict=True))

    def total(uid: str) -> int | None:
        return None if (size := own[uid]) is None else size + sum(total(each) or 0 for each in children[uid])

    return {run.uid: total(run.uid) for run in runs}
