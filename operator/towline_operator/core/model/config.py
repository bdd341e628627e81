"""What differs between the places where the core runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Config:
    epoch: int
    tracing: bool = False
    after_crash: bool = False  # the operator before did not stop in good order
    sampler: Callable[[str, bool | None], bool] | None = None  # given a trace id, and the submitter's choice
    traced_items: int = 10_000  # of one forEach
    otel_variables: Mapping[str, str] = field(default_factory=dict, repr=False)  # for workers
    node_writes: int = 48  # in flight at once
    status_interval: float = 1.0  # between writes of a small Dispatch's status
    early_delay: float = 2.0  # how long a change waits before an unfinished Node is written
    early_rate: float = 20.0  # such writes a second, over all Dispatches
    worker_startup: float = 5.0  # until it is measured
    pod_gpus: int | None = None  # the most that a dedicated worker can have, if that is known
    worker_image: str | None = None  # of the pools whose templates name none
    sees_files: bool = False  # the engine has the same file system as the tasks
    approved_pools: bool = False  # a pool allows no task's image unless it says so
    wait_for_minimum: bool = False  # a pool's first task starts only once its `minWorkers` are ready
    archive_after: float | None = None  # unless a Dispatch says otherwise; None if Nodes are never archived
    finished_nodes: int = 20_000  # while more are kept, the oldest Dispatches are archived early
    ttl_after_finished: float | None = None  # unless a Dispatch says otherwise
