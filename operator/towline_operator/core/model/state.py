"""All that the core knows. The other packages are rules over this one object."""

from collections import OrderedDict
from dataclasses import dataclass, field

from towline.protocol import wire
from towline.resources.pool import WorkerPoolSpec, worker_container
from towline_operator.core.model import slices
from towline_operator.core.model.commands import Command
from towline_operator.core.model.config import Config
from towline_operator.core.model.events import Key, Taint
from towline_operator.core.model.job import Job
from towline_operator.core.model.metrics import Metrics
from towline_operator.core.model.node import Node
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import FinishedRun, Run
from towline_operator.core.model.throttle import Throttles
from towline_operator.core.model.worker import LinkState, Worker

_MERGED = (wire.Recorded, wire.Revoke, wire.Cancel)


@dataclass(slots=True)
class State:
    config: Config
    now: float = 0.0
    opened: bool = False  # what existed at start-up has been loaded
    accepting: bool = False  # workers could connect now
    sequence: int = 0

    runs: dict[str, Run] = field(default_factory=dict)  # by UID
    finished: dict[str, FinishedRun] = field(default_factory=dict)
    names: dict[Key, str] = field(default_factory=dict)  # the UID of each Dispatch
    delegations: dict[Key, Job] = field(default_factory=dict)  # jobs, by the child that each waits for
    pools: dict[Key, Pool] = field(default_factory=dict)
    workers: dict[Key, Worker] = field(default_factory=dict)
    hosts: dict[str, dict[str, str]] | None = None  # their labels; None if they cannot be read
    disruptions: dict[str, list[Taint]] = field(default_factory=dict)  # of the hosts that are about to go
    gone: OrderedDict[Key | str, float] = field(
        default_factory=OrderedDict
    )  # late events of these are ignored

    throttles: Throttles = field(default_factory=Throttles)
    archiving: set[str] = field(default_factory=set)
    retention_due: float = 0.0
    durations: OrderedDict[str, float] = field(default_factory=OrderedDict)  # by `Node.function`
    bandwidth: float = 100e6  # bytes a second from the store

    # What this step, or a later one, has yet to look at
    timers: list[tuple[float, int, Job | Node]] = field(default_factory=list)
    unfinished: dict[slices.Slices, Run] = field(default_factory=dict)  # each step does a slice of each
    changed_children: dict[Key, None] = field(default_factory=dict)
    changed_pools: dict[Pool, None] = field(default_factory=dict)
    urgent_runs: dict[Run, None] = field(default_factory=dict)  # whose status is written at once

    # Writes of Nodes
    due_runs: OrderedDict[Run, None] = field(default_factory=OrderedDict)
    writes: int = 0  # in flight
    awaited_at: dict[str, float] = field(default_factory=dict)  # the latest two runs with an awaited write
    active_nodes: OrderedDict[Node, float] = field(default_factory=OrderedDict)  # when to show their progress
    idle_nodes: OrderedDict[Node, float] = field(default_factory=OrderedDict)  # when to show that they wait
    early_budget: float = 0.0  # for those two kinds of write

    metrics: Metrics = field(default_factory=Metrics)
    commands: list[Command] = field(default_factory=list)
    outbox: dict[Key, list[wire.Outgoing]] = field(default_factory=dict)

    def next_sequence(self) -> int:
        self.sequence += 1
        return self.sequence

    def new_id(self) -> str:
        """An id that no operator has used or will use."""
        return f"{self.config.epoch}-{self.next_sequence()}"

    def in_slices(self, run: Run, work: slices.Slices) -> None:
        """Do the first slice now, and leave any others to later steps."""
        if slices.advance(work):
            self.unfinished[work] = run

    def pool(self, key: Key) -> Pool:
        """The pool of that name, or a placeholder for one that does not exist."""
        if key not in self.pools:
            self.pools[key] = Pool(key, WorkerPoolSpec(), missing_since=self.now)
        return self.pools[key]

    def image_of(self, pool: WorkerPoolSpec) -> str | None:
        return worker_container(pool.template).get("image") or self.config.worker_image

    def send(self, worker: Worker, message: wire.Outgoing) -> None:
        """A message to a disconnected worker is dropped: its next `Hello` shows what it lacks."""
        if worker.health.link is not LinkState.CONNECTED:
            return
        messages = self.outbox.setdefault(worker.key, [])
        last = messages[-1] if messages else None
        if type(last) is type(message) and isinstance(message, _MERGED) and isinstance(last, _MERGED):
            last.ids.extend(message.ids)
        else:
            messages.append(message)
