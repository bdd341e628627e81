"""`towline.template`: a task that runs a DispatchTemplate as its child workflow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from towline.authoring.options import TaskOptions
from towline.authoring.tasks import Task
from towline.context import NotInTask, task_metadata
from towline.data import values
from towline.errors import InvalidWorkflow


@dataclass(frozen=True, eq=False)
class TemplateChild:
    """What a task returns to run a template."""

    name: str
    parameters: Mapping[str, Any]

    def __towline_dispatch__(self, directory: Path) -> tuple[dict[str, Any], dict[str, Path]]:
        parts = {name: values.encode(value, directory) for name, value in self.parameters.items()}
        spec = {"template": self.name, "parameters": {name: {"$value": parts[name].text} for name in parts}}
        return spec, {digest: path for part in parts.values() for digest, path in part.objects.items()}


def as_child(name: str, /, **parameters: Any) -> TemplateChild:
    """The function of every task with `template`. Cache keys name it, so it cannot move."""
    return TemplateChild(name, parameters)


@dataclass(frozen=True, eq=False)
class TemplateFunction:
    """What `towline.template` makes a task of."""

    name: str
    positional: tuple[str, ...]

    def parameters(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if len(args) > len(self.positional):
            raise TypeError(
                f"the template {self.name!r} takes its parameters by keyword; to pass one by position, "
                f"as map does, name it: towline.template({self.name!r}, PARAMETER)"
            )
        return dict(**dict(zip(self.positional, args, strict=False)), **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> TemplateChild:
        try:
            task_metadata()
        except NotInTask:
            raise InvalidWorkflow(
                f"the template {self.name!r} has no code here; start its workflow with run() or submit()"
            ) from None
        return TemplateChild(self.name, self.parameters(args, kwargs))


def template(name: str, /, *positional: str, **options: Unpack[TaskOptions]) -> Task[..., Any]:
    """A task that runs the deployed template `name`, and gives its result. Its keywords are the parameters.

    `positional` names the parameters that may be given by position:

    totals = towline.template("load", "day").map(days, table="sales")
    """
    options.setdefault("name", name)
    return Task(TemplateFunction(name, positional), options)
