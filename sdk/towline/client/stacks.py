"""Fetches the stack traces of the running tasks of a run and of its child runs."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import msgspec

from towline.client import child_runs
from towline.client.addresses import Address
from towline.client.backend import Snapshot
from towline.client.run import Run
from towline.errors import NotFound, TowlineError
from towline.protocol import wire

_CHILDREN = 50  # each costs a question to every worker


class _Answer(msgspec.Struct):
    workers: dict[str, list[wire.Stack]]
    silent: list[str]
    outdated: list[str]


@dataclass(frozen=True)
class Located:
    dispatch: str
    worker: str
    stack: wire.Stack


@dataclass
class Survey:
    stacks: list[Located] = field(default_factory=list)  # those that have run the longest come first
    silent: set[str] = field(default_factory=set)  # workers that did not answer
    outdated: set[str] = field(default_factory=set)  # workers whose release cannot report stacks
    unasked_children: int = 0


def survey(run: Run[Any], address: Address | None) -> Survey:
    found = Survey()
    _ask(run, run.snapshot, address, found)
    own = run.child_names(address) if address else None

    def is_wanted(child: Snapshot) -> bool:
        is_anothers = (
            own is not None and child_runs.parent_uid(child) == run.snapshot.uid and child.name not in own
        )
        return not (child.status.phase.terminal or is_anothers)

    children = child_runs.descendants(run.backend, run.snapshot, is_wanted)
    for child in children[:_CHILDREN]:
        _ask(run, child, None, found)
    found.unasked_children = len(children[_CHILDREN:])
    found.stacks.sort(key=lambda each: -each.stack.seconds)
    return found


def _ask(run: Run[Any], dispatch: Snapshot, address: Address | None, found: Survey) -> None:
    if dispatch.status.access is None:
        return
    query = {"task": address.task, "index": "" if address.index is None else address.index} if address else {}
    try:
        body = run.backend.post(dispatch, f"/stacks?{urlencode(query)}", b"", "")
    except TowlineError as error:
        if isinstance(error, NotFound) or str(error).startswith("404"):
            raise NotFound(
                f"the operator gives no stacks of {dispatch.name}: it is deleted, or needs an upgrade"
            ) from None
        raise
    answer = msgspec.json.decode(body, type=_Answer)
    found.stacks += [
        Located(dispatch.name, worker, stack) for worker, stacks in answer.workers.items() for stack in stacks
    ]
    found.silent.update(answer.silent)
    found.outdated.update(answer.outdated)
