"""Finds the child Dispatches of a run, and the runs that have no parent."""

from collections.abc import Callable

from towline.client.backend import Backend, Snapshot
from towline.protocol import names


def parent_uid(dispatch: Snapshot) -> str | None:
    found: str | None = (dispatch.metadata.get("labels") or {}).get(names.PARENT_UID_LABEL)
    return found


def root_runs(backend: Backend) -> list[Snapshot]:
    """The runs that have no parent, oldest first."""
    return [each for each in backend.dispatches() if parent_uid(each) is None]


def descendants(
    backend: Backend, dispatch: Snapshot, wanted: Callable[[Snapshot], bool] = lambda _: True
) -> list[Snapshot]:
    """The runs below `dispatch`, breadth first.

    A run that is not `wanted` is skipped with its descendants.
    """
    found: list[Snapshot] = []
    level = [dispatch]
    while level := list(filter(wanted, backend.children(level))):
        found += level
    return found
