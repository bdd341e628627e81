"""What calling a task returns inside a workflow: a placeholder for a result that does not exist yet."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from towline.errors import InvalidWorkflow

if TYPE_CHECKING:
    from towline.authoring.builder import Builder


class NotKnownYet(InvalidWorkflow, TypeError):
    """A workflow's body used a task's result as if it were there."""


def _refusal(use: str, fix: str = "pass it to a task, and do this there") -> Callable[..., NoReturn]:
    def refuse(self: Pending, *_: object) -> NoReturn:
        raise NotKnownYet(
            f"the result of task {self._task!r} does not exist while the workflow is being built, "
            f"so it cannot be {use}; {fix}"
        )

    return refuse


class Pending:
    """It can be passed to tasks, indexed, and returned. Any other use is an error that names the fix."""

    __slots__ = ("_builder", "_path", "_task")

    def __init__(self, builder: Builder, task: str, path: tuple[str | int, ...] = ()) -> None:
        self._builder, self._task, self._path = builder, task, path

    def __repr__(self) -> str:
        return f"<result of {self._task}{''.join(f'[{step!r}]' for step in self._path)}>"

    def __getitem__(self, key: str | int) -> Pending:
        if type(key) not in (str, int):
            _refusal(f"indexed by a {type(key).__name__}, only by a string or an integer")(self)
        return Pending(self._builder, self._task, (*self._path, key))

    def after(self, *results: Any) -> Pending:
        """Make the task wait for these too."""
        self._builder.order(self, results)
        return self

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refusal(f"asked for .{name}")(self)

    __bool__ = _refusal("tested in `if` or `while`", "pass it to a task, and decide there")
    __iter__ = _refusal(
        "looped over or unpacked", "use task.map(result) to run a task for each item, or result[0] for a part"
    )
    __len__ = __contains__ = _refusal("looked into")
    __str__ = __format__ = _refusal("made into text")
    __index__ = __int__ = __float__ = __round__ = _refusal("used as a number")
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refusal("compared")
    __hash__ = _refusal("a key or a member of a set")
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refusal("computed with")
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __add__
    __neg__ = __abs__ = __matmul__ = __and__ = __or__ = __invert__ = __add__
    __await__ = _refusal("awaited", "pass it on as it is: a workflow is a plain `def`, even with async tasks")
    __reduce_ex__ = _refusal("kept inside an object", "pass it on its own, or in a plain list, tuple or dict")
