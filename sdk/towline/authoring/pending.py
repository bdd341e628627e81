"""What calling a task returns inside a workflow: a placeholder for a result that does not exist yet."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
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


def plain_scalar(value: Any) -> Any:
    """A NumPy scalar as Python's own, and any other value as it is."""
    numpy = sys.modules.get("numpy")
    return value.item() if numpy and isinstance(value, numpy.generic) else value


def _comparison(operator: str) -> Callable[..., Any]:
    def compare(self: Pending, other: Any) -> Condition:
        return Condition(self, "compared", operator, [self, plain_scalar(other)])

    return compare


def _junction(operator: str) -> Callable[..., Any]:
    def join(self: Pending, other: Any) -> Condition:
        if not isinstance(other := plain_scalar(other), Pending | bool):
            _refusal("computed with")(self)
        operands: list[Any] = []
        for each in (self, other):  # a long chain stays flat, since nesting has a limit
            operands += (
                each._operands if isinstance(each, Condition) and each._operator == operator else [each]
            )
        return Condition(self, "computed with", operator, operands)

    return join


class Pending:
    """It can be passed to tasks, indexed, returned, and compared for `when`. With an annotation, it can be
    unpacked and asked for fields.

    Any other use is an error that names the fix.
    """

    __array_priority__ = 100  # a NumPy number on the left of an operator leaves the operation to this class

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

    def __invert__(self) -> Condition:
        return Condition(self, "computed with", "not", [self])

    def __getattr__(self, name: str) -> Pending:
        if name.startswith("_"):
            raise AttributeError(name)
        if not self._builder.types.has_field(self._task, self._path, name):
            fix = "do this in a task, or annotate the result as a dataclass or named tuple with that field"
            _refusal(f"asked for .{name}", fix)(self)
        return self[name]

    def __iter__(self) -> Iterator[Pending]:
        if (length := self._builder.types.length(self._task, self._path)) is None:
            _refusal(
                "looped over or unpacked",
                "use task.map(result) to run a task for each item, or result[0] for a part; "
                "to unpack it, annotate the task as returning tuple[A, B]",
            )(self)
        return (self[position] for position in range(length))

    __bool__ = _refusal("tested in `if` or `while`", "pass it to a task, and decide there")
    __len__ = __contains__ = _refusal("looked into")
    __str__ = __format__ = _refusal("made into text")
    __index__ = __int__ = __float__ = __round__ = _refusal("used as a number")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")
    __lt__, __le__, __gt__, __ge__ = (
        _comparison("lt"),
        _comparison("le"),
        _comparison("gt"),
        _comparison("ge"),
    )
    __and__ = __rand__ = _junction("all")
    __or__ = __ror__ = _junction("any")
    __hash__ = _refusal("a key or a member of a set")
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refusal("computed with")
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __add__
    __neg__ = __abs__ = __matmul__ = __add__
    __await__ = _refusal("awaited", "pass it on as it is: a workflow is a plain `def`, even with async tasks")
    __reduce_ex__ = _refusal("kept inside an object", "pass it on its own, or in a plain list, tuple or dict")


class Condition(Pending):
    """What comparing results gives, or combining them with `&`, `|` and `~`. Only `when` takes it."""

    __slots__ = ("_operands", "_operator", "_use")

    def __init__(self, first: Pending, use: str, operator: str, operands: list[Any]) -> None:
        super().__init__(first._builder, first._task)
        self._use: str = first._use if isinstance(first, Condition) else use
        self._operator, self._operands = operator, operands

    def __repr__(self) -> str:
        return f"<condition on the result of {self._task}>"

    def _refuse(self, *_: object) -> NoReturn:
        fix = "there, combine conditions with &, | and ~. Or pass it to a task, and do this there"
        _refusal(f"{self._use}, except in a task's `when`", fix)(self)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __bool__ = __getitem__ = __iter__ = __str__ = __format__ = __reduce_ex__ = after = _refuse
