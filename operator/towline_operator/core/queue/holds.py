"""What keeps a job from starting even beside a free slot."""

import math

from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.worker import Worker


def allowance(job: Job) -> float:
    """How many more jobs like this one `spec.parallelism` lets a run have with workers."""
    run = job.node.run
    return (
        math.inf
        if run.control.parallelism is None or job.node.task.service
        else run.control.parallelism - run.share.taken
    )


def allows(job: Job, worker: Worker) -> bool:
    """Whether `spec.parallelism` lets this worker have the job."""
    if allowance(job) >= 1:
        return True
    return job.node.vertex.is_open and job.node.run.share.open_items[worker] >= worker.slots


def allows_move(job: Job, thief: Worker) -> bool:
    """An item that waits behind another of its run would take one more slot elsewhere."""
    if not job.node.vertex.is_open or allows(job, thief):
        return True
    return job.worker is not None and job.node.run.share.open_items[job.worker] <= job.worker.slots


def reason(job: Job) -> str | None:
    """What a job waits for that no worker could provide, such as a resume or a service."""
    if job.node.run.control.deleted:
        return "its turn to be cancelled"
    if job.teardown:
        return None
    if job.node.run.control.paused:
        return "the Dispatch to be resumed"
    if job.node.run.control.halted and job.node.task.run_if == "succeeded" and not job.node.task.service:
        return "its turn to be cancelled"
    for service in job.node.progress.services:
        attempt = service.jobs.get(None)
        if not service.progress.outcome and not (
            attempt and attempt.state is JobState.RUNNING and attempt.ready
        ):
            return f"the service {service.task.name!r} to be ready again"
    return None
