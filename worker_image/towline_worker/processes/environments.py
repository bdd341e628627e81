"""Works out a task's `env` before a process is chosen for it.

Modules read variables as they are imported, so a process serves only tasks whose `env` is the same.
"""

import json
from typing import Any

from towline.protocol import references, wire

NONE = ""


class _NotPlain(Exception):
    """The value is a pickle or lies in the store, so only a runner can open it."""


def affects_process(task: wire.DefineTask) -> bool:
    """Whether the `env` is set in the runner itself. A plain command gets it in its own subprocess."""
    return bool(task.env and (task.invocation.call or task.executor not in (None, "default")))


def resolve(
    task: wire.DefineTask, assign: wire.Assign, parameters: dict[str, str], secrets: dict[str, str]
) -> str | None:
    """The variables as JSON text, or None if only a runner can resolve them or report their error."""

    def value_of(reference: references.Reference) -> Any:
        kind, target = reference.kind, reference.target
        if kind == "$secret":
            return secrets[target]
        if kind == "$param":
            whole = references.substitute(json.loads(parameters[target]), value_of)
        elif kind != "$item":
            whole = _plain(task.inputs[target] if kind == "$from" else target)
        elif target == "value" and assign.item is not None:
            whole = _plain(assign.item)
        elif target == "value" and task.items is not None:
            # A zip or a product raises KeyError, and is left to a runner.
            whole = _plain(task.items)[assign.index]
        else:
            whole = assign.index
        return references.pick(whole, reference.path)

    try:
        variables = {
            name: references.as_text(references.substitute(json.loads(template), value_of))
            for name, template in task.env.items()
        }
    except (_NotPlain, ValueError, LookupError):
        return None
    return None if any("\0" in text for text in variables.values()) else json.dumps(variables, sort_keys=True)


def _plain(text: str) -> Any:
    if '"$' in text:
        raise _NotPlain
    return json.loads(text)
