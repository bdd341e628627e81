"""Reads `-p NAME=VALUE`: the text takes the type of the value that the workflow declares."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from towline.data import encoded
from towline.errors import InvalidWorkflow
from towline.manifest.contents import run_of_template
from towline.manifest.literals import literal_of
from towline.manifest.submission import Submission
from towline.protocol.references import key_of, suggest

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_EXPECTED: dict[type, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a finite number",
    list: 'a JSON list, such as [1, "two"]',
    dict: 'a JSON object, such as {"key": 1}',
}


def parse(assignments: Iterable[str], types: dict[str, type | None]) -> dict[str, Any]:
    """A parameter with no type takes JSON, or else the text as it is."""
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InvalidWorkflow(f"-p takes NAME=VALUE, not {assignment!r}")
        if name not in types:
            known = f"; the workflow has {', '.join(types) or 'none'}"
            raise InvalidWorkflow(f"-p names the unknown parameter {name!r}{suggest(name, types) or known}")
        kind = types[name]
        try:
            values[name] = _convert(text, kind)
        except (ValueError, LookupError, RecursionError):
            if kind is not None:
                raise InvalidWorkflow(f"parameter {name!r} takes {_EXPECTED[kind]}, not {text!r}") from None
            values[name] = text
    return values


def _convert(text: str, kind: type | None) -> Any:
    if kind is str:
        return text
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind is int:
        return int(text)
    if kind is float:
        return _finite(text)
    value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    if kind is not None and not isinstance(value, kind):
        raise ValueError(text)
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def type_of(value: Any) -> type | None:
    return type(value) if type(value) in (str, *_EXPECTED) else None


def override(submission: Submission, assignments: Iterable[str], floats: Collection[str] = ()) -> None:
    """Set parameters of a manifest. `floats` names those that take a float whatever they hold."""
    declared = submission.inherited_parameters | submission.spec.get("parameters", {})
    types = {name: float if name in floats else declared_type(value) for name, value in declared.items()}
    replace(submission, parse(assignments, types))


def run_with(template: dict[str, Any], assignments: Iterable[str]) -> Submission:
    """A run of a deployed template."""
    submission = Submission(run_of_template(template))
    submission.dispatch["metadata"].pop("namespace")
    submission.inherited_parameters = template["spec"].get("parameters", {})
    override(submission, assignments)
    return submission


def replace(submission: Submission, values: Mapping[str, Any]) -> None:
    own = submission.spec.get("parameters", {})
    declared = submission.inherited_parameters | own
    for name in values.keys() - declared.keys():
        known = f"; the workflow has {', '.join(declared) or 'none'}"
        raise InvalidWorkflow(f"there is no parameter {name!r}{suggest(name, declared) or known}")
    if values:
        given = {name: literal_of(value, submission) for name, value in values.items()}
        submission.spec["parameters"] = own | given
    if required := [name for name in submission.spec.pop("requiredParameters", ()) if name not in values]:
        submission.spec["requiredParameters"] = required  # a template's, less those that now have a value


def declared_type(template: Any) -> type | None:
    match key_of(template):
        case "$literal":
            return type_of(template["$literal"])
        case "$concat":
            return str
        case "$value":
            value = json.loads(template["$value"])
            return None if encoded.marker_of(value) else type_of(value)
    return type_of(template)
