"""Prints `towline report` as text."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from towline.cli.progress import counts
from towline.cli.terminal import MARKS
from towline.profile.report import Report, condensed
from towline.protocol import limits
from towline.text import byte_size, duration, one_line, shorten

Json = dict[str, Any]

_PARTS = {
    "running": ("running", "green"),
    "waiting": ("waiting", "white"),
    "queueing": ("queueing", "yellow"),
    "podStart": ("pod start", "magenta"),
    "transfer": ("transfer", "cyan"),
    "setup": ("setup", "blue"),
    "retries": ("retries", "red"),
    "scheduling": ("scheduling", "bright_black"),
}
_ALWAYS_SHOWN = ("running", "queueing", "podStart", "transfer")
_BAR = 24
_PATH_ROWS = 12
_ROWS = 8
_WIDTH = 110


def show(report: Report, every: bool) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    data, status = report.data, report.history.snapshot.status
    mark, colour = MARKS[status.phase]
    took = (
        f" {'in' if status.phase.terminal else 'for'} {duration(data['seconds'])}: {counts(status)}".rstrip(
            ": "
        )
    )
    title = Text.assemble(
        (f"{mark} ", colour), (data["dispatch"]["name"], "bold"), (f" {status.phase}", colour)
    )
    console.print(title + took, soft_wrap=True)
    has_own_cause = status.phase == "Failed" and all(each["tolerated"] for each in data["failures"])
    if data["dispatch"]["message"] and (has_own_cause or not data["failures"]):
        console.print(one_line(data["dispatch"]["message"]))
    for heading, lines in (
        ("What failed", _failures(data, report.failures if every else data["failures"][:_ROWS])),
        ("Where the time went", _time(data)),
        ("Critical path", _path(data)),
        ("Slots", _slots(data)),
        ("CPU and memory", _resources(data, console, every)),
        ("What would have made it shorter", _advice(data, console)),
        ("Notes", (line for note in data["notes"] for line in _wrapped(Text(note), console, 0))),
    ):
        if found := list(lines):
            console.print(f"\n{heading}", style="bold")
            for line in found:
                line.rstrip()
                console.print(Text("  ") + line, soft_wrap=True)


def _wrapped(text: Text, console: Console, indent: int) -> list[Text]:
    return [Text(" " * indent) + line for line in text.wrap(console, max(20, console.width - 2 - indent))]


def _name(row: Json, data: Json) -> str:
    child = "" if row["dispatch"] == data["dispatch"]["name"] else f"{row['dispatch']}/"
    return one_line(child + shorten(row["task"])) + ("" if row["index"] is None else f"[{row['index']}]")


def _bar(share: float, colour: str) -> Text:
    filled = round(min(share, 1) * _BAR)
    return Text.assemble(("█" * filled, colour), ("·" * (_BAR - filled), "dim"))


def _failures(data: Json, shown: list[Json]) -> Iterator[Text]:
    for each in shown:
        message = limits.head(one_line(each["message"].partition("\n")[0]), 160)
        yield Text.assemble(
            ("✘ ", "red"), _name(each, data), " (tolerated)" * each["tolerated"], ": ", message
        )
    if more := data["failureCount"] - len(shown):
        yield Text(f"and {more:,} more, which --all shows")


def _time(data: Json) -> Iterator[Text]:
    if not data["criticalPath"]:
        return
    yield Text(f"{'':<12}{'on the critical path':<{_BAR + 15}}{'all tasks':>10}", "dim")
    for part, (label, colour) in _PARTS.items():
        seconds, overall = data["time"]["criticalPath"][part], data["time"]["allTasks"][part]
        share = seconds / (data["seconds"] or 1)
        if part in _ALWAYS_SHOWN or max(seconds, overall) >= 0.0005:
            summed = "" if part == "scheduling" else duration(overall)
            figures = f" {duration(seconds):>8} {share:>5.0%}{summed:>10}"
            yield Text.assemble(f"{label:<12}", _bar(share, colour), figures)


def _causes(interval: Json) -> str:
    causes = []
    for part, seconds in sorted(interval["time"].items(), key=lambda each: -each[1]):
        if seconds >= max(interval["seconds"] / 20, 0.0005):
            behind = interval.get("behind") if part == "queueing" else None
            held = f" behind {behind['count']:,} of {shorten(behind['tasks'], 32)!r}" if behind else ""
            causes.append(f"{_PARTS[part][0]} {duration(seconds)}{held}")
    return one_line(", ".join(causes))


def _path(data: Json) -> Iterator[Text]:
    intervals = condensed(data["criticalPath"], _PATH_ROWS)
    names = [
        Text(f"({interval['count']:,} more)" if "count" in interval else _name(interval, data))
        for interval in intervals
    ]
    width = max((name.cell_len for name in names), default=0)
    for interval, name in zip(intervals, names, strict=True):
        name.pad_right(width - name.cell_len)
        mark, colour = MARKS[interval["phase"]] if "phase" in interval else ("⋮", "dim")
        yield Text.assemble(
            (mark, colour), " ", name, f" {duration(interval['seconds']):>8}  ", (_causes(interval), "dim")
        )


def _slots(data: Json) -> Iterator[Text]:
    slots, workers = data["slots"], data["workers"]
    if slots["use"] is None:
        return
    busy = f"{duration(slots['busySeconds'])} of {duration(slots['availableSeconds'])}"
    facts = f"workers: {len(workers):,}, slots at most: {slots['peak']:,}, steals: {data['steals']:,}"
    yield Text(f"{slots['use']:.0%} in use ({busy}); {facts}")
    width = max(len(each["name"]) for each in workers[:_ROWS])
    for each in workers[:_ROWS]:
        came = "" if each["ready"] is None else f", ready at {duration(each['ready'])}"
        came = ", warm" if came and each["ready"] <= 0 else came
        lost = f", lost at {duration(each['lost'])}" if each["lost"] else ""
        use = each["use"] or 0
        facts = f" {use:>4.0%}  ran {each['attempts']:,}{came}{lost}"
        yield Text.assemble(f"{one_line(each['name']):<{width}}  ", _bar(use, "green"), facts)
    if len(workers) > _ROWS:
        yield Text(f"and {len(workers) - _ROWS:,} more")


def _resources(data: Json, console: Console, every: bool) -> Iterator[Text]:
    rows = data["resources"][: None if every else _ROWS]
    names = [one_line(shorten(each["tasks"])) for each in rows]
    for each, name in zip(rows, names, strict=True):
        cores = "" if each["cores"] is None else f" ({each['cores']:.1f} cores)"
        memory = f", memory up to {byte_size(each['peakMemory'])}" if each["peakMemory"] else ""
        yield Text(f"{name:<{max(map(len, names))}}  CPU {duration(each['cpuSeconds'])}{cores}{memory}")
        for advice in each["advice"]:
            yield from _wrapped(Text(advice["detail"], "yellow"), console, 2)
    if more := len(data["resources"]) - len(rows):
        yield Text(f"and {more:,} more, which --all shows")


def _advice(data: Json, console: Console) -> Iterator[Text]:
    for each in data["advice"]:
        saves = f"about {duration(each['saves'])} ({each['saves'] / data['seconds']:.0%}) shorter"
        yield Text.assemble(one_line(each["title"]), ": ", (saves, "green"))
        yield from _wrapped(Text(one_line(each["detail"]), "dim"), console, 2)
    if not (data["advice"] or data["notes"]):
        yield Text("Nothing stands out.")
