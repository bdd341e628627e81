"""What becomes of a finished Dispatch: its private pool goes, its Nodes are archived, and it expires."""

from typing import Any

from towline.protocol import names
from towline.resources.dispatch import DispatchStatus
from towline.resources.fields import parse_duration
from towline_operator.core.model.commands import ArchiveDispatch, DeleteDispatch, DeletePool
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.core.model.run import FinishedRun
from towline_operator.core.model.state import State
from towline_operator.core.runs import templates

INTERVAL = 1.0
_ARCHIVES_AT_ONCE = 2


def duration_in(spec: dict[str, Any], field: str) -> float | None:
    try:
        return parse_duration(spec[field])
    except (KeyError, ValueError):
        return None


def track(state: State, ref: DispatchRef, spec: dict[str, Any], status: DispatchStatus) -> None:
    """Remember a finished Dispatch, until it is archived and deleted."""
    finished = state.finished[ref.uid] = FinishedRun(ref, status.finished_at or state.now, status.tasks.total)
    finished.archive, finished.status = status.archive, status if ref.root else None
    if status.archive and status.archive.pruned:
        finished.nodes = 0
    if spec.get("workers") is not None or status.templates:  # a template may have `workers` too
        finished.pool = Key(ref.namespace, names.private_pool_name(ref.name, ref.uid))
    finished.inherited = templates.inherited(status)
    update(finished, spec)
    state.changed_children[Key(ref.namespace, ref.name)] = None
    state.retention_due = 0.0


def update(finished: FinishedRun, spec: dict[str, Any]) -> None:
    spec = finished.inherited | {name: value for name, value in spec.items() if value is not None}
    finished.archive_after = duration_in(spec, "archiveAfter")
    finished.ttl = duration_in(spec, "ttlAfterFinished")


def archived(state: State, uid: str) -> None:
    state.archiving.discard(uid)
    if finished := state.finished.get(uid):
        finished.nodes = 0


def tick(state: State) -> None:
    """Delete private pools and expired Dispatches, and archive those that are due."""
    if state.now < state.retention_due:
        return
    state.retention_due = state.now + INTERVAL
    config, unarchived = state.config, []
    for finished in state.finished.values():
        pool = state.pools.get(finished.pool) if finished.pool else None
        if pool and pool.missing_since is None:
            finished.pool = None
            state.commands.append(DeletePool(pool.key))
        ttl = config.ttl_after_finished if finished.ttl is None else finished.ttl
        if (
            ttl is not None and not finished.ref.root and state.now - finished.at >= ttl
        ):  # a child is deleted with its root
            if not finished.deleting:
                finished.deleting = True
                state.commands.append(DeleteDispatch(finished.ref))
        elif finished.nodes and finished.ref.uid not in state.archiving:
            unarchived.append(finished)
    if config.archive_after is not None:
        _archive(state, unarchived, config.archive_after)


def _archive(state: State, unarchived: list[FinishedRun], usual: float) -> None:
    excess = sum(finished.nodes for finished in unarchived) - state.config.finished_nodes
    for finished in sorted(unarchived, key=lambda each: each.at):
        if len(state.archiving) >= _ARCHIVES_AT_ONCE:
            return
        after = usual if finished.archive_after is None else finished.archive_after
        if excess > 0 or finished.archive or state.now - finished.at >= after:
            excess -= finished.nodes
            state.archiving.add(finished.ref.uid)
            state.commands.append(ArchiveDispatch(finished.ref, finished.archive))
