"""How a Dispatch becomes a run."""

from typing import Any

from towline.graph import stored_digest
from towline.protocol import limits
from towline.resources.dispatch import DispatchPhase, DispatchSpec, DispatchStatus
from towline.resources.problems import Invalid, validate
from towline_operator.core.model.commands import ListApplied, LoadDispatch
from towline_operator.core.model.events import DispatchHeld, DispatchLoaded, DispatchSeen, Key
from towline_operator.core.model.run import Run, RunHistory, RunShare
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.runs import (
    added_nodes,
    approvals,
    retention,
    sleeps,
    starting,
    suspension,
    templates,
    termination,
)
from towline_operator.core.telemetry import notices, spans

_READ_FIRST = ("parent", "packedTasks", "uploads", "parallelism", "retryOf")
_UPLOADS, _CONCURRENCY_KEY = "uploads", "turn"
_NEVER_SERVED = 1 << 62  # with this, fair sharing serves new runs first, in the order of arrival


def seen(state: State, event: DispatchSeen) -> None:
    """Admit a new Dispatch, or apply the mutable fields of a known one."""
    ref, spec = event.dispatch, event.spec
    if ref.uid in state.gone:
        return
    if finished := state.finished.get(ref.uid):
        retention.update(finished, spec)
        return
    run = state.runs.get(ref.uid) or _admit(state, event)
    if run is None:
        return
    spec = templates.inherited(run.status) | spec
    was_closed = run.spec.get("open") is False
    run.spec = spec if run.graph is None else {name: spec.get(name) for name in run.spec}
    _set_limits(run, spec)
    run.control.suspend = bool(spec.get("suspend"))
    suspension.update_pause(state, run)
    state.changed_pools |= dict.fromkeys(run.pools)
    if run.added.open and spec.get("open") is False and not was_closed:
        state.commands.append(
            ListApplied(ref, closing=True)
        )  # the watch may not have delivered the last Nodes yet
    if spec.get("cancel"):
        run.control.cancel = True
        termination.halt(state, run)


def _set_limits(run: Run, spec: dict[str, Any]) -> None:
    run.control.parallelism = spec.get("parallelism")
    run.control.timeout = retention.duration_in(spec, "timeout")
    run.control.client_token = spec.get("clientToken")
    run.control.client_timeout = retention.duration_in(spec, "clientTimeout")


def _admit(state: State, event: DispatchSeen) -> Run | None:
    ref, spec = event.dispatch, event.spec
    key = Key(ref.namespace, ref.name)
    state.names[key] = ref.uid
    state.changed_children[key] = None
    status = DispatchStatus.salvage(event.status)
    if status.phase.terminal:
        retention.track(state, ref, spec, status)
        return None
    trace = spans.trace_of(state, ref, spec)
    status.trace_id = trace.id
    share, history = (
        RunShare(served=state.next_sequence() - _NEVER_SERVED),
        RunHistory((status.phase, status.message)),
    )
    run = Run(ref, spec, status, event.created, trace, share, history)
    state.runs[ref.uid] = run
    begun = status.phase is not DispatchPhase.PENDING
    problem = _read_early_fields(state, run, begun)
    if status.notify:  # an earlier operator has refused it, and may not have told of that yet
        state.commands.append(LoadDispatch(ref, [], [], not state.opened, None, False, begun))
        return run
    if problem:
        termination.reject(state, run, "Invalid", problem)
        return run
    if begun:
        notices.recovered(state, run)
    uploads = [] if begun else list(spec.get("uploads") or ())
    if uploads:
        run.blockers[_UPLOADS] = "waiting for the submitter to upload code and data"
        state.urgent_runs[run] = None  # the submitter needs `status.access` for that
    closed = spec.get("open") is False
    objects = list(filter(None, (stored_digest(spec), status.counters)))
    load = LoadDispatch(ref, uploads, objects, not state.opened, spec.get("retryOf"), closed, begun, spec)
    load.templates = status.templates.digest if status.templates else None
    state.commands.append(load)
    return run


