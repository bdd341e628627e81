"""Implements `towline stack`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from towline.cli import results
from towline.cli.options import Format
from towline.cli.terminal import print_data
from towline.client import addresses, stacks
from towline.client.addresses import Address
from towline.client.run import Run
from towline.client.stacks import Located
from towline.errors import TowlineError
from towline.protocol import wire
from towline.text import duration, one_line, say

_NAMED = 5


def show(run: Run[Any], given: str | None, output: Format | None) -> None:
    _refuse_ended(run)
    address = None if given is None else addresses.resolve(run, given)
    try:
        found = stacks.survey(run, address)
    except TowlineError:
        _refuse_ended(run)  # a local run's engine exits with it
        raise
    for workers, problem in ((found.silent, "did not answer"), (found.outdated, "need an upgrade to answer")):
        if workers:
            say(f"workers that {problem}: {_some(sorted(workers))}")
    if found.unasked_children:
        say(f"{found.unasked_children:,} more child runs are left out; name one to see its stacks")
    if not found.stacks:
        _refuse_ended(run)
        raise TowlineError(_why_none(run, address))
    if output:
        print_data([_as_json(each) for each in found.stacks], output)
        return
    alike: dict[tuple[str, ...], list[Located]] = defaultdict(list)
    for each in found.stacks:
        alike[tuple(_lines(each.stack))].append(each)
    print("\n\n".join("\n".join(map(one_line, [*_title(run, alike[lines]), *lines])) for lines in alike))


def _refuse_ended(run: Run[Any]) -> None:
    if (phase := run.status().phase).terminal:
        raise TowlineError(f"{run.name} has ended ({phase}), and only a running task has a stack")


def _why_none(run: Run[Any], address: Address | None) -> str:
    if address is None:
        return f"no worker reports a running task of {run.name}; to see why: {results.command(run, 'get')}"
    address.check_index(status := run.task(address.task).status)
    phase = record.phase if (record := address.record_in(run, status)) else None
    if phase and phase.terminal:
        return f"{address} is not running: it has ended ({phase})"
    hint = f"to see what it waits for: {results.command(run, 'explain', address.task)}"
    return f"{address} is not running on any worker that answered; {hint}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)


def _label(run: Run[Any], each: Located) -> str:
    task = "a setup step" if each.stack.task is None else str(Address(each.stack.task, each.stack.index))
    return task if each.dispatch == run.name else f"{each.dispatch}/{task}"


def _title(run: Run[Any], group: list[Located]) -> Iterator[str]:
    first, stack = group[0], group[0].stack
    attempt = f" (attempt {stack.attempt})" * (stack.attempt > 1)
    took = "" if stack.task is None else f" for {duration(stack.seconds)}"
    yield f"{_label(run, first)}{attempt}, running{took} on {first.worker}"
    if group[1:]:
        yield f"  at the same place: {_some([_label(run, each) for each in group[1:]])}"


def _lines(stack: wire.Stack) -> Iterator[str]:
    if stack.note:
        yield f"  {stack.note}"
    for thread in stack.threads:
        yield f"  {thread.name} (most recent call last):"
        for frame in thread.frames:
            yield f'    File "{frame.file}", line {frame.line}, in {frame.function}'
            yield from [f"      {frame.text}"] * bool(frame.text)
    yield from (f"  process {each}" for each in stack.processes)


def _as_json(each: Located) -> dict[str, Any]:
    fields = msgspec.structs.asdict(each.stack) | {"threads": msgspec.to_builtins(each.stack.threads)}
    return {"dispatch": each.dispatch, "worker": each.worker} | fields
