"""The options of tasks and workflows: the fields of a manifest, spelt in snake_case."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypedDict

Duration = float | str | timedelta
Per = Literal["process", "worker", "host"]

_USERS_KEYS = frozenset(("env", "custom", "labels", "options", "template", "capacity", "args", "kwargs"))


class Defaults(TypedDict, total=False):
    retries: int | Mapping[str, Any]
    timeout: Duration | None
    env: Mapping[str, Any]
    executor: str | type | Mapping[str, Any] | None
    pool: str | None
    resources: Mapping[str, Any]
    placement: Mapping[str, Any]
    isolation: Literal["shared", "process", "pod"] | None
    priority: int
    expected_duration: Duration | None
    stealable: bool


class TaskOptions(Defaults, total=False):
    name: str
    run_on: Literal["everyWorker", "everyHost", "every_worker", "every_host"] | None
    gang: int | Mapping[str, Any] | None


@dataclass(frozen=True)
class SetupStep:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    per: Per


def setup_step(function: Callable[..., Any], /, *args: Any, per: Per = "process", **kwargs: Any) -> SetupStep:
    """A function or a command with its arguments, for a workflow's `setup`. `per` says how often it runs."""
    return SetupStep(function, args, kwargs, per)


class WorkflowOptions(TypedDict, total=False):
    name: str
    labels: Mapping[str, str]
    parallelism: int | None
    defaults: Defaults
    setup: Sequence[Callable[..., Any] | SetupStep]
    pools: Mapping[str, Mapping[str, Any]]
    include: Sequence[str]
    namespace: str | None
    context: str | None
    local: bool
    workers: int | None
    slots: int | None


def check_names(given: Iterable[str], kind: type, subject: str) -> None:
    known = list(kind.__annotations__)
    for name in given:
        if name not in known:
            from towline.references import suggest

            hint = suggest(name, known) or f"; it takes {', '.join(known)}"
            raise TypeError(f"{subject} has no option {name!r}{hint}")


def as_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """As a manifest spells them, with the short forms written out."""
    fields = dict(options)
    for name, key in (("retries", "on_error"), ("gang", "size"), ("executor", "use")):
        if fields.get(name) is not None and not isinstance(fields[name], Mapping):
            fields[name] = {key: fields[name]}
    if isinstance(fields.get("run_on"), str):
        fields["run_on"] = _camel(fields["run_on"])
    return dict(_respelt(fields))


def _respelt(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, list | tuple):
        return [_respelt(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    return {
        _camel(str(key)): item if key in _USERS_KEYS else _respelt(item)
        for key, item in value.items()
        if item is not None
    }


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def merge(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Maps merge by key, as they do with `spec.defaults`. One executor's options mean nothing to another."""
    merged = dict(earlier)
    for key, value in later.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both and key != "executor" else value
    return merged
