"""`watch` and `logs`, and the progress that `run` and `submit --watch` show."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

from towline.cli import results
from towline.cli.options import Format
from towline.cli.progress import Display, PlainDisplay
from towline.client import addresses
from towline.client.addresses import Address
from towline.client.logs import Lines, LogReader
from towline.client.run import Run
from towline.errors import TowlineError, Unreachable
from towline.text import one_line, output_line, say

_OUTPUT_RETRY_SECONDS = 30


def follow(run: Run[Any], on_interrupt: Callable[[], None] | None = None) -> None:
    """Show progress and the tasks' output on standard error until the run has ended.

    A first Ctrl-C calls `on_interrupt`, if it is given, and is raised only at that end.
    """
    reader, joiner = run.log_reader(), Lines()
    try:
        _show(run, reader, joiner)
    except KeyboardInterrupt:
        if on_interrupt:
            on_interrupt()
            _show(run, reader, joiner)
        raise


def _choose_display(run: Run[Any]) -> Display:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from towline.cli.live import LiveDisplay

        return LiveDisplay(run)
    return PlainDisplay(run)


def _show(run: Run[Any], reader: LogReader, joiner: Lines) -> None:
    retry_at = 0.0
    with closing(_choose_display(run)) as display:
        for status in run.watch():
            if status.phase.terminal or time.monotonic() >= retry_at:
                try:
                    for entry in reader.poll(run.snapshot):
                        display.print(_labelled(joiner.feed(entry)))
                except TowlineError as error:  # the result matters more than the output
                    display.print(one_line(f"the tasks' output cannot be read just now: {error}") + "\n")
                    retry_at = time.monotonic() + _OUTPUT_RETRY_SECONDS
            display.update(status)
        display.print(_labelled(joiner.flush()))


def _labelled(lines: Iterable[tuple[str, str]]) -> str:
    return "".join(f"{one_line(source)} | {output_line(line)}\n" for source, line in lines)


def watch(run: Run[Any], output: Format | None) -> None:
    """Follow a run and print its result. Ctrl-C leaves it running."""
    try:
        follow(run)
    except KeyboardInterrupt:
        say(f"{run.name} goes on; to stop it: {results.command(run, 'cancel')}")
        raise
    results.print_conclusion(run, output)


def logs(run: Run[Any], given: str | None, follow: bool) -> None:
    reader, joiner = run.log_reader(given), Lines()
    address = None if given is None else addresses.resolve(run, given)
    task = address.task if address else None
    single = address and (address.index is not None or not run.vertex(address.task).task.has_items)
    attempt = 1
    for last in _polls(run, address) if follow else [True]:
        try:
            for entry in (reader.read if last else reader.poll)(run.snapshot):
                bare = single and entry.task == task  # the lines of a child run's tasks keep their labels
                if bare and entry.attempt != attempt:
                    say(f"--- attempt {(attempt := entry.attempt)} ---")
                if not bare:
                    sys.stdout.write(_labelled(joiner.feed(entry)))
                elif sys.stdout.isatty():
                    sys.stdout.write("\n".join(map(output_line, entry.text.split("\n"))))
                else:
                    sys.stdout.write(entry.text)
                sys.stdout.flush()
        except Unreachable:
            if last:
                raise
    sys.stdout.write(_labelled(joiner.flush()))


def _has_ended(run: Run[Any], address: Address) -> bool:
    status = run.task(address.task, refresh=False).status
    return status.phase.terminal or bool((record := address.record_in(run, status)) and record.phase.terminal)


def _polls(run: Run[Any], address: Address | None) -> Iterator[bool]:
    """Yield False whenever there may be more output, and True once the run, task or item has ended."""
    next_check = 0.0
    for status in run.watch():
        if status.phase.terminal:
            break
        if address and (now := time.monotonic()) >= next_check:
            with suppress(Unreachable):
                if _has_ended(run, address):
                    break
            # A large run has many Nodes to read, so the interval grows with the time that this takes.
            next_check = now + max(1, 20 * (time.monotonic() - now))
        yield False
    yield True
