"""A task's `throttle`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from towline.protocol import limits
from towline.resources.fields import Model, Name, parse_duration

_RATE = r"^([1-9][0-9]{0,5})/([smhd])$"


def parse_rate(text: str) -> tuple[int, int]:
    """So many starts in so many seconds."""
    if not (match := re.fullmatch(_RATE, text)):
        raise ValueError(f"{text!r} is not a rate; write 1 to 999999 and /s, /m, /h or /d, as in 100/m")
    return int(match[1]), int(parse_duration(f"1{match[2]}"))


def _check_rate(text: str) -> str:
    parse_rate(text)
    return text


Rate = Annotated[str, Field(max_length=16, json_schema_extra={"pattern": _RATE}), AfterValidator(_check_rate)]


class Throttle(Model):
    """Bounds the attempts of this task's items or, with a `key`, of all tasks that name it."""

    key: Name | None = None
    """Shared by the whole namespace. The strictest figures of its unfinished tasks hold."""
    concurrency: Annotated[int, Field(ge=1, le=limits.TASKS)] | None = None
    """The most attempts that run at once."""
    rate: Rate | None = None
    """The most attempts that start in any second, minute, hour or day, such as 10/s or 100/m."""

    @model_validator(mode="after")
    def _has_a_figure(self) -> Self:
        if self.concurrency is None and self.rate is None:
            raise ValueError("a throttle needs concurrency or rate")
        return self
