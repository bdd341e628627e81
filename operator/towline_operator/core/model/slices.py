"""Work on a large graph is done a slice in each step, so that it holds up no other run."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

SIZE = 50  # nodes of one run that a step builds, releases, skips, cancels or frees
COMPILED_TASKS = 500  # a spec with more, or with `packedTasks`, is compiled outside the core

T = TypeVar("T")
Slices = Iterator[None]  # a generator that yields between its slices


def each(items: Iterable[T], act: Callable[[T], object], size: int) -> Slices:
    for count, item in enumerate(items, 1):
        act(item)
        if count % size == 0:
            yield


def advance(work: Slices) -> bool:
    """Do the next slice. Return whether there may be more."""
    return next(work, False) is None
