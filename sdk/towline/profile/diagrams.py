"""Draws an outline as Mermaid or DOT. Names appear only in labels, and are escaped."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from towline.client.tasks import TaskState
from towline.profile.outline import Box, Outline
from towline.text import duration

States = Mapping[str, TaskState]  # empty for a workflow that has not run

_WORST_FIRST = ("Failed", "Running", "Pending", "Cancelled", "Waiting", "Succeeded", "Skipped")
_COLOURS = {  # fill and border
    "Failed": ("#fde3e1", "#c9302c"),
    "Running": ("#dceaff", "#1f66d6"),
    "Pending": ("#fff2cc", "#a87400"),
    "Cancelled": ("#eee3f8", "#7d4bb3"),
    "Waiting": ("#ffffff", "#8a93a0"),
    "Succeeded": ("#dcf4e4", "#1d8a4a"),
    "Skipped": ("#eceef1", "#8a93a0"),
}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def phase_of(box: Box, states: States) -> str | None:
    phases = {states[each.task.name].status.phase.value for each in box.members} if states else set()
    return next((each for each in _WORST_FIRST if each in phases), None)


def caption(box: Box, states: States) -> str:
    """The line below a box's name: its phase, counts and duration."""
    if not box.members:
        return ""
    statuses = [states[each.task.name].status for each in box.members] if states else []
    if len(box.members) > 1:
        counts = Counter(each.phase.value for each in statuses)
        notable = [f"{counts[each]:,} {each.lower()}" for each in ("Failed", "Running") if counts[each]]
        return ", ".join([f"{len(box.members):,} tasks", *notable])
    task = box.members[0].task
    if not statuses:
        kinds: dict[str, object] = {
            "forEach": task.for_each is not None,
            "gang": task.gang,
            "service": task.service,
        }
        kinds |= {"sleep": task.sleep is not None, "approval": task.approval, "template": task.template}
        kinds["notification"] = box.members[0].notification
        return next((kind for kind, applies in kinds.items() if applies), task.run_on or "")
    status = statuses[0]
    parts = [] if status.phase == "Succeeded" else [status.phase.lower()]
    if items := status.items:
        parts.append(f"{items.succeeded:,}/{items.total:,} items")
        parts += [f"{items.failed:,} failed"] if items.failed else []
        parts += [f"{items.reused:,} reused"] if items.reused and not status.reused_from else []
    if status.reused_from:
        parts.append("reused")
    elif status.started_at and status.finished_at and status.phase.terminal:
        parts.append(duration(status.finished_at - status.started_at))
    parts += [f"attempt {status.attempt}"] * (status.attempt > 1) + ["child run"] * bool(status.child)
    return ", ".join(parts)


def _lines(box: Box, states: States, escape: Callable[[str], str]) -> Iterator[str]:
    for text in filter(None, (box.label, caption(box, states))):
        yield escape(_UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text))


def _for_mermaid(text: str) -> str:
    # Labels are read as HTML and as Markdown, and a comment or a directive may start anywhere.
    return re.sub(
        r"(?<![^\W_])_|_(?![^\W_])|^[-\s]|(?<=\d)\.(?= )|[^-\w ,./]", lambda m: f"#{ord(m[0])};", text
    )


def mermaid(outline: Outline, states: States) -> str:
    lines = ["flowchart TD"]
    phases = [phase_of(box, states) for box in outline.boxes]
    for at, (box, phase) in enumerate(zip(outline.boxes, phases, strict=True)):
        left, right = {0: ("([", "])"), 1: ("(", ")")}.get(len(box.members), ("[[", "]]"))
        label = "<br>".join(_lines(box, states, _for_mermaid))
        lines.append(f'  n{at}{left}"{label}"{right}' + (f":::{phase}" if phase else ""))
    lines += [f"  n{source} --> n{target}" for source, target in outline.arrows]
    for phase, (fill, border) in _COLOURS.items():
        lines += [f"  classDef {phase} fill:{fill},stroke:{border},color:#1b2330"] * (phase in phases)
    return "\n".join(lines) + "\n"


def _for_dot(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def dot(outline: Outline, states: States) -> str:
    lines = ["digraph {", '  node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica]']
    for at, box in enumerate(outline.boxes):
        label = "\\n".join(_lines(box, states, _for_dot))
        look = {0: ", shape=ellipse", 1: ""}.get(len(box.members), ", peripheries=2")
        if phase := phase_of(box, states):
            look += ', fillcolor="{}", color="{}"'.format(*_COLOURS[phase])
        lines.append(f'  n{at} [label="{label}"{look}]')
    lines += [f"  n{source} -> n{target}" for source, target in outline.arrows]
    return "\n".join([*lines, "}"]) + "\n"
