"""What to write next: outcomes first and at once, everything else late, coalesced and on a budget."""

import heapq
from collections import OrderedDict

from towline.data import encoded
from towline.protocol import open_items
from towline.resources.node import NodePhase, NodeStatus, Record, Segment
from towline_operator.core.inputs import cache_keys
from towline_operator.core.model.commands import WriteDispatch, WriteNode, WritePool, WrittenSegment
from towline_operator.core.model.faults import working_on
from towline_operator.core.model.job import Job
from towline_operator.core.model.node import Node, NodeWrite
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import counters, statuses
from towline_operator.core.telemetry import notices

SEGMENT_INTERVAL = 0.1  # between writes that carry only results of items, for which no task waits
_BUSY_OPEN_INTERVAL = 0.02
_BUSY_JOBS = 64
_IDLE_DELAY_FACTOR = 1.5
_STATUS_BYTES_PER_SECOND = 50_000  # each status write stores the whole object, and comes back as an event
_SHARE_OF_WRITES = 1 / 6
_SHARING_SECONDS = 2.0
_IDLE_COST = 2  # of the early budget, for a node that merely waits


def request_write(state: State, node: Node, *, soon: bool = False) -> NodeWrite:
    """Have a Node written, and return that write. With `soon`, results of items may wait to be batched."""
    if node.writes.next is None:
        node.writes.next = NodeWrite()
    if (
        soon
        and node.progress.items
        and node.progress.items.committed is None
        and state.now < (due := node.progress.items.written_at + _pause(node))
    ):
        if node.writes.due is None:
            write_later(state, node, due)
    elif not node.writes.failures:
        make_due(state, node)
    return node.writes.next


def _pause(node: Node) -> float:
    """The client of an open forEach waits for each result, so those are held only while more work is."""
    if not node.vertex.is_open:
        return SEGMENT_INTERVAL
    return _BUSY_OPEN_INTERVAL if len(node.jobs) > _BUSY_JOBS else 0.0


def record_job(state: State, job: Job, record: Record | None = None, *, soon: bool = False) -> NodeWrite:
    """Have a job's record, or else its present state, written with its Node."""
    write = request_write(state, job.node, soon=soon)
    if job.index is not None:
        write.items[job.index] = record or statuses.record_of(job)
    return write


def add_to_cache(state: State, job: Job, record: Record) -> None:
    """Have an outcome put in the cache, if its task asks for that."""
    if job.node.task.cache and (entry := cache_keys.entry_for(state, job, record)):
        request_write(state, job.node, soon=True).cached.append(entry)


def write_later(state: State, node: Node, due: float) -> None:
    node.writes.due = due
    heapq.heappush(state.timers, (due, state.next_sequence(), node))


def make_due(state: State, node: Node) -> None:
    """Queue a node's next write. It skips the backlog if a child waits for nothing else."""
    run = node.run
    if (
        node.writes.next
        and not node.writes.in_flight
        and not run.control.deleted
        and node not in run.writes.awaited_nodes
    ):
        if node.progress.outcome and any(child.flow.unmet == 1 for child in node.children):
            run.writes.due_nodes.pop(node, None)
            run.writes.awaited_nodes[node] = None
        else:
            run.writes.due_nodes[node] = None
        state.due_runs[run] = None


def show_later(state: State, node: Node, *, active: bool) -> None:
    """Have a change that nothing depends on written after a delay. A short task ends before that."""
    if node.progress.outcome or node in state.active_nodes:
        return
    if active:
        state.idle_nodes.pop(node, None)
        state.active_nodes[node] = state.now + state.config.early_delay
    elif node not in state.idle_nodes:
        state.idle_nodes[node] = state.now + state.config.early_delay * _IDLE_DELAY_FACTOR


def cancel_show_later(state: State, node: Node) -> None:
    state.active_nodes.pop(node, None)
    state.idle_nodes.pop(node, None)


def write_early(state: State, elapsed: float) -> None:
    """Write the unfinished Nodes whose delay has passed, within `Config.early_rate`."""
    rate = state.config.early_rate
    state.early_budget = min(rate, state.early_budget + rate * elapsed)
    backlog = bool(state.due_runs)
    _spend(state, state.active_nodes, 1)
    if not backlog:
        _spend(state, state.idle_nodes, _IDLE_COST)


def _spend(state: State, nodes: OrderedDict[Node, float], cost: int) -> None:
    while nodes and state.early_budget >= cost and next(iter(nodes.values())) <= state.now:
        node, _ = nodes.popitem(last=False)
        # The last such write is kept for the task's start, so that a long task costs four writes in all.
        if node.writes.early < 2 or node.phase is NodePhase.RUNNING or node.history.steals:
            node.writes.early += 1
            state.early_budget -= cost
            request_write(state, node)


