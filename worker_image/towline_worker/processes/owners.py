"""The owner of code and setup steps: either a Dispatch or the worker's pool."""

import asyncio
import os
from dataclasses import dataclass, field

from towline.protocol import wire

SharingKey = tuple[str, str]


@dataclass(slots=True, eq=False)
class Owner:
    """The agent's state for one Dispatch, or for the pool."""

    id: str  # the UID of a Dispatch, or `wire.POOL_SETUP`
    code: wire.Code
    steps: list[wire.SetupStep]
    name: str | None = None
    namespace: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    trace: str = ""
    sampled: bool = True
    scheduled_time: str | None = None
    requirements: list[str] = field(default_factory=list)  # only the pool has any

    tasks: dict[int, wire.DefineTask] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)  # counters with the scope "worker"
    ports: dict[int, int] = field(default_factory=dict)  # of services, by node

    setup: asyncio.Task[None] | None = None  # None until setup starts
    setup_error: str | None = None
    has_host_steps: bool = False  # whether this worker runs the `host` steps for its host

    process_steps: list[wire.Invocation] = field(init=False)
    token: str = field(init=False)  # a unique name, used for directories

    def __post_init__(self) -> None:
        self.process_steps = [step.invocation for step in self.steps if step.per == "process"]
        self.token = os.urandom(6).hex()

    @property
    def sharing_key(self) -> SharingKey:
        """Owners with equal keys can share a process: they have the same code and no `process` steps."""
        return self.code.id, self.token if self.process_steps else ""

    @property
    def is_preparing(self) -> bool:
        return self.setup is not None and not self.setup.done()
