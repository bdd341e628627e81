"""What to write next: outcomes first and at once, everything else late, coalesced and on a budget."""

import heapq
from collections import OrderedDict

from towline import encoded
from towline.resources.node import NodePhase, Record, Segment
from towline_operator.core import cache_keys, counters, notices, statuses
from towline_operator.core.commands import WriteDispatch, WriteNode, WritePool
from towline_operator.core.faults import working_on
from towline_operator.core.state import Job, Node, Run, State, Write

SEGMENT_INTERVAL = 0.1  # between writes that carry only results of items, for which no task waits
_IDLE_DELAY_FACTOR = 1.5
_IDLE_COST = 2  # of the early budget, for a node that merely waits


def must_write(state: State, node: Node, *, soon: bool = False) -> Write:
    """Have a node written. Returns the write that will carry the present state."""
    if node.next_write is None:
        node.next_write = Write()
    if (
        soon
        and node.items
        and node.items.committed is None
        and state.now < node.items.written_at + SEGMENT_INTERVAL
    ):
        if node.write_due is None:
            write_later(state, node, node.items.written_at + SEGMENT_INTERVAL)
    elif not node.write_failures:
        make_due(state, node)
    return node.next_write


def record_job(state: State, job: Job, record: Record | None = None, *, soon: bool = False) -> Write:
    write = must_write(state, job.node, soon=soon)
    if job.index is not None:
        write.items[job.index] = record or statuses.record_of(job)
    return write


def remember(state: State, job: Job, record: Record) -> None:
    """Have an outcome put in the cache, if its task asks for that."""
    if job.node.task.cache and (entry := cache_keys.entry_for(state, job, record)):
        must_write(state, job.node, soon=True).cached.append(entry)


def write_later(state: State, node: Node, due: float) -> None:
    node.write_due = due
    heapq.heappush(state.timers, (due, state.ticket(), node))


def make_due(state: State, node: Node) -> None:
    """An outcome that is all that a task still waits for goes ahead of any backlog."""
    run = node.run
    if node.next_write and not node.writing and not run.deleted and node not in run.awaited_nodes:
        if node.outcome and any(child.unmet == 1 for child in node.children):
            run.due_nodes.pop(node, None)
            run.awaited_nodes[node] = None
        else:
            run.due_nodes[node] = None
        state.due_runs[run] = None


def touch(state: State, node: Node, *, active: bool) -> None:
    """A node's status has changed in a way that nothing depends on. A short task ends before it is shown."""
    if node.outcome or node in state.active_nodes:
        return
    if active:
        state.idle_nodes.pop(node, None)
        state.active_nodes[node] = state.now + state.config.early_delay
    elif node not in state.idle_nodes:
        state.idle_nodes[node] = state.now + state.config.early_delay * _IDLE_DELAY_FACTOR


def untouch(state: State, node: Node) -> None:
    state.active_nodes.pop(node, None)
    state.idle_nodes.pop(node, None)


def write_early(state: State, elapsed: float) -> None:
    rate = state.config.early_rate
    state.early_budget = min(rate, state.early_budget + rate * elapsed)
    backlog = bool(state.due_runs)
    _spend(state, state.active_nodes, 1)
    if not backlog:
        _spend(state, state.idle_nodes, _IDLE_COST)


def _spend(state: State, nodes: OrderedDict[Node, float], cost: int) -> None:
    while nodes and state.early_budget >= cost and next(iter(nodes.values())) <= state.now:
        node, _ = nodes.popitem(last=False)
        # A task's last early write is kept for its start, so that a long one costs four in all.
        if node.early_writes < 2 or node.phase is NodePhase.RUNNING or node.steals:
            node.early_writes += 1
            state.early_budget -= cost
            must_write(state, node)


def write_nodes(state: State) -> None:
    """Runs take turns, so that the backlog of a large one does not hold up a small one."""
    while state.due_runs and state.writes < state.config.node_writes:
        run, _ = state.due_runs.popitem(last=False)
        if nodes := run.awaited_nodes or run.due_nodes:
            with working_on(run.ref.uid):
                _write_node(state, nodes.popitem(last=False)[0])
        if run.awaited_nodes or run.due_nodes:
            state.due_runs[run] = None


def _write_node(state: State, node: Node) -> None:
    write, node.next_write = node.next_write, None
    assert write
    write.status = status = statuses.node_status(state, node)
    objects = list(node.objects or ())
    if node.items and status.items:
        node.items.written_at = state.now
        if node.outcome:
            write.outcomes += node.items.withheld
            node.items.withheld = []
        if write.items:
            segment = Segment.trusted(previous=node.items.segment, records=write.items)
            objects.append(segment.to_text().encode())
            status.items.segment = encoded.digest_of(objects[-1])
    node.writing = write
    state.writes += 1
    untouch(state, node)
    state.commands.append(
        WriteNode(
            node.run.ref, node.id, node.task.name, status, node.version, objects, node.applied, write.cached
        )
    )


def write_run(state: State, run: Run, *, urgent: bool = False) -> None:
    if run.writing or run.deleted or (state.now < run.write_due and (not urgent or run.write_failures)):
        return
    with working_on(run.ref.uid):
        counters.reserve(run)
        status = statuses.dispatch_status(state, run)
    run.write_due = state.now + (
        run.write_interval if status != run.written else state.config.status_interval
    )
    if status != run.written:
        run.writing = status
        state.commands.append(WriteDispatch(run.ref, status, list(run.objects)))


def write_pools(state: State) -> None:
    for pool in state.pools.values():
        if pool.missing_since is None and state.now >= pool.write_due:
            pool.write_due = state.now + state.config.status_interval
            status = statuses.pool_status(state, pool)
            if status != pool.written:
                notices.pool_changed(state, pool, status)
                pool.written = status
                state.commands.append(WritePool(pool.key, status))
