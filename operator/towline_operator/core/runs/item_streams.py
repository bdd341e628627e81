"""`$each`: item i of a task starts as soon as item i of the task that it follows is on record."""

from collections.abc import Iterable

from towline.resources.node import NodePhase, Record
from towline_operator.core.jobs import progress
from towline_operator.core.model.job import Job
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.queue import queues
from towline_operator.core.runs import reuse

_SKIPPED = Record(phase=NodePhase.SKIPPED)  # never written: it follows from the record of the item before


def _followers(node: Node) -> list[Node]:
    return [child for child in node.children if child.followed is node and child.progress.items]


def commit(state: State, node: Node, outcomes: Iterable[tuple[int, bool]]) -> None:
    """Start the next task's items for these recorded items, each given with whether it succeeded."""
    pending = [(node, list(outcomes))]
    for node, outcomes in pending:
        if node.progress.items and node.progress.items.committed is not None:
            node.progress.items.committed.update(outcomes)
            pending += [(follower, _start_items(state, follower, outcomes)) for follower in _followers(node)]


def _start_items(state: State, node: Node, outcomes: Iterable[tuple[int, bool]]) -> list[tuple[int, bool]]:
    """Start the items whose inputs succeeded. Return the others, which are skipped."""
    items, skipped = node.progress.items, []
    assert items
    for index, succeeded in outcomes:
        if (
            node.progress.outcome
            or node.progress.stopping
            or items.results[index] is not None
            or index in node.jobs
        ):
            continue
        if not succeeded:
            progress.count_item(node, index, _SKIPPED)
            skipped.append((index, False))
        elif not reuse.take(state, node, index):
            job = Job(node, index, queued_at=None if node.history.queued_at == state.now else state.now)
            queues.admit(state, node.add_job(job))
    if skipped:
        recording.show_later(state, node, active=True)
    return skipped


def catch_up(state: State, node: Node) -> None:
    """For a task that has just been released: start the items whose inputs were recorded before."""
    if (
        node.progress.items
        and node.followed
        and node.followed.progress.items
        and node.followed.progress.items.committed
    ):
        commit(state, node, _start_items(state, node, sorted(node.followed.progress.items.committed.items())))


def close(state: State, node: Node) -> None:
    """For a task whose outcome is recorded: skip what follows each of its items that has not succeeded."""
    items = node.progress.items
    if items and items.committed is not None:
        commit(
            state,
            node,
            [(index, False) for index in range(len(items.results)) if index not in items.committed],
        )
        for follower in _followers(node):
            progress.end_if_done(state, follower)