def write_nodes(state: State) -> None:
    """Start due writes, one run after another, so that a large run's backlog delays no small run."""
    held_back: dict[Run, None] = {}
    while state.due_runs and state.writes < state.config.node_writes:
        run, _ = state.due_runs.popitem(last=False)
        if _has_its_share(state, run):
            held_back[run] = None
            continue
        if run.writes.awaited_nodes and not _has_backlog(state, run):
            _note_awaited(state, run)
        if nodes := run.writes.awaited_nodes or run.writes.due_nodes:
            with working_on(run.ref.uid):
                _write_node(state, nodes.popitem(last=False)[0])
        if run.writes.awaited_nodes or run.writes.due_nodes:
            state.due_runs[run] = None
    state.due_runs |= held_back


def _has_its_share(state: State, run: Run) -> bool:
    """While another run's tasks wait for writes, none fills the API server's queue ahead of those."""
    return run.writes.nodes_in_flight >= _SHARE_OF_WRITES * state.config.node_writes and any(
        uid != run.ref.uid and state.now - at < _SHARING_SECONDS for uid, at in state.awaited_at.items()
    )


def _has_backlog(state: State, run: Run) -> bool:
    """Its tasks then wait for its own writes, and gain nothing if another run makes room."""
    writes = run.writes
    return len(writes.awaited_nodes) + writes.nodes_in_flight > _SHARE_OF_WRITES * state.config.node_writes


def _note_awaited(state: State, run: Run) -> None:
    state.awaited_at.pop(run.ref.uid, None)
    state.awaited_at[run.ref.uid] = state.now
    if len(state.awaited_at) > 2:  # of two, one is always another run's
        del state.awaited_at[next(iter(state.awaited_at))]


def _write_node(state: State, node: Node) -> None:
    write, node.writes.next = node.writes.next, None
    assert write
    write.status = status = statuses.node_status(state, node)
    objects = list(node.progress.objects or ())
    if node.progress.items and status.items:
        node.progress.items.written_at = state.now
        if node.progress.outcome:
            write.outcomes += node.progress.items.unacknowledged
            node.progress.items.unacknowledged = []
        if write.items:
            segment = Segment.trusted(previous=node.progress.items.segment, records=write.items)
            objects.append(segment.to_text().encode())
            status.items.segment = encoded.digest_of(objects[-1])
            write.segment = WrittenSegment(status.items.segment, objects[-1])
        if write.added:
            batch = open_items.Batch(
                previous=status.items.batch,
                segment=node.progress.items.segment,
                start=status.items.total,
                items=write.added,
            )
            objects.append(open_items.encode(batch))
            status.items.batch = encoded.digest_of(objects[-1])
            status.items.total += len(write.added)
    node.writes.in_flight = write
    state.writes += 1
    node.run.writes.nodes_in_flight += 1
    cancel_show_later(state, node)
    state.commands.append(
        WriteNode(
            node.run.ref,
            node.id,
            node.task.name,
            status,
            node.writes.version,
            objects,
            node.flow.applied,
            write.cached,
        )
    )


def write_run(state: State, run: Run, *, urgent: bool = False) -> None:
    """Write a run's status if it has changed, and is due or `urgent`."""
    if (
        run.writes.in_flight
        or run.control.deleted
        or (state.now < run.writes.due and (not urgent or run.writes.failures))
    ):
        return
    with working_on(run.ref.uid):
        counters.reserve(run)
        status = statuses.dispatch_status(state, run)
    run.writes.due = state.now + (
        run.writes.interval if status != run.writes.written else state.config.status_interval
    )
    if status != run.writes.written:
        run.writes.in_flight = status
        state.commands.append(WriteDispatch(run.ref, status, list(run.writes.objects)))


def write_pools(state: State) -> None:
    for pool in state.pools.values():
        if pool.missing_since is None and state.now >= pool.write_due:
            pool.write_due = state.now + state.config.status_interval
            status = statuses.pool_status(state, pool)
            if status != pool.written:
                notices.pool_changed(state, pool, status)
                pool.written = status
                state.commands.append(WritePool(pool.key, status))


def timer_fired(state: State, node: Node, due: float) -> None:
    if node.writes.due == due:
        node.writes.due = None
        make_due(state, node)


def found_on_record(node: Node, version: str | None, status: NodeStatus | None = None) -> None:
    """Note the Node that the next write must replace, and the status that an earlier operator left in it."""
    node.writes.version, node.writes.inherited = version, status or node.writes.inherited


def pace_status_writes(state: State, run: Run, spec_bytes: int) -> None:
    run.writes.interval = max(state.config.status_interval, spec_bytes / _STATUS_BYTES_PER_SECOND)


def store_with_status(run: Run, objects: list[bytes]) -> None:
    run.writes.objects += objects


def drop_due_writes(run: Run) -> None:
    run.writes.due_nodes.clear()
    run.writes.awaited_nodes.clear()
