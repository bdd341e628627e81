"""Generates the manual's reference from the resource models.

`python -m towline.resources.reference CHECKOUT` rewrites it.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter
from pydantic.json_schema import models_json_schema

from towline.protocol import names
from towline.resources.cel_rules import Schema
from towline.resources.crds import KINDS
from towline.resources.descriptions import Described
from towline.resources.fields import Duration, Quantity, format_duration

PATH = "docs/reference.md"

_INTRODUCTION = f"""\
<!-- Generated from sdk/towline/resources by `make crds`. Do not edit. -->

# Reference

Every field of the resources of `{names.API_VERSION}`. On a cluster, `kubectl explain dispatch.spec`
shows the same. [Workflows](workflows.md) and [Pools](pools.md) tell how the fields work together.

A *duration* is whole seconds, or text such as `500ms` or `1h30m`. A *quantity* is a number, or text such as
`500m` or `4Gi`. `spec.defaults` replaces the defaults of a task's fields."""
_STANDARD = ("apiVersion", "kind", "metadata")
_DURATION, _QUANTITY = (TypeAdapter(each).json_schema() for each in (Duration, Quantity))


def _is(schema: Schema, known: Schema) -> bool:
    return all(schema.get(key) == value for key, value in known.items())


def _range(schema: Schema) -> str:
    low, high = schema.get("minimum"), schema.get("maximum")
    if low is None:
        return ""
    return f", from {low:,}" if high is None else f", {low:,} to {high:,}"


def _type(schema: Schema, mentioned: list[str]) -> str:
    """Adds the models that it names to `mentioned`."""
    if choices := schema.get("anyOf"):
        return " or ".join(_type(each, mentioned) for each in choices if each != {"type": "null"})
    if reference := schema.get("$ref"):
        mentioned.append(model := reference.rpartition("/")[2])
        return f"[{model}](#{model.lower()})"
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if _is(schema, _DURATION):
        return "duration"
    if _is(schema, _QUANTITY) and "type" not in schema:
        return "quantity"
    if schema.get("x-kubernetes-int-or-string"):
        return "integer or string"
    if schema.get("format") == "date-time":
        return "time"
    if schema.get("type") in ("array", "object"):
        whole, part = ("list", "items") if schema["type"] == "array" else ("map", "additionalProperties")
        inner = schema.get(part)
        return f"{whole} of {_type(inner, mentioned)}" if inner and isinstance(inner, dict) else whole
    return str(schema.get("type", "any")) + _range(schema)


def _default(schema: Schema) -> str:
    value = schema.get("default")
    if value is None or value in ("", [], {}):
        return ""
    if _is(schema, _DURATION) and not isinstance(value, str):
        value = format_duration(value)
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _prose(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split())


def _table(fields: Schema, required: list[str], definitions: Schema, mentioned: list[str]) -> list[str]:
    rows = ["| Field | Type | Default | Meaning |", "|---|---|---|---|"]
    for name, field in fields.items():
        kind = _type(field, own := list[str]())
        meaning = _prose(field) or " ".join(_prose(definitions[model]) for model in own)
        cells = (f"`{name}`", kind, "required" if name in required else _default(field), meaning)
        rows.append(f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |")
        mentioned += own
    return rows


def _sections(model: str, definitions: Schema, placed: set[str]) -> Iterator[str]:
    """Yield a model's section, and then those of the models that it uses and that are not `placed` yet."""
    schema, mentioned = definitions[model], list[str]()
    fields = schema.get("properties", {})
    if kind := next((each for each in KINDS if each.model.__name__ == model), None):
        yield f"## {model}\n\n{_prose(schema)} `kubectl get {kind.plural}`, or `{kind.short}`."
        fields = {name: field for name, field in fields.items() if name not in _STANDARD}
        placed.discard(f"{model}Spec")
    else:
        yield f"### {model}\n\n{_prose(schema)}".strip()
    if not fields:
        yield f"One of {_type(schema, mentioned)}."
    elif model != "Task" and fields.items() <= definitions["Task"]["properties"].items():
        yield f"As in [Task](#task): {', '.join(f'`{name}`' for name in fields)}."
    else:
        yield "\n".join(_table(fields, schema.get("required", []), definitions, mentioned))
    for each in mentioned:
        if each not in placed:
            placed.add(each)
            yield from _sections(each, definitions, placed)


def text() -> str:
    _, whole = models_json_schema([(kind.model, "validation") for kind in KINDS], schema_generator=Described)
    definitions = whole["$defs"]
    resources = [kind.model.__name__ for kind in KINDS]
    placed = {f"{each}Spec" for each in resources}  # each below its own resource, whoever uses it first
    sections = [section for each in resources for section in _sections(each, definitions, placed)]
    return "\n\n".join([_INTRODUCTION, *sections]) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1], PATH).write_text(text())
