"""The core's interface: `step` takes the time and what has happened, and returns what to do."""

import heapq
from collections.abc import Iterable

from towline.protocol.open_items import Progress
from towline.resources.dispatch import DispatchPhase
from towline.resources.node import NodeStatus, Record
from towline.resources.task import Task
from towline_operator.core import blame, snapshots
from towline_operator.core.jobs import children, retries, setups
from towline_operator.core.model import events, slices
from towline_operator.core.model.commands import Command, Send
from towline_operator.core.model.config import Config
from towline_operator.core.model.faults import Subject, working_on
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.metrics import Snapshot
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording, responses, statuses
from towline_operator.core.pools import (
    autoscaler,
    explain,
    feasibility,
    hosts,
    placement,
    specs,
    stealing,
    throttling,
    workers,
)
from towline_operator.core.queue import queues
from towline_operator.core.runs import (
    added_nodes,
    admission,
    approvals,
    open_items,
    refusals,
    removal,
    retention,
    reuse,
    starting,
    write_results,
)
from towline_operator.core.telemetry import spans

TICK_SECONDS = 0.05
_IDLE_TICK_SECONDS = 0.5
_SECONDS_EACH = 0.001
_SLOWEST_TICK = 1.0
_LONGEST_TICK = 2.0  # a longer gap was the operator's own absence, and counts against no worker
_GONE_SECONDS = 900.0


def _subject_of(event: events.Event) -> Subject:
    if isinstance(event, events.DispatchSeen):
        return event.dispatch.uid
    if isinstance(event, events.ChildRefused):
        return event.parent
    return getattr(event, "uid", None) or getattr(event, "worker", None)


