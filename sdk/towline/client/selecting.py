"""Finds runs by their phase, labels, name, template, schedule and age."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any, Self

from towline.client import child_runs
from towline.client import labels as label_syntax
from towline.client.backend import Backend, Snapshot
from towline.client.connecting import connect
from towline.client.labels import Requirement
from towline.client.run import Run
from towline.errors import TowlineError
from towline.protocol import names
from towline.protocol.references import suggest
from towline.resources.dispatch import DispatchPhase
from towline.resources.fields import parse_duration, parse_time

AnyOf = str | Iterable[str] | None
Age = str | timedelta | date | None


@dataclass(frozen=True)
class Selector:
    """A run must meet every field that is set and, of a field's several values, any one."""

    phases: frozenset[DispatchPhase] = frozenset()
    labels: tuple[Requirement, ...] = ()  # all of them
    names: tuple[str, ...] = ()  # patterns, as in a shell
    templates: tuple[str, ...] = ()
    created_before: float | None = None
    created_after: float | None = None

    @classmethod
    def parse(
        cls,
        *,
        phase: AnyOf = None,
        labels: AnyOf | Mapping[str, str] = None,
        name: AnyOf = None,
        template: AnyOf = None,
        schedule: AnyOf = None,
        older_than: Age = None,
        newer_than: Age = None,
    ) -> Self:
        """None leaves a field out. An empty or malformed one raises `TowlineError`."""
        if isinstance(labels, Mapping):
            label_syntax.check(labels)
            labels = [f"{key}={value}" for key, value in labels.items()]
        selectors = _listed(labels, "label selector")
        required = [each for selector in selectors for each in label_syntax.parse_selector(selector)]
        if schedules := frozenset(map(names.label_value, _words(schedule, "schedule"))):
            for each in schedules:
                label_syntax.check({names.SCHEDULE_LABEL: each})
            required.append(Requirement(names.SCHEDULE_LABEL, schedules))
        return cls(
            frozenset(map(_phase, _words(phase, "phase"))),
            tuple(required),
            tuple(_words(name, "name")),
            tuple(_words(template, "template")),
            _instant(older_than),
            _instant(newer_than),
        )

    @property
    def is_empty(self) -> bool:
        return self == Selector()

    def matches(self, run: Snapshot) -> bool:
        labels = run.labels
        return (
            (not self.phases or run.status.phase in self.phases)
            and all(each.matches(labels) for each in self.labels)
            and (not self.names or any(_is_named(run, each) for each in self.names))
            and (not self.templates or run.template in self.templates)
            and (self.created_before is None or _created(run) < self.created_before)
            and (self.created_after is None or _created(run) >= self.created_after)
        )


def _created(run: Snapshot) -> float:
    return float(parse_time(run.metadata["creationTimestamp"]))


def _is_named(run: Snapshot, pattern: str) -> bool:
    return fnmatchcase(run.name, pattern) or run.name_stem == pattern


def _listed(given: AnyOf, field: str) -> list[str]:
    found = [] if given is None else [given] if isinstance(given, str) else list(given)
    if given is not None and not (found and all(map(str.strip, found))):
        raise TowlineError(f"the {field} to look for is empty")
    return found


def _words(given: AnyOf, field: str) -> list[str]:
    words = [word.strip() for each in _listed(given, field) for word in each.split(",")]
    return _listed(words or None, field)


def _phase(word: str) -> DispatchPhase:
    try:
        return DispatchPhase(word.capitalize())
    except ValueError:
        known = [each.value for each in DispatchPhase]
        hint = suggest(word.capitalize(), known) or f"; the phases are {', '.join(known)}"
        raise TowlineError(f"there is no phase {word!r}{hint}") from None


def _instant(age: Age) -> float | None:
    """A time without a zone is in this machine's."""
    if age is None:
        return None
    if isinstance(age, timedelta):
        return time.time() - age.total_seconds()
    if isinstance(age, datetime):
        return age.timestamp()
    if isinstance(age, date):
        age = age.isoformat()
    with suppress(ValueError, TypeError, OverflowError):
        # A number with no unit is refused: it would be seconds, where days were probably meant.
        if age[-1:] in ("s", "m", "h", "d"):
            return time.time() - parse_duration(age)
        return datetime.fromisoformat(age).timestamp()
    raise TowlineError(f"an age is a duration such as 90m or 7d, or a date such as 2026-03-04, not {age!r}")


def select(backend: Backend, selector: Selector, *, children: bool = False) -> list[Snapshot]:
    """The runs that match, oldest first. Child runs are left out, unless `children` is set."""
    found = backend.dispatches(",".join(map(str, selector.labels)))
    return [run for run in found if (children or not child_runs.parent_uid(run)) and selector.matches(run)]


def select_to_change(backend: Backend, selector: Selector) -> list[Snapshot]:
    """As `select`, for cancelling or deleting: it refuses a field that a slip has made too wide."""
    if selector.is_empty:
        raise TowlineError("name a run, or choose runs with options such as --phase, -l or --older-than")
    for pattern in selector.names:
        if not any(map(str.isalnum, pattern)):
            raise TowlineError(f"the name {pattern!r} fits any run; to choose them all, use --older-than 0s")
    if (selector.created_before or 0) > time.time():
        raise TowlineError("every run is older than a time in the future; for all, use --older-than 0s")
    runs = child_runs.root_runs(backend)
    chosen = list(filter(selector.matches, runs))
    by_stem = {run.name_stem for run in chosen if not any(fnmatchcase(run.name, p) for p in selector.names)}
    for name in set(selector.names) & by_stem & {run.name for run in chosen}:
        raise TowlineError(
            f"{name!r} is the name of one run, and of the workflow of others; "
            f"for that run, give its name without --name, and for the others use --name '{name}-?????'"
        )
    for each in (each for each in selector.labels if each.negated and chosen):
        if all(each.matches(run.labels) for run in runs):
            hint = suggest(each.key, {key for run in runs for key in run.labels} - {each.key})
            raise TowlineError(f"{str(each)!r} excludes no run{hint}; correct it, or leave it out")
    return chosen


def list_runs(
    *,
    phase: AnyOf = None,
    labels: AnyOf | Mapping[str, str] = None,
    name: AnyOf = None,
    template: AnyOf = None,
    schedule: AnyOf = None,
    older_than: Age = None,
    newer_than: Age = None,
    children: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    local: bool = False,
) -> list[Run[Any]]:
    """The handles of the runs that `towline list` shows with the same options, oldest first."""
    selector = Selector.parse(
        phase=phase,
        labels=labels,
        name=name,
        template=template,
        schedule=schedule,
        older_than=older_than,
        newer_than=newer_than,
    )
    backend = connect(local=local, namespace=namespace, context=context)
    return [Run(backend, each) for each in select(backend, selector, children=children)]
