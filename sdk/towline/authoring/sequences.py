"""`towline.zip`, `towline.product` and `towline.files`: what a task is mapped over."""

from __future__ import annotations

import builtins
import itertools
import os
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from towline import context
from towline.authoring import sent_files
from towline.authoring.pending import Pending
from towline.capture.decorated import building
from towline.data import globs
from towline.errors import InvalidWorkflow
from towline.protocol import combinations, limits

_ON_A_WORKER = (
    "tasks, and the bodies of deployed and child workflows, run on a worker, which lacks your files. "
    "Find them in a workflow that you run or submit, and pass them to tasks as arguments; or use a bucket"
)


class Combination:
    """A zip or a product in a workflow's body. Mapping over it sends its lists, and not its tuples."""

    def __init__(self, kind: str, lists: Iterable[Any]) -> None:
        self.kind, self.lists = kind, list(lists)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if any(isinstance(each, Pending) for each in self.lists):
            raise InvalidWorkflow(
                f"towline.{self.kind} of pending results goes only to task.starmap or task.map"
            )
        return (
            builtins.zip(*self.lists, strict=False) if self.kind == "zip" else itertools.product(*self.lists)
        )

    def __len__(self) -> int:
        return combinations.count(self.kind, list(map(len, self.lists)))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def zip(*lists: Iterable[Any]) -> Iterable[tuple[Any, ...]]:
    """As the built-in, for `starmap`, and for pending lists too. It ends with the shortest."""
    if not (lists and building.get()):
        return list(builtins.zip(*lists, strict=False))
    if any(isinstance(each, Pending) for each in lists):
        return Combination("zip", map(_listed, lists))
    rows = list(builtins.zip(*lists, strict=False))  # one of them may be endless
    return Combination("zip", ([row[place] for row in rows] for place in range(len(lists))))


def product(*lists: Iterable[Any]) -> Iterable[tuple[Any, ...]]:
    """As `itertools.product`, for `starmap`, and for pending lists too."""
    if not (lists and building.get()):
        return list(itertools.product(*lists))
    return Combination("product", map(_listed, lists))


def of_rows(rows: Iterable[Iterable[Any]]) -> Combination:
    """The zip that gives these rows."""
    listed = [tuple(row) for row in _listed(rows)]
    if len(widths := set(map(len, listed))) > 1 or widths == {0}:
        raise InvalidWorkflow(f"starmap takes items of one length, from 1 on, and not of {sorted(widths)}")
    return Combination("zip", map(list, builtins.zip(*listed, strict=True)))


def _listed(items: Iterable[Any]) -> Any:
    if isinstance(items, Pending | range):
        return items
    if isinstance(items, itertools.count | itertools.cycle):
        raise InvalidWorkflow(
            f"itertools.{type(items).__name__} is endless, and a pending list has no length yet; "
            "give a range or a list that is long enough"
        )
    if len(found := list(itertools.islice(items, limits.ITEMS + 1))) > limits.ITEMS:
        raise InvalidWorkflow(f"map() takes at most {limits.ITEMS:,} items, which is the limit")
    return found


def files(pattern: str | os.PathLike[str]) -> list[Path]:
    """The paths that a glob matches, sorted. A task that is given one of them finds a copy of that file."""
    if not (found := globs.matches(os.fspath(pattern))):
        if context.is_in_worker() and _is_importing():
            return _NotHere()
        why = f"; {_ON_A_WORKER}" if context.is_in_worker() else ""
        raise InvalidWorkflow(f"no file matches {os.fspath(pattern)!r} in {Path.cwd()}{why}")
    if builder := building.get():
        builder.files.of_body.update(dict.fromkeys(found, Path.cwd()))
    return sent_files.remember(found, Path.cwd())


def _is_importing() -> bool:
    """Whether the top of a module is running, other than that of the process's main program."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(
        each.f_code.co_name == "<module>" and each.f_globals["__name__"] != "__main__" for each in frames
    )


class _NotHere(list[Path]):
    """What `files` gives at the top of a module that a worker imports. Only a workflow's body may use it."""

    def _refuse(self, *_: object) -> NoReturn:
        raise InvalidWorkflow(f"towline.files found nothing: {_ON_A_WORKER}")

    __iter__ = __reversed__ = __len__ = __getitem__ = __contains__ = __add__ = __radd__ = __eq__ = _refuse
