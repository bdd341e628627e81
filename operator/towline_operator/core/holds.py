"""What keeps a job from starting even beside a free slot."""

import math

from towline_operator.core.state import Job, Run, State, Step


def allowance(job: Job) -> float:
    """How many more jobs like this one `spec.parallelism` lets a run have with workers."""
    run = job.node.run
    return math.inf if run.parallelism is None or job.node.task.service else run.parallelism - run.held


def reason(job: Job) -> str | None:
    """What a job waits for, if no worker could change that."""
    if job.teardown:
        return None
    if job.node.run.paused:
        return "the Dispatch to be resumed"
    for service in job.node.services:
        attempt = service.jobs.get(None)
        if not service.outcome and not (attempt and attempt.step is Step.RUNNING and attempt.ready):
            return f"the service {service.task.name!r} to be ready again"
    return None


def update_pause(state: State, run: Run) -> None:
    """A run pauses with its parent. One that is being stopped does not: its `runIf` tasks must run."""
    runs = [run]
    for each in runs:
        parent = state.runs.get(each.parent.uid) if each.parent else None
        paused = not each.halted and (each.suspend or bool(parent and parent.paused))
        if paused != each.paused:
            each.paused = paused
            state.urgent_runs[each] = None
            state.changed_pools |= dict.fromkeys(each.pools)
            runs += [
                other for other in state.runs.values() if other.parent and other.parent.uid == each.ref.uid
            ]
