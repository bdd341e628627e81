"""Implements `towline list`."""

import sys
import time
from typing import Any

from rich.text import Text

from towline.cli.console import padded, plain_console, print_table
from towline.cli.options import Format
from towline.cli.terminal import MARKS, elapsed, print_data
from towline.client import previews, selecting, sizes
from towline.client.backend import Backend, Json, Snapshot
from towline.client.run_parameters import ParameterReader
from towline.errors import NotFound
from towline.protocol import limits
from towline.resources.fields import parse_time
from towline.text import byte_size, duration, one_line, say

_VALUE_CHARS = 40


def age(dispatch: Snapshot) -> str:
    return duration(time.time() - parse_time(dispatch.metadata["creationTimestamp"]))


def list_runs(
    backend: Backend, selector: selecting.Selector, every: bool, shown: set[str], output: Format | None
) -> None:
    """`shown` names the further columns: any of "size", "labels" and "parameters"."""
    runs = selecting.select(backend, selector, children=every)
    extras: list[Json] = [{} for _ in runs]
    if "size" in shown:
        found = sizes.stored_bytes(backend, runs)
        for run, extra in zip(runs, extras, strict=True):
            extra["storedBytes"] = found[run.uid]
    if "parameters" in shown:
        reader = ParameterReader(backend)
        for run, extra in zip(runs, extras, strict=True):
            try:
                extra["parameters"] = reader.read(run)
            except NotFound:  # it was deleted meanwhile
                extra["parameters"] = {}
    if output:
        print_data([run.to_json() | extra for run, extra in zip(runs, extras, strict=True)], output)
    elif not runs:
        say(f"there are no {'' if selector.is_empty else 'such '}runs in the namespace {backend.namespace!r}")
    else:
        rows = [_row(run, extra, "labels" in shown) for run, extra in zip(runs, extras, strict=True)]
        _print([tuple(rows[0]), *(tuple(row.values()) for row in rows)])


def _row(run: Snapshot, extra: Json, with_labels: bool) -> dict[str, str]:
    status = run.status
    row = {
        "NAME": run.name,
        "PHASE": status.phase.value,
        "TASKS": f"{status.tasks.succeeded}/{status.tasks.total}" if status.tasks.total else "-",
        "AGE": age(run),
        "DURATION": elapsed(status.started_at, status.finished_at, status.phase.terminal) or "-",
    }
    if "storedBytes" in extra:
        row["SIZE"] = "-" if extra["storedBytes"] is None else byte_size(extra["storedBytes"])
    if with_labels:
        row["LABELS"] = _assignments(run.labels, ",", 63)
    if "parameters" in extra:
        row["PARAMETERS"] = _assignments(extra["parameters"], " ", _VALUE_CHARS)
    return row | {"MESSAGE": limits.head(one_line(status.message or ""), 80)}


def _assignments(values: dict[str, Any], separator: str, length: int) -> str:
    pairs = (f"{one_line(name)}={previews.as_line(value, length)}" for name, value in values.items())
    return limits.head(separator.join(pairs), 240) or "-"


def _print(rows: list[tuple[str, ...]]) -> None:
    if not sys.stdout.isatty():
        return print_table(rows)
    table = Text()
    for name, phase, *rest in padded(rows):
        table.append(f"{name}  ").append(phase, MARKS.get(phase.rstrip(), ("", ""))[1])
        table.append(f"  {'  '.join(rest)}".rstrip() + "\n")
    plain_console().print(table, end="")