def _read_early_fields(state: State, run: Run, begun: bool) -> str | None:
    """Read the fields that are needed before the graph is compiled. Return the problem, if any."""
    first = {name: run.spec[name] for name in _READ_FIRST if run.spec.get(name) is not None}
    try:
        run.parent = validate(DispatchSpec, {"open": True} | first).parent
        size = limits.stored_size(run.spec)
    except Invalid as invalid:
        return str(invalid)
    except RecursionError:
        return f"values are nested more than {limits.NESTING} deep, which is the limit"
    recording.pace_status_writes(state, run, size)
    return None if begun else limits.oversized(size, limits.SPEC_BYTES)


def held(state: State, event: DispatchHeld) -> None:
    if run := state.runs.get(event.uid):
        run.blockers.pop(_UPLOADS, None)
        for each in _with_parent(state, run):
            each.blockers[run.ref] = event.reason


def _with_parent(state: State, run: Run) -> list[Run]:
    return [run, parent] if run.parent and (parent := state.runs.get(run.parent.uid)) else [run]


def end_hold(state: State, run: Run) -> None:
    for each in _with_parent(state, run):
        each.blockers.pop(run.ref, None)


def loaded(state: State, event: DispatchLoaded) -> None:
    """Go on once the engine has read the uploads and any Nodes of an earlier operator."""
    run = state.runs.get(event.uid)
    if run is None or run.status.phase.terminal:
        return
    run.blockers.pop(_UPLOADS, None)
    end_hold(state, run)
    if event.error:
        termination.reject(state, run, "CannotLoad", event.error)
        return
    if event.templates:
        try:
            templates.record(run, event.templates)
        except Invalid as invalid:
            termination.reject(state, run, "Invalid", str(invalid))
            return
        _set_limits(run, run.spec)
    run.loaded = event
    is_new = run.status.phase is DispatchPhase.PENDING
    if is_new and _concurrency_key(state, run):
        return  # see `apply_concurrency_keys`
    if is_new and event.templates:
        _start_once_recorded(state, run)  # or a restart could finish the run with a later version
    else:
        starting.start(state, run)


def _start_once_recorded(state: State, run: Run) -> None:
    run.status.phase = DispatchPhase.RUNNING
    state.urgent_runs[run] = None


def _concurrency_key(state: State, run: Run) -> Key | None:
    """The `concurrencyKey` that a run must wait for. A child need not wait for one that an ancestor holds."""
    key, above = None if run.status.notify else run.spec.get("concurrencyKey"), run
    for _ in range(run.parent.depth if key and run.parent else 0):
        above = state.runs.get(above.parent.uid, above) if above.parent else above
        if above is not run and above.spec.get("concurrencyKey") == key:
            return None
    return Key(run.ref.namespace, str(key)) if key else None


def apply_concurrency_keys(state: State) -> None:
    """For each `concurrencyKey`, let one run go on: the one that has started, or else the oldest."""
    queues: dict[Key, list[Run]] = {}
    for run in state.runs.values():
        if key := _concurrency_key(state, run):
            queues.setdefault(key, []).append(run)
    for runs in queues.values():
        first = min(runs, key=lambda run: (run.status.phase is DispatchPhase.PENDING, run.created))
        for run in runs:
            if run is not first and run.loaded:
                run.blockers[_CONCURRENCY_KEY] = (
                    f"waiting for {first.ref.name}, which has the same concurrencyKey"
                )
        if first.loaded and first.status.phase is DispatchPhase.PENDING and not first.control.cancel:
            first.blockers.pop(_CONCURRENCY_KEY, None)
            _start_once_recorded(state, first)


def tick(state: State, run: Run) -> None:
    """Apply a cancel that came before the start and the run's timeout, and end sleeps and approvals."""
    if run.status.phase.terminal:
        return
    if run.graph is None and run.control.cancel and run.status.phase is DispatchPhase.PENDING:
        termination.finish(
            state, run, DispatchPhase.CANCELLED
        )  # it is still waiting for uploads or its concurrencyKey
    termination.check_deadline(state, run)
    if run.control.sleeping or run.control.unstarted_sleeps:
        sleeps.tick(state, run)
    if run.approvals.asked or run.approvals.unasked:
        approvals.tick(state, run)
    if run.control.halted:
        added_nodes.close(state, run)
