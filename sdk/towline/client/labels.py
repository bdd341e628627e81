"""Kubernetes' labels and label selectors, which local runs have too."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from towline.errors import TowlineError
from towline.manifest import object_meta
from towline.protocol import names

_KEY = r"(?P<key>[^\s!=(),]+)"
_FORMS = (
    re.compile(rf"(?P<negation>!?)\s*{_KEY}"),
    re.compile(rf"{_KEY}\s*(?:==?|(?P<negation>!)=)\s*(?P<values>[^\s!=(),]*)"),
    re.compile(rf"{_KEY}\s+(?P<negation>not)?in\s*\((?P<values>[^()]*[^\s(),][^()]*)\)"),
)
_REQUIREMENT_END = re.compile(r",(?![^(]*\))")  # a comma outside parentheses


class Requirement(NamedTuple):
    """One part of a selector: a label has one of `values` or, with none, exists."""

    key: str
    values: frozenset[str] | None
    negated: bool = False

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated

    def __str__(self) -> str:
        if self.values is None:
            return "!" * self.negated + self.key
        if len(self.values) == 1:
            return f"{self.key}{'!' * self.negated}={min(self.values)}"
        return f"{self.key} {'not' * self.negated}in ({','.join(sorted(self.values))})"


def parse_selector(selector: str) -> list[Requirement]:
    """Unlike kubectl, this refuses an empty selector, which is mostly an unset shell variable."""
    return [_requirement(part.strip(), selector) for part in _REQUIREMENT_END.split(selector)]


def _requirement(text: str, selector: str) -> Requirement:
    if not (match := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)):
        forms = "KEY=VALUE, KEY!=VALUE, 'KEY in (A,B)', 'KEY notin (A,B)', KEY or '!KEY'"
        raise TowlineError(f"{selector!r} is not a label selector; write {forms}, with commas between them")
    listed = match.groupdict().get("values")
    values = None if listed is None else frozenset(map(str.strip, listed.split(",")))
    for value in values or [""]:
        check({match["key"]: value})
    return Requirement(match["key"], values, bool(match["negation"]))


def check(labels: Mapping[str, str]) -> None:
    for _, problem in object_meta.metadata_problems({"name": "run", "labels": dict(labels)}):
        raise TowlineError(problem)


def is_reserved(key: str) -> bool:
    return key.startswith(f"{names.GROUP}/")


def parse_assignments(options: Iterable[str]) -> dict[str, str]:
    """The labels that options such as `team=risk,env=staging` give to a new run."""
    labels = {}
    for assignment in (each for option in options for each in option.split(",")):
        key, equals, labels[key] = assignment.partition("=")
        if not equals:
            raise TowlineError(f"-l takes KEY=VALUE, not {assignment!r}")
        if is_reserved(key):
            raise TowlineError(f"the label {key!r} cannot be set: those of {names.GROUP} are Towline's own")
    check(labels)
    return labels
