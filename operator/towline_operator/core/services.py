"""Services: started before their dependents, started again when they die, and stopped when not needed."""

from towline import encoded, limits
from towline.resources.node import Error, NodePhase, Record
from towline_operator.core import progress, recording, retries
from towline_operator.core.state import Job, Node, Run, State, Step

_FALSE_STARTS = 5  # in a row, each ending before the service was ready


def note_user(node: Node, parents: list[Node]) -> None:
    node.services = tuple(parent for parent in parents if parent.task.service)
    for service in node.services:
        service.users += not node.recorded
    if node.task.service:
        node.run.services.append(node)


def drop_user(state: State, node: Node) -> None:
    for service in node.services:
        service.users -= 1
    stop_unneeded(state, node.run)


def stop_unneeded(state: State, run: Run) -> None:
    if run.open:
        return  # a task that needs one may still come
    only_services = run.unrecorded == sum(not service.recorded for service in run.services)
    for node in run.services:
        assert node.task.service
        for_dependents = node.task.service.until == "dependents" and node.vertex.children
        if not (node.outcome or node.stopping or node.users) and (for_dependents or only_services):
            node.message = "it is no longer needed"
            phase = NodePhase.SUCCEEDED if node.address else NodePhase.SKIPPED
            progress.stop(state, node, Record(phase=phase, result=node.address or encoded.NULL, key=node.key))


def ready(state: State, job: Job, address: str) -> None:
    node = job.node
    if not node.task.service or job.step is not Step.RUNNING or job.ready or node.outcome or node.run.deleted:
        return
    job.ready, job.errors = True, 0
    state.tell(job, "Ready", address)
    state.changed_pools |= dict.fromkeys(node.run.pools)
    address = encoded.dumps(limits.head(address, 128))
    if node.address != address:
        node.address = address
        for child in node.children:
            child.definition = None
            for worker in child.pool.workers.values() if child.items else ():
                worker.defined.get(node.run.ref.uid, set()).discard(child.id)
    recording.must_write(state, node)


def may_restart(state: State, job: Job, error: Error) -> bool:
    job.error = error
    if error.reason == retries.LOST:
        job.losses += 1
        return job.node.task.retries.on_loss > 0
    job.errors += 1
    retries.back_off(state, job)
    return error.reason != "CodeError" and job.errors <= max(_FALSE_STARTS, job.node.task.retries.on_error)
