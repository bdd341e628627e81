"""In a worker's process: replaces the futures among an executor call's arguments with their results."""

from typing import Any

current: list[Any] = []
INITIALIZER_FAILED = "the executor's initializer failed"


def result_at(position: int) -> Any:
    """A future unpickles as a call of this. Stored calls name it, so it cannot move."""
    return current[position]
