"""The use of throttles. `queue.throttles` keeps it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from towline_operator.core.model.events import Key

if TYPE_CHECKING:
    from towline_operator.core.model.job import Job
    from towline_operator.core.model.node import Node
    from towline_operator.core.model.run import Run
    from towline_operator.core.model.worker import Worker

    # When its task became runnable, when its Dispatch was created, its rank and its sequence
    Waiter = tuple[float, float, tuple[int, float, int, int], int, Job]


@dataclass(slots=True, eq=False)
class Throttle:
    """One key of a namespace, or the throttle of one task that names none."""

    namespace: str
    key: str | None
    inherited: bool  # an earlier operator may have started jobs under it
    members: set[Node] = field(default_factory=set)  # the unfinished tasks that have it
    concurrencies: Counter[int] = field(default_factory=Counter)  # of the members
    rates: Counter[str] = field(default_factory=Counter)
    waiting: dict[Run, list[Waiter]] = field(default_factory=dict)  # heaps, oldest first
    holders: dict[Job, None] = field(default_factory=dict)  # in a pool's queue, or with a worker
    starting: set[Job] = field(default_factory=set)  # holders that are not known to have started
    starts: list[float] = field(default_factory=list)  # when each recent start became known, in order
    memory: float = 0.0  # for how many seconds a start may matter


@dataclass(slots=True)
class Throttles:
    by_key: dict[Key, Throttle] = field(default_factory=dict)
    in_use: dict[Throttle, None] = field(default_factory=dict)  # each tick looks at these
    changed: dict[Throttle, None] = field(default_factory=dict)
    # By namespace: the workers that may run jobs which no throttle counts, and when there last were any
    unaccounted: dict[str, set[Worker]] = field(default_factory=dict)
    accounted_at: dict[str, float] = field(default_factory=dict)
    took_over_at: float = 0.0  # from an earlier operator
