"""Formats text for people: escapes control characters, shortens names and writes durations."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot send commands to a terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def one_line(text: str) -> str:
    """Like `printable`, and also escapes line breaks."""
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def output_line(line: str) -> str:
    """A line of a task's output without colours. Of a progress bar, only the last state is kept."""
    return printable(_COLOUR.sub("", line).rstrip("\r").rpartition("\r")[2])


def say(text: str) -> None:
    """Print a message on standard error, because standard output is only for results."""
    print(printable(text), file=sys.stderr, flush=True)


def shorten(name: str, length: int = 48) -> str:
    """Cut out the middle of a long name, because long names mostly differ at their ends."""
    return name if len(name) <= length else f"{name[: length // 4]}…{name[length // 4 + 1 - length :]}"


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d{hours % 24}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def byte_size(count: float) -> str:
    """A size in the units of Kubernetes' quantities, such as 340B or 1.5Gi."""
    for unit in ("B", "Ki", "Mi", "Gi"):
        if count < 999.5:
            return f"{count:.{int(count < 9.95 and unit != 'B')}f}{unit}"
        count /= 1024
    return f"{count:.1f}Ti"
