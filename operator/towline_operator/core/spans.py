"""The spans of a Dispatch's trace. The operator emits them, so a lost attempt has one too."""

from towline import names
from towline.resources.node import Error
from towline_operator.core.commands import EmitSpan
from towline_operator.core.state import Job, Run


def _attributes(run: Run, more: dict[str, str | int | None]) -> dict[str, str | int | float]:
    given = {name: value for name, value in more.items() if value is not None}
    return {
        "towline.dispatch_id": run.ref.uid,
        "towline.dispatch_name": run.ref.name,
        "k8s.namespace.name": run.ref.namespace,
        **given,
    }


def of_attempt(job: Job, started: float, ended: float, error: Error | None) -> EmitSpan:
    node, run = job.node, job.node.run
    assert job.worker and job.assignment
    attributes = _attributes(
        run,
        {
            "towline.task_name": node.task.name,
            "towline.node_id": node.id,
            "towline.index": job.index,
            "towline.attempt": job.attempt,
            "towline.resource_name": names.resource_name(run.ref.uid, node.task.name, job.assignment),
            "towline.pool": node.pool.key.name,
            "k8s.pod.name": job.worker.name,
            "k8s.node.name": job.worker.host,
            "error.type": error.reason if error else None,
        },
    )
    message = error.message if error else None
    return EmitSpan(run.ref, job.assignment, node.task.name, started, ended, attributes, message)


def of_run(run: Run) -> EmitSpan:
    status, phase = run.status, str(run.status.phase)
    assert status.started_at is not None and status.finished_at is not None
    attributes = _attributes(run, {"towline.phase": phase, "towline.tasks": len(run.tasks)})
    error = None if phase == "Succeeded" else status.error.message if status.error else phase
    parent = (run.parent.uid, run.parent.assignment or "") if run.parent else None
    return EmitSpan(
        run.ref, "", run.ref.name, status.started_at, status.finished_at, attributes, error, parent
    )
