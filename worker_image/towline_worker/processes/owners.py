"""What the agent knows of a Dispatch, or of its pool."""

import asyncio
import os
from dataclasses import dataclass, field

from towline import wire

Imprint = tuple[str, str]


@dataclass(slots=True, eq=False)
class Scope:
    id: str  # the UID of a Dispatch, or `wire.POOL_SETUP`
    code: wire.Code
    steps: list[wire.Step]
    name: str | None = None
    namespace: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    trace: str = ""
    sampled: bool = True
    requirements: list[str] = field(default_factory=list)  # of the pool

    tasks: dict[int, wire.DefineTask] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)  # those whose scope is the worker
    ports: dict[int, int] = field(default_factory=dict)  # of services, by node

    setup: asyncio.Task[None] | None = None  # under way, or over
    setup_error: str | None = None
    has_host_steps: bool = False  # whether this worker was chosen to run them

    process_steps: list[wire.Invocation] = field(init=False)
    token: str = field(init=False)  # unique, and fit for a file name

    def __post_init__(self) -> None:
        self.process_steps = [step.invocation for step in self.steps if step.per == "process"]
        self.token = os.urandom(6).hex()

    @property
    def imprint(self) -> Imprint:
        """What serving this scope leaves in a process. Scopes with the same imprint can share one."""
        return self.code.id, self.token if self.process_steps else ""

    @property
    def is_preparing(self) -> bool:
        return self.setup is not None and not self.setup.done()
