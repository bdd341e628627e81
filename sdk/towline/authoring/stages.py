"""`Pipeline` and `Stage`: order many tasks, with one dependency on a group for each stage."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from towline.authoring.tasks import Task, task
from towline.capture.decorated import building
from towline.errors import InvalidWorkflow

if TYPE_CHECKING:
    from towline.authoring.builder import Builder


class Block:
    """The tasks that are called inside a `with`. Outside a workflow they run there and then, in order."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"the name of a {type(self).__name__} is text, not {name!r}")
        self.name = name
        self.builder: Builder | None = None
        self.outer: Block | None = None
        self.prefix = ""  # put before the names of its tasks
        self.start: list[str] = []  # the tasks and groups that a task which is called now must follow
        self._members: dict[str, None] = {}  # the block ends when these tasks and groups have ended

    def __enter__(self) -> Self:
        if builder := building.get():
            if self.builder:
                raise InvalidWorkflow(
                    f"the {type(self).__name__} {self.name!r} was used before; make a new one"
                )
            self.builder, self.outer, builder.block = builder, builder.block, self
            if self.outer:
                self.prefix, self.start = self.outer.prefix, self.outer.start
            self._begin(builder)
        return self

    def __exit__(self, *_: object) -> None:
        if self.builder:
            self.builder.block = self.outer
            if self.outer and self._members:
                self.outer._add_inner(self)

    def _begin(self, builder: Builder) -> None:
        raise NotImplementedError

    def _add_inner(self, inner: Block) -> None:
        self._members |= inner._members

    @property
    def end(self) -> list[str]:
        """What a task must depend on, to follow this block."""
        return list(self._members) or self.start

    def admit(self, written: dict[str, Any]) -> None:
        """Add a task's definition to this block."""
        if "service" not in written:  # a service outlasts the tasks that use it, so nothing waits for it
            self._members[written.get("group") or written["name"]] = None


class Pipeline(Block):
    """The stages inside it run in order. Pipelines run side by side, and lend their names to their tasks."""

    def __init__(self, name: str = "pipeline") -> None:
        super().__init__(name)
        self.latest: Stage | None = None

    def _begin(self, builder: Builder) -> None:
        self.prefix = builder.names.take(f"{self.prefix}{self.name}", "pipeline") + "/"

    def _add_inner(self, inner: Block) -> None:
        if isinstance(inner, Stage):
            for name in self.start:  # the new stage follows these, and so stands for them
                self._members.pop(name, None)
            self.start, self.latest = inner.end, inner
        super()._add_inner(inner)


class Stage(Block):
    """The tasks inside it run side by side. Whatever follows it waits for them all."""

    def __init__(self, name: str = "stage") -> None:
        super().__init__(name)
        self._group = ""

    def _begin(self, builder: Builder) -> None:
        self._group = builder.names.take(f"{self.prefix}[{self.name}]")

    def admit(self, written: dict[str, Any]) -> None:
        if "service" not in written:
            written.setdefault("group", self._group)
        super().admit(written)

    def decide(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a task once this stage has ended, and before the next.

        If it returns a call of a workflow, that runs first, and its result becomes the task's.
        """
        deciding: Task[..., Any] = function if isinstance(function, Task) else task(function)
        if (builder := building.get()) is None:
            return deciding(*args, **kwargs)
        is_too_late = isinstance(self.outer, Pipeline) and self._members and self.outer.latest is not self
        if self.builder is not builder or builder.block is not self.outer or is_too_late:
            raise InvalidWorkflow(f"call decide() right after the `with` block of the stage {self.name!r}")
        with Stage(f"after {self.name}") as decision:
            decision.start = self.end
            result = deciding(*args, **kwargs)
        self._members = decision._members
        if isinstance(self.outer, Pipeline):
            self.outer.latest = self
        return result
