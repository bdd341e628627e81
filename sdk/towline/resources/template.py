"""A DispatchTemplate: a graph that is kept, to be run many times."""

from typing import Literal, Self

from pydantic import Field, model_validator

from towline.resources.dispatch import Access, SharedSpec
from towline.resources.fields import Message, Metadata, Model, Name, Status


class DispatchTemplateSpec(SharedSpec):
    """A Dispatch's spec, less the fields that belong to one run. An edit changes only later runs."""

    required_parameters: list[Name] = Field([], max_length=1024)
    """Parameters that each run must set. Their values here only show the type."""

    @model_validator(mode="after")
    def _has_tasks(self) -> Self:
        if bool(self.tasks) == (self.packed_tasks is not None):
            raise ValueError("a template needs at least one task, in either tasks or packedTasks")
        if unknown := [name for name in self.required_parameters if name not in self.parameters]:
            raise ValueError(f"requiredParameters names {unknown[0]!r}, which is not in parameters")
        return self


class DispatchTemplateStatus(Status):
    """Whether the template can be run."""

    observed_generation: int = 0
    """The generation that this status is about."""
    message: Message | None = None
    """Why a run of it would fail or wait."""
    access: Access | None = None
    """Where a client puts the objects in `spec.uploads`."""


class DispatchTemplate(Model):
    """A graph of tasks that Dispatches, tasks and schedules run by name."""

    api_version: Literal["towline.dev/v1alpha1"] = "towline.dev/v1alpha1"
    kind: Literal["DispatchTemplate"] = "DispatchTemplate"
    metadata: Metadata = Field(default_factory=Metadata)
    spec: DispatchTemplateSpec
    status: DispatchTemplateStatus | None = None
