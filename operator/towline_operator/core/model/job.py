"""A job is what a slot runs: a plain task, or one item of a task with items. It outlives its attempts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from towline.protocol import wire
from towline.resources.node import Error, LostAttempt, PastAttempt, Record, Steal
from towline_operator.core.model.events import Key
from towline_operator.core.model.job_states import TRANSITIONS, JobState

if TYPE_CHECKING:
    from towline_operator.core.model.node import Node
    from towline_operator.core.model.pool import JobQueue
    from towline_operator.core.model.worker import Worker


class Needs(NamedTuple):
    """Jobs with equal needs are eligible for the same workers."""

    amounts: tuple[tuple[str, float], ...] = ()
    workers: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()
    labels: tuple[tuple[str, str], ...] = ()
    free_slot: bool = False  # the job never waits in a worker's queue
    alone: bool = False  # no other job may run on its worker
    pod: bool = False  # it needs a dedicated worker
    image: str | None = None
    secrets: frozenset[str] = frozenset()
    services: tuple[int, ...] = ()
    protocol: int = wire.OLDEST_PROTOCOL  # the lowest in which it can be described to a worker
    own: tuple[int, int | str | None] | None = None  # set if it has rules that no other job shares


PLAIN = Needs()
PLAIN_OPEN = Needs(protocol=wire.OPEN_ITEMS_PROTOCOL)  # of an item of an open forEach


@dataclass(slots=True, eq=False)
class PendingSteal:
    """A steal, from the request to the job's worker until the job is with another."""

    source: str
    reason: str
    asked_at: float
    thief: Worker | None  # None sends the job back to the pool's queue


@dataclass(slots=True, eq=False)
class Job:
    node: Node
    index: int | None
    state: JobState = JobState.NEW  # changed only by `move_to`
    needs: Needs = PLAIN
    own_objects: dict[str, int] | None = None  # its node's objects with those of its item, if that has any

    # Retries
    attempt: int = 1
    errors: int = 0
    losses: int = 0
    error: Error | None = None
    retry_at: float | None = None
    memory: float | None = None  # raised after it has run out
    alone: bool = False  # it ran out of memory beside other jobs
    teardown: LostAttempt | None = None  # while set, the job's work is to tear that lost attempt down
    teardowns_lost: int = 0
    was_lost: bool = False  # with a worker; from then on it never runs in a batch

    # While it is queued
    queue: JobQueue | None = None
    sequence: int = 0  # renewed at each move, so that older entries in heaps and writes are seen to be stale
    unschedulable_since: float | None = None  # no worker that could run it has been up since then
    pod: Worker | None = None  # the dedicated worker that was started for it

    # While a worker has it
    assignment: str | None = None
    worker: Worker | None = None
    cost: float = 0.0  # its expected seconds, as counted in `worker.assigned.work`
    started: float | None = None  # by the worker's clock
    running_since: float = 0.0  # by the operator's clock
    cancelled: bool = False
    withdrawn: bool = False  # its client has cancelled it, which holds if it comes back unstarted
    ready: bool = False  # of a service
    pending_steal: PendingSteal | None = None

    # While it waits for its gang or its child Dispatch
    success: Record | None = None
    ended: tuple[Record, Error | None] | None = None  # a gang member's attempt, until all have ended
    child_seen: bool = False

    # For the cache
    fingerprint: str | None = None  # of the files at its Paths, before it ran
    versions: str | None = None  # of the objects at its URLs, as its worker found them
    reusable: tuple[wire.Reusable, ...] = ()  # earlier outcomes, for its worker to check
    revision: str | None = None  # of the worker on which it succeeded
    ignored_index: bool = False  # its result would have been the same at any position

    # For its record
    queued_at: float | None = None  # of an item that became runnable later than its task
    requeued_at: float = 0.0  # for its latest retry
    history: list[PastAttempt] | None = None
    steal: Steal | None = None  # the latest, of an item

    def move_to(self, state: JobState) -> None:
        """Apply a transition of `TRANSITIONS`. A finished job leaves its node."""
        if state not in TRANSITIONS[self.state] and state is not self.state:
            raise RuntimeError(f"a job cannot go from {self.state.name} to {state.name}")
        self.state = state
        if state is JobState.FINISHED:
            self.node.jobs.pop(self.index, None)

    @property
    def objects(self) -> dict[str, int] | None:
        """The size of each stored object that it reads."""
        return self.own_objects or self.node.inputs.objects

    @property
    def child_key(self) -> Key:
        assert self.success and self.success.child
        return Key(self.node.run.ref.namespace, self.success.child.name)