class Scheduler:
    def __init__(self, config: Config) -> None:
        self.state = State(config)  # outside the core, only tests read it
        self._ticked: float | None = None

    @property
    def next_step(self) -> float:
        """When to call `step` again, even if nothing happens."""
        return self.state.now if self.state.unfinished else self._next_tick

    @property
    def _next_tick(self) -> float:
        """A tick looks at every run and worker, so it comes less often the more there are."""
        state = self.state
        crowded = _SECONDS_EACH * (len(state.runs) + len(state.workers))
        pause = min(max(TICK_SECONDS, crowded), _SLOWEST_TICK) if state.runs else _IDLE_TICK_SECONDS
        return (self._ticked or 0.0) + pause

    def step(self, now: float, happened: Iterable[events.Event] = ()) -> list[Command]:
        state = self.state
        state.now = now
        self._do_slices()
        for event in happened:
            with working_on(_subject_of(event)):
                self._apply(event)
        self._fire_timers()
        ticking = now >= self._next_tick
        if ticking:
            self._tick()
        if state.opened:
            children.reconcile(state)
            self._schedule(ticking)
        self._record(ticking)
        commands: list[Command] = [Send(worker, messages) for worker, messages in state.outbox.items()]
        commands += state.commands
        state.outbox, state.commands = {}, []
        return commands

    def abandon(self, now: float) -> list[Command]:
        """No operator will take up the runs that are left. Gives the spans that close their traces."""
        state = self.state
        state.now, state.commands = now, []
        for run in state.runs.values():
            spans.run_abandoned(state, run)
        return state.commands

    def explain(self, uid: str, task: str) -> tuple[list[str], NodeStatus] | None:
        """What a task of a live Dispatch waits for, and its status, which may be newer than its Node."""
        run = self.state.runs.get(uid)
        if run is None or run.graph is None or task not in run.graph.ids:
            return None
        node = run.nodes[run.graph.ids[task]]
        if node.flow.recorded:
            return None
        return explain.waiting_for(self.state, node), statuses.node_status(self.state, node)

    def running_items(self, uid: str) -> dict[str, dict[int, Record]]:
        """The records of the items that run now. The store gets those only when they end."""
        run = self.state.runs.get(uid)
        return snapshots.running_items(run) if run else {}

    def open_items(self, uid: str, task: str, token: str | None = None, *, running: bool = False) -> Progress:
        """How far an open forEach has come, and with `running`, which of its items have started."""
        return open_items.progress_of(self.state, uid, task, token, running=running)

    def has_unfinished_items(self, uid: str) -> bool:
        run = self.state.runs.get(uid)
        return run is not None and run.totals.items_finished < run.totals.items_total

    def is_finished(self, uid: str) -> bool:
        """Whether a Dispatch's final status is on record."""
        return uid in self.state.finished

    @property
    def is_recovering(self) -> bool:
        """Until `Recovered`, a step builds whole graphs, and may take seconds."""
        return not self.state.opened

    def node_count(self) -> int:
        """Of all runs that are live, or whose memory is still being freed."""
        runs = {*self.state.runs.values(), *self.state.unfinished.values()}
        return sum(len(run.nodes) for run in runs)

    def trace_id(self, uid: str) -> str | None:
        return self.state.runs[uid].trace.id if uid in self.state.runs else None

    def tasks_in(self, key: events.Key) -> list[Task] | None:
        """The tasks of live Dispatches that use a pool; None if nothing names it."""
        if (pool := self.state.pools.get(key)) is None:
            return None
        return [node.task for run in tuple(pool.runs) for node in run.tasks if node.pool is pool]

    def store_stalls(self) -> list[str]:
        """A sentence for each running job that waits for the store."""
        blockers = (each for run in tuple(self.state.runs.values()) for each in tuple(run.blockers.items()))
        return [text for cause, text in blockers if isinstance(cause, Job) and cause.worker]

    def snapshot(self) -> Snapshot:
        return snapshots.take(self.state)

    def blame(self, error: Exception) -> Command | None:
        """After `step` has raised: the command that counts the fault against its Dispatch or worker."""
        return blame.verdict(self.state, error)

    def _apply(self, event: events.Event) -> None:
        state = self.state
        match event:
            case events.WorkerSaid():
                workers.handle_messages(state, event)
            case events.NodeWritten():
                if node := self._answered(event.uid, event.node_id):
                    write_results.node_written(state, node, event.version)
            case events.NodeConflict():
                if node := self._answered(event.uid, event.node_id):
                    write_results.node_conflict(state, node, event.found)
            case events.WriteFailed(node_id=int(node_id)):
                if node := self._answered(event.uid, node_id):
                    responses.node_failed(state, node, event.reason)
            case events.WriteFailed() if run := state.runs.get(event.uid):
                responses.run_failed(state, run, event.reason)
            case events.DispatchWritten() if run := state.runs.get(event.uid):
                write_results.run_written(state, run)
            case events.DispatchSeen():
                admission.seen(state, event)
            case events.DispatchHeld():
                admission.held(state, event)
            case events.DispatchLoaded():
                admission.loaded(state, event)
            case events.GraphCompiled():
                starting.compiled(state, event)
            case events.DispatchDeleted():
                removal.deleted(state, event.uid)
            case events.NodeSeen():
                added_nodes.seen(state, event)
            case events.NodeDeleted():
                approvals.node_deleted(state, event)
            case events.AppliedListed():
                added_nodes.listed(state, event)
            case events.ItemsAdded():
                open_items.add(state, event)
            case events.ItemsCancelled():
                open_items.cancel(state, event)
            case events.ClientSeen():
                open_items.client_seen(state, event.uid)
            case events.LookedUp():
                reuse.looked_up(state, event)
            case events.ChildRefused():
                children.refused(state, event)
            case events.RequestFailing():
                refusals.note(state, event)
            case events.Archived():
                retention.archived(state, event.uid)
            case events.PoolSeen():
                specs.seen(state, event)
            case events.PoolDeleted():
                specs.deleted(state, event.pool)
            case events.HostsSeen():
                hosts.seen(state, event)
            case events.WorkerSeen():
                workers.seen(state, event)
            case events.WorkerEnded():
                workers.ended(state, event)
            case events.WorkerDisconnected():
                workers.disconnected(state, event)
            case events.Accepting():
                state.accepting = event.accepting
            case events.Recovered():
                state.opened = state.accepting = True
                state.throttles.took_over_at = state.now if state.config.epoch > 1 else 0.0

    def _answered(self, uid: str, node_id: int) -> Node | None:
        self.state.writes -= 1
        run = self.state.runs.get(uid)
        return run.nodes[node_id] if run else None

    def _do_slices(self) -> None:
        for work, run in list(self.state.unfinished.items()):
            with working_on(run.ref.uid):
                if not slices.advance(work):
                    del self.state.unfinished[work]

    def _fire_timers(self) -> None:
        state = self.state
        while state.timers and state.timers[0][0] <= state.now:
            due, sequence, subject = heapq.heappop(state.timers)
            with working_on((subject.node if isinstance(subject, Job) else subject).run.ref.uid):
                if isinstance(subject, Job):
                    if (
                        subject.state in (JobState.BACKOFF, JobState.WAITING_FOR_CHILD)
                        and subject.sequence == sequence
                    ):
                        retries.resume(state, subject)
                else:
                    recording.timer_fired(state, subject, due)

    def _tick(self) -> None:
        state = self.state
        elapsed = min(state.now - (self._ticked or state.now), _LONGEST_TICK)
        self._ticked = state.now
        while state.gone and next(iter(state.gone.values())) < state.now - _GONE_SECONDS:
            state.gone.popitem(last=False)
        if not state.opened:
            return
        workers.count_silence(state, elapsed)
        for run in list(state.runs.values()):
            with working_on(run.ref.uid):
                admission.tick(state, run)
                setups.retry_failed(state, run)
                open_items.count_silence(state, run, elapsed)
        admission.apply_concurrency_keys(state)
        throttling.tick(state)
        retention.tick(state)
        recording.write_early(state, elapsed)
        building = any(run.graph is None for run in state.unfinished.values())  # its nodes name pools
        for pool in list(state.pools.values()):
            if pool.missing_since is not None and not (pool.runs or pool.workers or building):
                del state.pools[pool.key]
            else:
                state.changed_pools[pool] = None

    def _schedule(self, ticking: bool) -> None:
        state = self.state
        if state.throttles.changed:
            throttling.let_through(state)
        changed, state.changed_pools = state.changed_pools, {}
        for pool in changed:
            if pool.unreported:
                continue  # any queued job may be one that such a worker holds
            setups.prepare_pool(state, pool)
            stealing.steal(state, pool, thorough=ticking)
            placement.place(state, pool)
            if ticking:
                stealing.reclaim(state, pool)
            if ticking or not pool.workers:
                feasibility.check(state, pool)
                autoscaler.scale(state, pool)
            queues.look_up(state, pool)
        state.changed_pools.clear()

    def _record(self, ticking: bool) -> None:
        state = self.state
        recording.write_nodes(state)
        if ticking:
            for run in state.runs.values():
                if run.graph or run.blockers or run.status.phase is not DispatchPhase.PENDING:
                    recording.write_run(state, run)
            recording.write_pools(state)
        urgent, state.urgent_runs = state.urgent_runs, {}
        for run in urgent:
            if run.ref.uid in state.runs:
                recording.write_run(state, run, urgent=True)
