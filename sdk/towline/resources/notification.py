"""An entry of a run's `notify`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from towline.resources.fields import Model, ObjectName
from towline.resources.task import Retries

Event = Literal["failed", "succeeded", "approval"]
ON_IN_YAML = "true"  # what kubectl makes of the key `on`, unless it is quoted


class UrlSource(Model):
    """Where a worker finds the webhook's URL: `secret` and `key`, or else `env`."""

    secret: ObjectName | None = None
    """A Secret that the pool's `secrets` lists."""
    key: Annotated[str, Field(max_length=253, pattern=r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$")] | None = None
    """The key in that Secret. A local run reads the environment variable of this name."""
    env: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")] | None = None
    """An environment variable of the pool's workers."""

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        if not (self.secret is None) == (self.key is None) != (self.env is None):
            raise ValueError("urlFrom takes either secret and key, or env")
        return self


class Notification(Model):
    """A webhook to which a worker posts JSON. If that fails, the run's outcome stays as it is."""

    on: list[Event] = Field(["failed"], min_length=1, max_length=3)
    """When: the run has failed or succeeded, or a task has begun to wait for approval."""
    url_from: UrlSource
    format: Literal["json", "slack"] = "json"
    """Towline's own JSON, or a message for one of Slack's incoming webhooks."""
    pool: ObjectName | None = None
    """The WorkerPool that posts it. Unset, that of a task that names none."""
    retries: Retries | None = None
    """As for a task, but `onError` is 4 unless it is set."""

    @model_validator(mode="before")
    @classmethod
    def _with_unquoted_on(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and ON_IN_YAML in fields and "on" not in fields:
            return {"on" if name == ON_IN_YAML else name: each for name, each in fields.items()}
        return fields
