"""Services: started before their dependents, started again when they die, and stopped when not needed."""

from towline.data import encoded
from towline.protocol import limits
from towline.resources.node import Error, NodePhase, Record
from towline_operator.core.inputs import definitions
from towline_operator.core.jobs import progress, retries
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.telemetry import timeline

_FAILED_STARTS = 5  # in a row, each ending before the service was ready


def add_dependent(node: Node, parents: list[Node]) -> None:
    node.progress.services = tuple(parent for parent in parents if parent.task.service)
    for service in node.progress.services:
        service.progress.dependents += not node.flow.recorded
    if node.task.service:
        node.run.totals.services.append(node)


def remove_dependent(state: State, node: Node) -> None:
    for service in node.progress.services:
        service.progress.dependents -= 1
    stop_unneeded(state, node.run)


def stop_unneeded(state: State, run: Run) -> None:
    if run.added.open:
        return  # a task that needs one may still come
    left = run.unrecorded - run.unrecorded_notifications
    only_services = left == sum(not service.flow.recorded for service in run.totals.services)
    for node in run.totals.services:
        assert node.task.service
        for_dependents = node.task.service.until == "dependents" and node.vertex.children
        if not (node.progress.outcome or node.progress.stopping or node.progress.dependents) and (
            for_dependents or only_services
        ):
            node.progress.message = "it is no longer needed"
            phase = NodePhase.SUCCEEDED if node.progress.address else NodePhase.SKIPPED
            progress.stop(
                state,
                node,
                Record(phase=phase, result=node.progress.address or encoded.NULL, key=node.inputs.retry_key),
            )


def ready(state: State, job: Job, address: str) -> None:
    """Record the address of a service that has become ready."""
    node = job.node
    if (
        not node.task.service
        or job.state is not JobState.RUNNING
        or job.ready
        or node.progress.outcome
        or node.run.control.deleted
    ):
        return
    job.ready, job.errors = True, 0
    timeline.add_event(state, job, "Ready", address)
    state.changed_pools |= dict.fromkeys(node.run.pools)
    address = encoded.dumps(limits.head(address, 128))
    if node.progress.address != address:
        node.progress.address = address
        for child in node.children:
            definitions.invalidate(child)
            for worker in child.pool.workers.values() if child.progress.items else ():
                worker.assigned.defined.get(node.run.ref.uid, set()).discard(child.id)
    recording.request_write(state, node)


def may_restart(state: State, job: Job, error: Error) -> bool:
    """Count a service's failure, and return whether it is started again."""
    job.error = error
    if error.reason == retries.LOST:
        job.losses += 1
        return job.node.task.retries.on_loss > 0
    job.errors += 1
    retries.back_off(state, job)
    return error.reason != "CodeError" and job.errors <= max(_FAILED_STARTS, job.node.task.retries.on_error)
