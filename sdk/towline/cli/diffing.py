"""Implements `towline diff`."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.text import Text

from towline.cli.console import plain_console
from towline.cli.options import Format
from towline.cli.terminal import print_data
from towline.client import differences, previews
from towline.client.backend import Json
from towline.client.run import Run
from towline.protocol import limits
from towline.text import one_line, printable, say

_ROWS = 50
_ITEM_ROWS = 5
_VALUE_CHARS = 80
_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


def diff(first: Run[Any], second: Run[Any], every: bool, output: Format | None) -> None:
    for run in (first, second):
        if not (phase := run.snapshot.status.phase).terminal:
            say(f"{run.name} is still {phase}, so its tasks may yet change")
    found = differences.between(first, second)
    if output:
        return print_data(found, output)
    most, console = None if every else _ROWS, plain_console()
    sections = {
        "Parameters": [_change(each["name"], each) for each in found["parameters"]],
        "Code": [line for each in found["code"] for line in _code(each)],
        "Definitions": list(_rows(found["definitions"], most, _definition)),
        "Results": list(_rows(found["tasks"], most, lambda task: _task(task, every))),
    }
    console.print(f"{first.name} -> {second.name}", style="bold")
    for title, lines in sections.items():
        if lines:
            console.print(Text("\n  ").join([Text.assemble((f"\n{title}:", "bold")), *lines]))
    if not any(sections.values()):
        console.print("They have the same parameters, code and results.")
    elif not found["tasks"]:
        console.print("\nEvery task has the same result.")


def _rows(rows: list[Json], most: int | None, draw: Callable[[Json], Iterator[Text]]) -> Iterator[Text]:
    for row in rows[:most]:
        yield from draw(row)
    if most and len(rows) > most:
        yield Text(f"and {len(rows) - most:,} more, which --all shows")


def _change(label: str, sides: Json, show: Callable[[Any], str] = previews.as_literal) -> Text:
    a, b = (show(sides[side]) if side in sides else "(none)" for side in "ab")
    # Long values often share a prefix, so show them from just before the first difference.
    same = next((at for at, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), 0)
    if same > _VALUE_CHARS - 10:
        a, b = (f"…{each[same - 20 :]}" for each in (a, b))
    a, b = (limits.head(one_line(each), _VALUE_CHARS) for each in (a, b))
    return Text.assemble(one_line(label), ": ", (a, "red"), " -> ", (b, "green"))


def _code(change: Json) -> Iterator[Text]:
    for line in (change["diff"] or f"{one_line(change['file'])} differs").split("\n"):
        yield Text(printable(line), _COLOURS.get(line[:1], ""))


def _definition(change: Json) -> Iterator[Text]:
    yield _change(" ".join(filter(None, (change["task"], change["name"]))), change, repr)


def _task(task: Json, every: bool) -> Iterator[Text]:
    if not (count := task.get("itemCount")):
        yield _change(task["name"], task, _outcome)
        return
    yield Text(f"{one_line(task['name'])}: {count:,} {'item differs' if count == 1 else 'items differ'}")
    shown = task["items"][: None if every else _ITEM_ROWS]
    yield from (_change(f"  {task['name']}[{each['index']}]", each, _outcome) for each in shown)
    if count > len(shown):
        yield Text(f"  and {count - len(shown):,} more")


def _outcome(outcome: Json) -> str:
    if "result" not in outcome:
        return str(outcome["phase"]) + (f" ({outcome['error']})" if "error" in outcome else "")
    files = "".join(f", {name} {file}" for name, file in outcome.get("files", {}).items())
    return repr(outcome["result"]) + files
