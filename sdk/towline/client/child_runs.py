"""The child Dispatches of a run, and the records that name them."""

from collections.abc import Callable, Iterator
from pathlib import Path

from towline.client.backend import Backend, Snapshot
from towline.errors import DamagedData
from towline.protocol import formats, names
from towline.resources.node import NodeStatus, Record, Segment
from towline.store.contents import check_version


def parent_uid(dispatch: Snapshot) -> str | None:
    found: str | None = (dispatch.metadata.get("labels") or {}).get(names.PARENT_UID_LABEL)
    return found


def topmost(backend: Backend) -> list[Snapshot]:
    return [each for each in backend.dispatches() if parent_uid(each) is None]


def descendants(
    backend: Backend, dispatch: Snapshot, wanted: Callable[[Snapshot], bool] = lambda _: True
) -> list[Snapshot]:
    """Level by level. What is not `wanted` is left out with all that is below it."""
    found: list[Snapshot] = []
    level = [dispatch]
    while level := list(filter(wanted, backend.children(level))):
        found += level
    return found


def records(status: NodeStatus, fetch: Callable[[str], Path]) -> Iterator[tuple[int | None, Record]]:
    """The record of a task or, with their indexes, the latest records of its items."""
    if status.items is None:
        yield None, status
        return
    seen: set[int] = set()
    for segment in segments(status.items.segment, fetch):
        yield from ((index, record) for index, record in segment.records.items() if index not in seen)
        seen.update(segment.records)


def segments(digest: str | None, fetch: Callable[[str], Path], known: str | None = None) -> Iterator[Segment]:
    """Newest first, back to the one that is `known` already."""
    while digest and digest != known:
        try:
            check_version(data := fetch(digest).read_bytes(), formats.SEGMENT)
            segment = Segment.model_validate_json(data)
        except ValueError:
            raise DamagedData(f"the object {digest}, which holds records of items, is damaged") from None
        yield segment
        digest = segment.previous
