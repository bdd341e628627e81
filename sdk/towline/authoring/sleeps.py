"""`towline.sleep`: a task that only waits."""

from __future__ import annotations

import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Unpack

from towline.authoring.options import Duration, TaskOptions
from towline.authoring.tasks import Task


@dataclass(frozen=True, eq=False)
class Sleep:
    """The function of a task with `sleep`. Outside a workflow it waits here."""

    seconds: float

    def __call__(self) -> None:
        time.sleep(self.seconds)


def sleep(duration: Duration, /, *, after: Any = (), **options: Unpack[TaskOptions]) -> Any:
    """Add a task that waits, holding no worker. It starts after the results in `after`, and gives None.

    pause = towline.sleep("10m", after=deploy())
    verify.after(pause)()
    """
    from towline.resources.fields import parse_duration  # it needs pydantic, which a worker may lack

    seconds = parse_duration(duration.total_seconds() if isinstance(duration, timedelta) else duration)
    options.setdefault("name", "sleep")
    return Task(Sleep(seconds), options).after(after)()
