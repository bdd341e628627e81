"""The options with which `list`, `cancel` and `delete` choose runs."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from towline.client.selecting import Selector


def _option(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help)


Phases = Annotated[
    list[str] | None, _option("--phase", metavar="PHASE", help="Only runs in this phase, such as Failed.")
]
LabelSelectors = Annotated[
    list[str] | None,
    _option("--selector", "-l", metavar="SELECTOR", help="Only runs with such labels, as for kubectl."),
]
Patterns = Annotated[
    list[str] | None,
    _option("--name", metavar="PATTERN", help="Only runs, or runs of workflows, so named. May hold *."),
]
Templates = Annotated[
    list[str] | None, _option("--template", metavar="NAME", help="Only runs of this template.")
]
Schedules = Annotated[
    list[str] | None, _option("--schedule", metavar="NAME", help="Only runs of this schedule.")
]
OlderThan = Annotated[
    str | None,
    _option("--older-than", metavar="AGE", help="Only runs created before this: 7d, or 2026-03-04."),
]
NewerThan = Annotated[str | None, _option("--newer-than", metavar="AGE", help="Only runs created since.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print what would be done, and change nothing.")]


def selector_of(
    phase: list[str] | None,
    labels: list[str] | None,
    name: list[str] | None,
    template: list[str] | None,
    schedule: list[str] | None,
    older_than: str | None,
    newer_than: str | None,
) -> "Selector":
    from towline.client.selecting import Selector

    return Selector.parse(
        phase=phase or None,
        labels=labels or None,
        name=name or None,
        template=template or None,
        schedule=schedule or None,
        older_than=older_than,
        newer_than=newer_than,
    )
