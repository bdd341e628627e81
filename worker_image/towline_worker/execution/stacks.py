"""Answers `AskStacks`: where each running attempt, and each setup, of a Dispatch is."""

import asyncio
import linecache
import os
import time
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import towline
import towline_worker
from towline.protocol import limits, wire
from towline_worker.execution.activity import Activity
from towline_worker.execution.attempt import Attempt
from towline_worker.processes.process import Process
from towline_worker.runner import process_tree
from towline_worker.runner.protocol import Frames

_OUR_FILES = tuple(os.path.dirname(package.__file__ or "") + os.sep for package in (towline, towline_worker))
_LINE_CHARS = 200
_MOST_PROCESSES = 20


async def collect(ask: wire.AskStacks, attempts: list[Attempt], setups: list[Activity]) -> wire.Stacks:
    wanted = [
        _of_attempt(each)
        for each in attempts
        if each.owner.id == ask.dispatch
        and ask.task in (None, each.task.name)
        and ask.index in (None, each.assign.index)
    ]
    wanted += [_filled(wire.Stack(None), each) for each in setups if each.process]
    return wire.Stacks(ask.request, await asyncio.gather(*wanted))


async def _of_attempt(attempt: Attempt) -> wire.Stack:
    assign, task = attempt.assign, attempt.task
    stack = wire.Stack(task.name, assign.index, assign.attempt, time.time() - attempt.started)
    is_command = task.invocation.command is not None and task.executor in (None, "default")
    return await _filled(stack, attempt, is_command=is_command)


async def _filled(stack: wire.Stack, activity: Activity, *, is_command: bool = False) -> wire.Stack:
    if (process := activity.process) is None:
        stack.note = "its code is not running: its worker is transferring data, or waits for a setup step"
        return stack
    pids = await asyncio.to_thread(process_tree.descendants, process.pid)
    stack.processes = [_tidy(process, _command_line(pid)) for pid in pids[:_MOST_PROCESSES]]
    if is_command and pids:
        stack.note = "it runs a command, which has no Python stack"
        return stack
    answer = await process.stack_socket.ask(process.pid)
    if activity.process is not process:  # the answer may be of another run's task
        stack.note, stack.processes = "it has just ended", []
    elif answer is None:
        stack.note = "its process does not answer: it is stopped, or waits in the kernel"
    else:
        threads, holds_gil = answer
        stack.note = "C code holds the GIL, so no other thread runs" if holds_gil else None
        directory = activity.components.bundles.find(activity.owner.code)
        source = (activity.owner.code.source or "").split("\n")
        stack.threads = [
            wire.Thread(_tidy(process, name), _frames(frames, process, source, directory))
            for name, frames in threads
        ]
        linecache.clearcache()
    return stack


def _frames(frames: Frames, process: Process, source: list[str], bundle: Path | None) -> list[wire.Frame]:
    """Towline's own frames are left out, unless there are no others, as while it loads an argument."""
    started = list(dropwhile(lambda frame: frame[0] == "<frozen runpy>", frames))
    shown = []
    for file, line, function in [each for each in started if not each[0].startswith(_OUR_FILES)] or started:
        text = "".join(source[line - 1 : line]) if file == "<spec.source>" else linecache.getline(file, line)
        name = file.removeprefix(f"{bundle}{os.sep}") if bundle else file
        shown.append(wire.Frame(limits.tail(name), line, limits.head(function), _tidy(process, text.strip())))
    return shown


def _command_line(pid: int) -> str:
    with suppress(OSError):
        words = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace").rstrip("\0")
        return f"{pid} {words.replace(chr(0), ' ')}"
    return str(pid)


def _tidy(process: Process, text: str) -> str:
    return limits.head(process.redact(text), _LINE_CHARS)
