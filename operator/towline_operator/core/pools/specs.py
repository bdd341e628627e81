"""What the core reads out of a WorkerPool."""

from typing import Any

from towline.protocol import limits, names, references
from towline.resources.fields import parse_quantity
from towline.resources.pool import WorkerPoolSpec, worker_container
from towline.resources.problems import validate
from towline_operator.core.inputs import definitions
from towline_operator.core.model.events import Key, PoolSeen
from towline_operator.core.model.state import State
from towline_operator.core.queue import capacity


def _declared_capacity(spec: WorkerPoolSpec) -> dict[str, float]:
    resources: dict[str, Any] = worker_container(spec.template).get("resources") or {}
    declared: dict[str, float] = {}
    for name, amount in ((resources.get("requests") or {}) | (resources.get("limits") or {})).items():
        declared["gpu" if name.endswith("/gpu") else name] = parse_quantity(amount)
    return declared | spec.capacity


def _check_setup(spec: WorkerPoolSpec) -> None:
    for step in spec.setup:
        for reference in references.find([step.args, list(step.kwargs.values()), step.command]):
            if reference.kind != "$value":
                raise ValueError(f"a pool's setup cannot use {reference.kind}")


def seen(state: State, event: PoolSeen) -> None:
    """Take a WorkerPool's new spec. A change of its revision makes the autoscaler replace the workers."""
    pool = state.pool(event.pool)
    pool.missing_since = pool.requested_at = pool.refusal = None
    try:
        if limits.is_too_deep(event.spec):
            raise ValueError(f"it is nested more than {limits.NESTING} deep")
        spec = validate(WorkerPoolSpec, event.spec)
        _check_setup(spec)
        declared = _declared_capacity(spec)
        labels = dict((spec.template.get("metadata") or {}).get("labels") or {})
        selector = dict((spec.template.get("spec") or {}).get("nodeSelector") or {})
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        pool.invalid = f"its spec is invalid: {error}"  # its workers go on under the last valid one
        return
    pool.spec, pool.capacity, pool.invalid = spec, declared, None
    pool.selector, pool.implied, pool.needs_resize = selector, event.implied, False
    pool.labels = labels | {names.POOL_LABEL: names.label_value(pool.key.name)}
    setup = [step.to_json() for step in spec.setup]
    revision = definitions.fingerprint(
        spec.template, spec.slots, spec.source, setup, declared.get("gpu"), spec.secrets, spec.requirements
    )
    if (image := state.image_of(spec)) != worker_container(spec.template).get("image"):
        revision = definitions.fingerprint(revision, image)  # the chart chooses it
    if revision != pool.revision:
        pool.revision, pool.failure, pool.failures, pool.retry_at = revision, None, 0, 0.0
    state.changed_pools[pool] = None
    for worker in pool.workers.values():
        capacity.reindex(state, worker)


def deleted(state: State, key: Key) -> None:
    """Mark a pool as missing. Its workers are retired, and its tasks wait a while for a new one."""
    if pool := state.pools.get(key):
        pool.missing_since, pool.written, pool.invalid, pool.revision = state.now, None, None, ""
