"""Prints styled text and tables, with rich, which `towline run` loads only on a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console


def plain_console() -> Console:
    """A console that takes users' text as it is."""
    return Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


def padded(rows: Sequence[tuple[str, ...]]) -> list[list[str]]:
    """The cells, each as wide on a terminal as its column."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [list(map(set_cell_size, row, widths)) for row in rows]


def print_table(rows: Sequence[tuple[str, ...]]) -> None:
    for row in padded(rows):
        print("  ".join(row).rstrip())
