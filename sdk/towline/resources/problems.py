"""Turns validation failures into sentences that name the task, the field and the fix."""

import json
import typing
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from towline.protocol import limits, yaml_hints
from towline.protocol.references import suggest

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]
MOST_PROBLEMS = 1_000  # then the search for more stops
_SHOWN = 10


class Invalid(ValueError):
    """A resource cannot run as written. Each problem has its place in the resource."""

    def __init__(self, problems: Sequence[tuple[Location, str]]) -> None:
        self.problems = list(problems)
        more = [f"and {len(problems) - _SHOWN} more"] if len(problems) > _SHOWN else []
        super().__init__("; ".join([text for _, text in problems[:_SHOWN]] + more))


def validate(model: type[M], data: Any, at: Location = (), subject: str = "") -> M:
    """Read `data`, which stands at `at` in a resource, as the API server spells it."""
    try:
        return model.model_validate(data, by_name=False)
    except ValidationError as invalid:
        problems = []
        for error in invalid.errors(include_url=False)[:MOST_PROBLEMS]:
            location, text = error["loc"], error["msg"].removeprefix("Value error, ")
            where = location
            if error["type"] == "extra_forbidden":
                where, field = location[:-1], str(location[-1])
                text = f"unknown field {field!r}{suggest(field, _fields_at(model, where))}"
            elif error["type"].endswith("_type") or error["type"] == "literal_error":
                text += _given(error["input"], error["type"] == "string_type")
                if location[-1:] == ("command",) and isinstance(error["input"], str):
                    text += '; write [echo, hello], or for a shell [sh, -c, "..."]'
            place = [part for part in (subject, *_describe(data, where)) if part]
            problems.append(((*at, *location), ": ".join([*place, text])))
        raise Invalid(problems) from None


def _given(value: Any, needs_text: bool) -> str:
    if isinstance(value, str):
        return f", not the text {limits.head(value, 60)!r}"
    if isinstance(value, int | float):
        return f", not {json.dumps(value)}" + f"{yaml_hints.hint(value)}; put it in quotes" * needs_text
    return ""


def _describe(data: Any, location: Location) -> tuple[str, str]:
    """The task that `location` lies in, if it has a name, and the way from there."""
    task, steps = "", []
    for step in location:
        try:
            data = data[step]
        except (LookupError, TypeError):
            data = None
        steps.append(f"[{step}]" if isinstance(step, int) else f".{step}")
        if steps[-2:-1] == [".tasks"] and isinstance(data, dict) and isinstance(data.get("name"), str):
            task, steps = f"task {data['name']!r}", []
    return task, "".join(steps).lstrip(".")


def _fields_at(model: type[BaseModel], location: Location) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    steps = [step for step in location if isinstance(step, str)]
    if not steps:
        return list(fields)
    inner = _model_in(fields[steps[0]].annotation) if steps[0] in fields else None
    return _fields_at(inner, tuple(steps[1:])) if inner else []


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
