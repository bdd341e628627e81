"""Prints phases, elapsed times and data in the same way for every command."""

import json
import sys
import time
from typing import Any

from towline.cli.options import Format
from towline.resources.node import Usage
from towline.text import byte_size, duration, printable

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


def elapsed(started: float | None, finished: float | None, ended: bool) -> str:
    if started is None or (ended and finished is None):
        return ""
    return duration((finished if ended and finished else time.time()) - started)


def used(usage: Usage) -> str:
    memory = "" if usage.peak_memory is None else f", memory {byte_size(usage.peak_memory)}"
    return f"CPU {duration(usage.cpu_seconds)}{memory}"


def print_data(data: Any, output: Format | None) -> None:
    if output == Format.YAML:
        from towline.manifest.writer import dump

        sys.stdout.write(dump(data).removesuffix("...\n"))
    else:
        for_people = sys.stdout.isatty()
        text = json.dumps(data, indent=2 if output or for_people else None, ensure_ascii=not for_people)
        print(printable(text) if for_people else text)
    sys.stdout.flush()
