"""The options of tasks and workflows, which are the fields of a manifest in snake_case."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypedDict

Duration = float | str | timedelta
Per = Literal["process", "worker", "host"]

_SHORT_FORMS = {"retries": "on_error", "gang": "size", "executor": "use", "throttle": "concurrency"}

# The keys inside these options are the user's own, so they are not converted to camelCase.
_USERS_KEYS = (
    "env",
    "custom",
    "labels",
    "options",
    "template",
    "capacity",
    "args",
    "kwargs",
    "inputs",
    "publish",
)


class Defaults(TypedDict, total=False):
    """The options that `defaults` can set. Keep them in step with `resources.task.TaskDefaults`."""

    retries: int | Mapping[str, Any]
    timeout: Duration | None
    env: Mapping[str, Any]
    executor: str | type | Mapping[str, Any] | None
    pool: str | None
    resources: Mapping[str, Any]
    placement: Mapping[str, Any]
    isolation: Literal["shared", "process", "pod"] | None
    image: str | None
    priority: int
    expected_duration: Duration | None
    stealable: bool
    cache: bool
    cache_ttl: Duration | None
    inputs: Mapping[str, Any]
    keep_workdir: Literal["never", "onFailure", "on_failure"]
    if_skipped: Literal["run", "skip"]


class TaskOptions(Defaults, total=False):
    """All the options of a task. Keep them in step with `resources.task.Task`."""

    name: str
    run_on: Literal["everyWorker", "everyHost", "every_worker", "every_host"] | None
    gang: int | Mapping[str, Any] | None
    throttle: int | Mapping[str, Any] | None
    group: str | None
    when: bool | None
    run_if: Literal["succeeded", "failed", "always"]
    tolerated_failures: int | str
    outputs: Mapping[str, str | os.PathLike[str]]
    publish: Mapping[str, Any]
    stdout: str | os.PathLike[str] | None
    service: bool | Mapping[str, Any] | None
    version: str | None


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
    fail_fast: bool
    timeout: Duration | None
    allocation: Mapping[str, Any] | None
    open: bool
    suspend: bool
    concurrency_key: str | None
    ttl_after_finished: Duration | None
    archive_after: Duration | None
    no_cache: bool
    refresh: Sequence[str]
    notify: Sequence[Mapping[str, Any]]
    defaults: Defaults
    setup: Sequence[Callable[..., Any] | SetupStep]
    pools: Mapping[str, Mapping[str, Any]]
    include: Sequence[str]
    namespace: str | None
    context: str | None
    local: bool
    workers: int | None
    slots: int | None


class ScheduleOptions(TypedDict, total=False):
    """The fields of a schedule. Keep them in step with `resources.schedule.DispatchScheduleSpec`."""

    cron: str | Sequence[str]
    timezone: str
    time_parameters: Mapping[str, Mapping[str, Any]]
    overlap: Literal["skip", "allow", "queue", "replace"]
    catch_up: Literal["none", "latest", "all"]
    suspend: bool
    start_at: str
    end_at: str
    keep: Mapping[str, int]


def check_names(given: Iterable[str], kind: type, subject: str) -> None:
    known = list(kind.__annotations__)
    for name in given:
        if name not in known:
            from towline.protocol.references import suggest

            hint = suggest(name, known) or f"; it takes {', '.join(known)}"
            raise TypeError(f"{subject} has no option {name!r}{hint}")


def as_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert options to the fields of a manifest, with the short forms written out."""
    fields = dict(options)
    for name, key in _SHORT_FORMS.items():
        if fields.get(name) is not None and not isinstance(fields[name], Mapping):
            fields[name] = {key: fields[name]}
    for name in ("run_on", "keep_workdir"):
        if isinstance(fields.get(name), str):
            fields[name] = _camel(fields[name])
    if isinstance(fields.get("service"), bool):
        fields["service"] = {} if fields["service"] else None
    outputs = fields.pop("outputs", None)
    if isinstance(outputs, Mapping):
        outputs = {name: _to_manifest(path) for name, path in outputs.items()}
    return dict(_to_manifest(fields)) | ({} if outputs is None else {"outputs": outputs})


def as_options(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Options from which `as_fields` makes these fields again."""
    return {re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", key): each for key, each in fields.items()}


def _to_manifest(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_to_manifest(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    return {
        _camel(str(key)): _plain(item) if key in _USERS_KEYS else _to_manifest(item)
        for key, item in value.items()
        if item is not None
    }


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def updated(fields: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` with these options merged in. An option that is None unsets its field."""
    unset = as_fields({name: True for name, value in options.items() if value is None})
    return {key: value for key, value in merge(fields, as_fields(options)).items() if key not in unset}


def merge(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Merge maps by key, as `spec.defaults` does.

    `executor` is replaced whole, since its options are its own.
    """
    merged = dict(earlier)
    for key, value in later.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both and key != "executor" else value
    return merged
