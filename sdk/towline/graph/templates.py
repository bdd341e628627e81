"""How a run uses templates: the spec that results, and what makes a set of templates unusable."""

import graphlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from towline.data import encoded
from towline.graph.packing import tasks_mentioning
from towline.protocol import formats
from towline.protocol.references import suggest
from towline.resources.problems import MOST_PROBLEMS, Invalid

Json = dict[str, Any]


class Use(NamedTuple):
    """A task, or with no `task` a whole Dispatch, that runs a template."""

    task: str | None
    template: str
    parameters: list[str]


@dataclass(frozen=True)
class Template:
    """One version of a DispatchTemplate."""

    uid: str
    generation: int
    spec: Json
    uses: tuple[Use, ...]

    @classmethod
    def of(cls, manifest: Json, stored_tasks: bytes | None = None) -> Self:
        metadata, spec = manifest["metadata"], manifest["spec"]
        return cls(metadata.get("uid", ""), metadata.get("generation", 1), spec, uses_in(spec, stored_tasks))


Templates = Mapping[str, Template]


def uses_in(spec: Json, stored_tasks: bytes | None = None) -> tuple[Use, ...]:
    """The uses of templates in a spec that may be invalid. Compiling it reports what is left out here."""
    if isinstance(name := spec.get("template"), str):
        return (Use(None, name, _keys(spec.get("parameters"))),)
    return tuple(
        Use(str(task.get("name")), task["template"], _keys(task.get("kwargs")))
        for task in tasks_mentioning("template", spec, stored_tasks)
        if isinstance(task["template"], str)
    )


def _keys(value: Any) -> list[str]:
    return list(value) if isinstance(value, dict) else []


def as_dispatch(template_spec: Json) -> Json:
    """A template's spec as that of a Dispatch, with the template's own parameters."""
    return {key: value for key, value in template_spec.items() if key != "requiredParameters"}


def expand(spec: Json, templates: Templates) -> Json:
    """A Dispatch's spec with its template filled in, if that is among `templates`."""
    if not isinstance(name := spec.get("template"), str) or name not in templates:
        return spec
    base = as_dispatch(templates[name].spec)
    merged = {"parameters": base.get("parameters", {}) | spec.get("parameters", {})}
    if "parent" in spec and "notify" in spec:  # a child tells of approvals as its parent would, too
        merged["notify"] = [
            *(each for each in base.get("notify", ()) if each not in spec["notify"]),
            *spec["notify"],
        ]
    return base | {key: value for key, value in spec.items() if key != "template"} | merged


def reached(uses: Iterable[Use], templates: Templates) -> list[str]:
    """The names that these uses lead to at any depth, including those that `templates` lacks."""
    found = list(dict.fromkeys(use.template for use in uses))
    seen = set(found)
    for name in found:
        for use in templates[name].uses if name in templates else ():
            if use.template not in seen:
                seen.add(use.template)
                found.append(use.template)
    return found


def check(uses: tuple[Use, ...], templates: Templates) -> None:
    """Raise `Invalid` for a cycle or a wrong parameter at any depth. A missing template is no error."""
    known = {name: templates[name] for name in reached(uses, templates) if name in templates}
    try:
        needs = {name: [use.template for use in template.uses] for name, template in known.items()}
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = " runs ".join(map(repr, reversed(error.args[1])))
        raise Invalid([(("spec",), f"templates form a cycle: {cycle}")]) from None
    problems = [text for use in uses for text in _parameter_problems(use, known)]
    for name, template in known.items():
        own = (text for use in template.uses for text in _parameter_problems(use, known))
        problems += (f"template {name!r}: {text}" for text in own)
    if problems:
        raise Invalid([(("spec",), text) for text in problems[:MOST_PROBLEMS]])


def _parameter_problems(use: Use, templates: Templates) -> Iterator[str]:
    if use.template not in templates:
        return
    spec, subject = templates[use.template].spec, f"task {use.task!r}: " if use.task else ""
    declared, given = spec.get("parameters", {}), set(use.parameters)
    for name in use.parameters:
        if name not in declared:
            hint = suggest(name, declared) or f"; it has {', '.join(declared) or 'none'}"
            yield f"{subject}the template {use.template!r} has no parameter {name!r}{hint}"
    for name in spec.get("requiredParameters", ()):
        if name not in given:
            yield f"{subject}the template {use.template!r} needs a value for the parameter {name!r}"


def versions(templates: Templates) -> dict[str, str]:
    """For each template, a digest of its spec and of those that it runs. There must be no cycle."""
    found: dict[str, str] = {}
    needs = {name: sorted({use.template for use in each.uses}) for name, each in templates.items()}
    for name in graphlib.TopologicalSorter(needs).static_order():
        parts = [templates[name].spec, *(found[each] for each in needs[name])]
        found[name] = encoded.digest_of(json.dumps(parts, sort_keys=True).encode())[:32]
    return found


def pack(templates: Templates) -> bytes:
    """The object in which a run keeps its templates."""
    records = {name: vars(template) for name, template in sorted(templates.items())}
    return json.dumps({"version": formats.TEMPLATES.version, "templates": records}).encode()


def unpack(data: bytes) -> dict[str, Template]:
    """Raises `NewerFormat`, or `ValueError` if the object is damaged."""
    try:
        record = json.loads(data)
        formats.TEMPLATES.check(record["version"])
        return {
            name: Template(each["uid"], each["generation"], each["spec"], tuple(map(Use._make, each["uses"])))
            for name, each in record["templates"].items()
        }
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{formats.TEMPLATES.name} is damaged: {error!r}") from None
