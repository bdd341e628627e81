"""Prints how a run ended: its result on standard output, and all else on standard error."""

import dataclasses
import json
import math
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from typing import Any

import typer

from towline.cli.options import Exit, Format
from towline.cli.progress import counts
from towline.cli.terminal import elapsed, print_data
from towline.client.addresses import Address
from towline.client.failures import describe_failure
from towline.client.recorded_inputs import complete_errors
from towline.client.run import Run
from towline.data import encoded
from towline.errors import DamagedData, NotFound, RunFailed, TowlineError
from towline.protocol import limits
from towline.resources.dispatch import DispatchPhase
from towline.resources.node import Error
from towline.text import one_line, say

_LONGEST_ARRAY = 100_000  # a larger one is shown by its repr


def command(run: Run[Any], verb: str, *words: str) -> str:
    """A command on this run, ready to paste."""
    where = ["--local"] if run.backend.is_local else ["-n", run.namespace]
    return shlex.join(["towline", verb, *where, run.name, *words])


def print_conclusion(run: Run[Any], output: Format | None) -> None:
    """Print the summary and the result of a finished run. Exits with status 1 unless it succeeded."""
    status = run.snapshot.status
    if status.phase == DispatchPhase.SUCCEEDED:
        took = elapsed(status.started_at, status.finished_at, True)
        say(f"{run.name} Succeeded{f' in {took}' if took else ''}: {counts(status)}")
        if status.message and status.tasks.failed:  # in such a run, only a notification can have failed
            say(one_line(status.message))
    _print_outcome(run, output)


def show(run: Run[Any], task: str | None, partial: bool, output: Format | None) -> None:
    if partial:
        _print_good_items(run, task, output)
    elif task is not None:
        _print_value(run, _result_of(run, task), f"task_result({task!r})", output)
    elif not (phase := run.snapshot.status.phase).terminal:
        raise TowlineError(f"{run.name} is still {phase}; to wait for its result: {command(run, 'watch')}")
    else:
        _print_outcome(run, output)


def _result_of(run: Run[Any], task: str) -> str:
    try:
        return run.encoded_result(task)
    except RunFailed as failed:
        if (
            run.find_vertex(task)
            and (items := run.task(task, refresh=False).status.items)
            and items.succeeded
        ):
            hint = f"for the items that succeeded: {command(run, 'result', task, '--partial')}"
            raise RunFailed(f"{failed}\n{hint}", failed.error) from None
        raise


def _print_good_items(run: Run[Any], task: str | None, output: Format | None) -> None:
    if task is None:
        raise TowlineError("--partial needs the name of a task that has items")
    found = run.encoded_item_results(task)
    if items := run.task(task, refresh=False).status.items:
        failed = f"{items.failed:,} {'has' if items.failed == 1 else 'have'} failed"
        say(f"{len(found):,} of {items.total:,} items have succeeded, and {failed}")
    text = ",".join(f'"{index}":{result}' for index, result in found.items())
    _print_value(run, f"{{{text}}}", f"item_results({task!r})", output)


def _print_outcome(run: Run[Any], output: Format | None) -> None:
    status = run.snapshot.status
    if status.phase == DispatchPhase.SUCCEEDED:
        _print_value(run, status.result or encoded.NULL, "result()", output)
        return
    if status.phase == DispatchPhase.CANCELLED:
        say(f"{run.name} Cancelled")
    else:
        if status.error and status.error.traceback:
            say(status.error.traceback.rstrip())
        complete_errors(run, status.error)
        say(f"{run.name} Failed: {describe_failure(status, with_value=True)}")
        if unsent := re.search(r"; (notify-\d.* was not sent: .*)", status.message or ""):
            say(one_line(unsent[1]))
        if status.error and status.error.task:
            say(f"to see every task: {command(run, 'get')}")
            _suggest_debug(run, status.error)
    if status.tasks.succeeded or (status.items and status.items.finished):
        say(f"to go on from what has succeeded: {command(run, 'retry')}")
        if status.phase == DispatchPhase.FAILED:
            say(f"to do so with corrected code: {command(run, 'retry', 'FILE')}")
    raise typer.Exit(Exit.FAILED)


def _suggest_debug(run: Run[Any], error: Error) -> None:
    if error.task and error.reason == "ChildFailed":
        with suppress(TowlineError):
            run, error = run.failure_below(Address(error.task, error.index)) or (run, error)
    if error.task and error.reason == "Exception":
        address = str(Address(error.task, error.index))
        say(one_line(f"to run it again in the debugger: {command(run, 'debug', address)}"))


def _print_value(run: Run[Any], text: str, method: str, output: Format | None) -> None:
    """`method` is the call on the run's handle that gives the same value."""
    where = "local=True" if run.backend.is_local else f"namespace={run.namespace!r}"
    in_python = f"towline.get_run({run.name!r}, {where}).{method}"
    try:
        with redirect_stdout(sys.stderr):  # unpickling imports modules, which may print
            converter = _Converter()
            data = converter.convert(run.decode(text), 2 * limits.NESTING)
    except (DamagedData, NotFound) as error:
        raise DamagedData(f"{error}; to compute it again: {command(run, 'retry')}") from None
    except TowlineError:
        raise
    except Exception as error:  # unpickling can raise anything
        say(f"the result cannot be loaded here, so this is its encoded form: {error}")
        say(f"where it can be loaded, use {in_python}")
        data = json.loads(text)
    else:
        if converter.converted_types:
            kinds = ", ".join(sorted(converter.converted_types)[:5])
            say(f"the result is not plain JSON ({kinds}); for the value itself, use {in_python}")
    print_data(data, output)


class _Converter:
    """Converts a value to the closest JSON, and records the types that JSON cannot represent."""

    def __init__(self) -> None:
        self.converted_types: set[str] = set()
        self._in_progress: set[int] = set()

    def convert(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if value is None or kind in (str, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is int:
            return value if value.bit_length() < 14_000 else self._note("huge int", hex(value))
        if depth == 0 or id(value) in self._in_progress:
            return self._note("cyclic or deep", "...")
        self._in_progress.add(id(value))
        try:
            if kind is list:
                return [self.convert(item, depth - 1) for item in value]
            if kind is dict:
                return {self._key(key): self.convert(item, depth - 1) for key, item in value.items()}
            return self._note(
                repr(value) if kind is float else kind.__name__, self.convert(_to_builtin(value), depth - 1)
            )
        finally:
            self._in_progress.discard(id(value))

    def _key(self, key: Any) -> str:
        return key if type(key) is str else str(self._note(f"{type(key).__name__} keys", key))

    def _note(self, kind: str, replacement: Any) -> Any:
        self.converted_types.add(kind)
        return replacement


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    package = type(value).__module__.partition(".")[0]
    if package in ("numpy", "pandas") and getattr(value, "size", math.inf) <= _LONGEST_ARRAY:
        converted = value.to_dict() if hasattr(value, "to_dict") else value.tolist()
        if type(converted) is not type(value):  # a long double converts to itself
            return converted
    return repr(value) if isinstance(value, bytes) else str(value)
