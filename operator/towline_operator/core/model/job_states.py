"""The life of a job. `python -m towline_operator.core.model.job_states` prints its page of the docs."""

from enum import Enum, auto


class JobState(Enum):
    __hash__ = object.__hash__  # an Enum hashes its name in Python code, and each transition looks one up

    NEW = auto()
    CHECKING_CACHE = auto()
    THROTTLED = auto()
    QUEUED = auto()
    RESERVED = auto()  # it has a slot, and is sent once its start is recorded
    SENT = auto()  # a worker has it, and has not said that it has started
    RUNNING = auto()
    RECORDING = auto()  # the end of an attempt that is not its outcome is being written
    BACKOFF = auto()
    WAITING_FOR_CHILD = auto()
    WAITING_FOR_GANG = auto()  # to start together with the other members
    MEMBER_SUCCEEDED = auto()  # its gang succeeds or fails as a whole
    FINISHED = auto()


_STOPPED = "it is stopped"
_ADOPTED = "a worker reports that an earlier operator had sent it"
_RESTORED = "a restarted operator finds it so in its Node"

# For each state, the states that may follow, and when. Staying in a state is always allowed.
TRANSITIONS: dict[JobState, dict[JobState, str]] = {
    JobState.NEW: {
        JobState.CHECKING_CACHE: "its task has `cache`, or takes a `Path`",
        JobState.QUEUED: "its task's dependencies are met",
        JobState.WAITING_FOR_GANG: "it is a gang member other than the first, which queues for all",
        JobState.RECORDING: "a retry reuses the workflow that it returned",
        JobState.FINISHED: "a retry reuses its outcome, or its client cancels it",
        JobState.SENT: _ADOPTED,
        JobState.RUNNING: _RESTORED,
        JobState.BACKOFF: _RESTORED,
        JobState.WAITING_FOR_CHILD: _RESTORED,
    },
    JobState.CHECKING_CACHE: {
        JobState.QUEUED: "the cache misses",
        JobState.RECORDING: "a retry reuses the workflow that it returned",
        JobState.FINISHED: f"the cache hits, or {_STOPPED}",
        JobState.SENT: _ADOPTED,
    },
    JobState.QUEUED: {
        JobState.SENT: "a worker has a free slot, or room in its queue",
        JobState.THROTTLED: "it has yet to pass its `throttle`, or its run cannot start it for now",
        JobState.RESERVED: "its start must be recorded first: `onLoss: 0`, an executor, a rank or a service",
        JobState.FINISHED: _STOPPED,
    },
    JobState.THROTTLED: {
        JobState.QUEUED: "its throttle has room, and no older job waits",
        JobState.SENT: _ADOPTED,
        JobState.FINISHED: _STOPPED,
    },
    JobState.RESERVED: {
        JobState.SENT: "its start is recorded",
        JobState.QUEUED: "its worker leaves",
        JobState.WAITING_FOR_GANG: "the worker of a member of its gang leaves",
        JobState.FINISHED: _STOPPED,
    },
    JobState.SENT: {
        JobState.RUNNING: "its worker says that it has started, or that it has ended in a batch",
        JobState.QUEUED: "it is stolen or handed back, or its worker is lost; this costs no retry",
        JobState.RECORDING: "its worker is lost after its start was recorded",
        JobState.WAITING_FOR_GANG: "it is a gang member, and is handed back or lost",
        JobState.FINISHED: f"{_STOPPED}, or it is lost with no retry left",
    },
    JobState.RUNNING: {
        JobState.FINISHED: "it succeeds, or fails with no retry left",
        JobState.RECORDING: "it fails or is lost and may run again, or it returns a workflow",
        JobState.MEMBER_SUCCEEDED: "it is a gang member, and succeeds",
        JobState.WAITING_FOR_GANG: "it is a gang member, and fails or is lost",
        JobState.SENT: "its worker connects again, and has not started it",
        JobState.QUEUED: "its worker connects again without it, or is lost during a teardown",
    },
    JobState.RECORDING: {
        JobState.BACKOFF: "the write succeeds, and a backoff applies",
        JobState.QUEUED: "the write succeeds; a lost attempt's executor is torn down first",
        JobState.WAITING_FOR_CHILD: "the write succeeds, and it had returned a workflow",
        JobState.WAITING_FOR_GANG: "the write succeeds, and it is a gang member other than the first",
        JobState.FINISHED: _STOPPED,
    },
    JobState.BACKOFF: {
        JobState.QUEUED: "the time is up",
        JobState.SENT: _ADOPTED,
        JobState.WAITING_FOR_GANG: "the time is up, and it is a gang member other than the first",
        JobState.FINISHED: _STOPPED,
    },
    JobState.WAITING_FOR_CHILD: {
        JobState.FINISHED: "its child Dispatch succeeds, or fails with no retry left",
        JobState.RECORDING: "its child Dispatch fails, and it may run again",
    },
    JobState.WAITING_FOR_GANG: {
        JobState.RESERVED: "there are slots for all members",
        JobState.RECORDING: "the gang starts again, or its lost attempt needs a teardown",
        JobState.FINISHED: f"the gang has no retry left, or {_STOPPED}",
    },
    JobState.MEMBER_SUCCEEDED: {
        JobState.FINISHED: f"all members have succeeded, or {_STOPPED}",
        JobState.WAITING_FOR_GANG: "another member has failed",
    },
    JobState.FINISHED: {},
}


_PAGE = """# The states of a job

A job is what a slot runs: a plain task, or one item of a task. `make crds` writes this page from
`operator/towline_operator/core/model/job_states.py`, and `Job.move_to` allows no other transition.

| A job that is | Becomes | When |
|---|---|---|
"""


def markdown() -> str:
    def words(state: JobState) -> str:
        return state.name.lower().replace("_", " ")

    rows = (
        f"| {'' if place else words(old)} | {words(new)} | {when} |"
        for old, following in TRANSITIONS.items()
        for place, (new, when) in enumerate(following.items())
    )
    return _PAGE + "\n".join(rows) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
