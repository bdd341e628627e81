"""Shows users' text as text, and times and phases in one way everywhere."""

import json
import re
import sys
import time
from typing import Any

from towline.cli.options import Format
from towline.text import duration

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")

MARKS = {
    "Waiting": ("○", "dim"),
    "Pending": ("◌", "yellow"),
    "Running": ("●", "cyan"),
    "Suspended": ("‖", "yellow"),
    "Succeeded": ("✔", "green"),
    "Failed": ("✘", "red"),
    "Skipped": ("-", "dim"),
    "Cancelled": ("⊘", "magenta"),
}


def printable(text: str) -> str:
    """With control characters spelt out, so that nothing in it can steer the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def output_line(line: str) -> str:
    """A line of a task's output as it would finally stand on a terminal: a progress bar's last state."""
    return printable(_COLOUR.sub("", line).rstrip("\r").rpartition("\r")[2])


def say(text: str) -> None:
    """Standard output is for results alone."""
    print(printable(text), file=sys.stderr, flush=True)


def elapsed(started: float | None, finished: float | None, ended: bool) -> str:
    if started is None or (ended and finished is None):
        return ""
    return duration((finished if ended and finished else time.time()) - started)


def print_data(data: Any, output: Format | None) -> None:
    if output == Format.YAML:
        from towline.manifest.writer import dump

        sys.stdout.write(dump(data).removesuffix("...\n"))
    else:
        for_people = sys.stdout.isatty()
        text = json.dumps(data, indent=2 if output or for_people else None, ensure_ascii=not for_people)
        print(printable(text) if for_people else text)
    sys.stdout.flush()
