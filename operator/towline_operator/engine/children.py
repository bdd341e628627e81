"""Creates the child Dispatch for a workflow that a task has returned."""

import json
from typing import Any

from towline.data import encoded
from towline.protocol import limits
from towline_operator.core.model.commands import CreateChild
from towline_operator.engine.loading import object_key
from towline_operator.engine.platform import Records, Rejected
from towline_operator.store.base import NoSuchObject, Store, read_whole

_CHILD_BYTES = 1 * limits.MIB  # the API server accepts little more


async def create_child(records: Records, store: Store, create: CreateChild) -> None:
    """Raises `Rejected` if the returned spec is unreadable or over a limit."""
    spec = json.loads(create.spec)
    try:
        if encoded.marker_of(spec) == encoded.STORED:
            key = object_key(create.parent, spec[encoded.STORED]["digest"])
            if (await store.size(key) or 0) > _CHILD_BYTES:
                raise Rejected(f"its spec is over the limit of {_CHILD_BYTES >> 20} MiB; pack its tasks")
            spec = json.loads(await read_whole(store, key))
        if limits.is_too_deep(spec):
            raise Rejected(f"its spec is nested more than {limits.NESTING} deep, which is the limit")
        spec = _completed(spec, create)
        encoded.dumps(spec)  # raises for a NaN, which the API server would reject
    except (NoSuchObject, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Rejected(f"its spec cannot be read: {error!r}") from None
    await records.create_child(create.parent, create.name, spec)


def _completed(spec: dict[str, Any], create: CreateChild) -> dict[str, Any]:
    """The child's spec, with the defaults that it inherits and the fields that its parent imposes."""
    if "template" in spec:  # it brings its own code and setup
        return (
            {key: each for key, each in create.inherited.items() if key == "notify"} | spec | create.imposed
        )
    inherited = dict(create.inherited)
    if spec.get("source") is not None:
        inherited.pop("setup", None)  # its steps are functions of the parent's source
    parameters = inherited.pop("parameters", None)  # those that the setup uses
    if parameters and "setup" in inherited and "setup" not in spec:
        spec = spec | {"parameters": parameters | (spec.get("parameters") or {})}
    if functions := inherited.get("functions", {}) | spec.get("functions", {}):
        spec = spec | {"functions": functions}
    return inherited | spec | create.imposed
