"""A WorkerPool: warm workers that come and go with the demand."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from towline.protocol import limits
from towline.resources.fields import (
    Condition,
    Duration,
    Message,
    Metadata,
    Model,
    ObjectName,
    Quantity,
    Status,
)
from towline.resources.task import Image, SetupStep

WORKER_CONTAINER = "worker"


def _check_requirement(text: str) -> str:
    if not re.fullmatch(_REQUIREMENT, text):
        raise ValueError(
            f"{text!r} is not a requirement such as numpy==2.1; give pip's options as variables in the "
            "template's env, such as PIP_INDEX_URL"
        )
    return text


_REQUIREMENT = r"^[A-Za-z0-9][ -~]*$"
Requirement = Annotated[
    str,
    Field(max_length=1024, json_schema_extra={"pattern": _REQUIREMENT}),
    AfterValidator(_check_requirement),
]


class WorkerPoolSpec(Model):
    """What the workers look like, and how many there may be."""

    template: dict[str, Any] = {}
    """A pod template. The container named `worker`, or else the first, runs the tasks."""
    slots: int = Field(1, ge=1, le=1024)
    """How many tasks a worker runs at once."""
    min_workers: int = Field(0, ge=0, le=limits.WORKERS)
    """Workers to keep even when idle. `kubectl scale` sets it."""
    max_workers: int = Field(10, ge=0, le=limits.WORKERS)
    """The most workers. Tasks with `isolation: pod` may have as many pods again."""
    idle_timeout: Duration = 60.0
    """How long a worker stays idle before it is removed."""
    pending_timeout: Duration = 900.0
    """How long work waits while no worker that could run it comes up, before it fails."""
    max_lifetime: Duration | None = None
    """A worker older than this takes no more tasks, and is replaced once it has finished its own."""
    secrets: list[ObjectName] = Field([], max_length=32)
    """The Secrets that tasks may name in `$secret`. They are mounted into each worker."""
    prefetch: Annotated[int, Field(ge=0, le=4096)] | None = None
    """How many tasks wait on a worker. Unset, one, or more when they are measured to be short."""
    stealing: bool = True
    """Whether waiting tasks move to workers with a free slot."""
    capacity: dict[str, Quantity] = Field({}, max_length=16)
    """Resources that each worker has, beside or in place of its container's limits."""
    requirements: list[Requirement] = Field([], max_length=256)
    """Packages that pip installs on each worker, before `setup`, such as `numpy==2.1`."""
    task_images: Annotated[list[Image], Field(max_length=64)] | None = None
    """The images that tasks may name; `*` is any text. Unset, all, or none where pools need approval."""
    source: Annotated[str, Field(max_length=limits.SOURCE_BYTES)] | None = None
    """A Python module whose functions `setup` can call."""
    setup: list[SetupStep] = Field([], max_length=32)
    """Steps that prepare each worker before it takes tasks."""

    @model_validator(mode="after")
    def _bounds_agree(self) -> Self:
        if self.min_workers > self.max_workers:
            raise ValueError("minWorkers must not exceed maxWorkers")
        return self


def worker_container(template: dict[str, Any]) -> dict[str, Any]:
    """The container of a pod template that runs the tasks; empty if the template has none."""
    containers: list[dict[str, Any]] = (template.get("spec") or {}).get("containers") or [{}]
    return next((each for each in containers if each.get("name") == WORKER_CONTAINER), containers[0])


class WorkerPoolStatus(Status):
    """The pool's workers and the work that waits for them."""

    workers: int = 0
    """Its pods."""
    ready: int = 0
    """Workers that take tasks."""
    busy: int = 0
    """Workers that hold a task."""
    queued: int = 0
    """Tasks and items that wait for a slot."""
    message: Message | None = None
    """Why workers cannot start."""
    selector: str | None = None
    """The label selector of its pods."""
    conditions: list[Condition] = Field([], max_length=8)
    """`Healthy` is false while workers cannot start."""


class WorkerPool(Model):
    """Warm worker pods, started and removed with the demand."""

    api_version: Literal["towline.dev/v1alpha1"] = "towline.dev/v1alpha1"
    kind: Literal["WorkerPool"] = "WorkerPool"
    metadata: Metadata = Field(default_factory=Metadata)
    spec: WorkerPoolSpec = Field(default_factory=WorkerPoolSpec)
    status: WorkerPoolStatus | None = None
