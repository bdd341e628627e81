"""An approval: what a task asks, the request in its Node's status, and the decision in that Node's spec."""

import json
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from towline.protocol import limits
from towline.resources.fields import Message, Model, Name, Status, Time

Approvers = Annotated[list[Name], Field(max_length=64)]


class Approval(Model):
    """In place of `call` or `command`: wait for a person, on no worker. The result is {by, at, value}."""

    message: Any = ""
    """What the approver is asked: text, a reference, or a `$concat` of those."""
    approvers: Approvers = []
    """The users and groups who may decide. If empty, anyone who may patch the task's Node."""


class ApprovalRequest(Status):
    """What an approval asks, and whom. It is there from the moment at which the task starts to wait."""

    message: Message | None = None
    """What the approver is asked."""
    approvers: Approvers | None = None
    """The users and groups who may decide."""
    expires_at: Time | None = None
    """When the task fails, unless someone has decided."""


class Decision(Model):
    """The answer to an approval. It can be set once, while the task waits."""

    approved: bool
    """True lets the run go on, and false fails the task."""
    by: Name
    """Your user name, as `kubectl auth whoami` prints it. The API server refuses any other."""
    value: Any = None
    """Any JSON of up to 2 KiB, which becomes `value` in the task's result."""
    reason: Message | None = None
    """Why it is rejected."""

    @model_validator(mode="after")
    def _fits_in_a_result(self) -> Self:
        try:
            size = len(json.dumps(self.value, separators=(",", ":"), allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"value is not JSON: {error}") from None
        if size > limits.DECISION_BYTES:
            raise ValueError(f"value takes {size:,} bytes, and the limit is {limits.DECISION_BYTES:,}")
        if limits.is_too_deep(self.value):
            raise ValueError(f"value is nested more than {limits.NESTING} deep, which is the limit")
        return self
