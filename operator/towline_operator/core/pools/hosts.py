"""Retires the workers of hosts that are about to go.

Nothing else would: Karpenter and Cluster Autoscaler do not evict a pod that is marked as busy.
"""

from towline_operator.core.model.events import HostsSeen, Taint
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.state import State
from towline_operator.core.pools import demand, workers

_DELETION = Taint("")  # stands for a host's deletion, which no pod tolerates
_DISRUPTIONS = frozenset(
    {
        "node.kubernetes.io/unschedulable",  # a cordon
        "node.kubernetes.io/out-of-service",
        "node.cloudprovider.kubernetes.io/shutdown",
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",  # before Karpenter 1.0
        "ToBeDeletedByClusterAutoscaler",
        "aws-node-termination-handler/spot-itn",
        "aws-node-termination-handler/rebalance-recommendation",
        "aws-node-termination-handler/scheduled-maintenance",
        "aws-node-termination-handler/asg-lifecycle-termination",
        "cloud.google.com/impending-node-termination",
    }
)


def seen(state: State, event: HostsSeen) -> None:
    state.hosts = event.hosts
    state.disruptions = {host: [_DELETION] for host in event.deleting}
    for host, taints in event.taints.items():
        for taint in taints:
            # New pods still go to a host that only prefers to have none.
            if taint.key in _DISRUPTIONS and taint.effect != "PreferNoSchedule":
                state.disruptions.setdefault(host, []).append(taint)


def retire_disrupted(state: State, pool: Pool) -> None:
    """A worker that a later task must run on stays, since that task would fail without it."""
    if not state.disruptions:
        return
    leaving = [
        (worker, taint)
        for worker in pool.workers.values()
        for taint in state.disruptions.get(worker.host or "", ())
        if not worker.retiring and not _tolerates(pool, taint)
    ]
    kept = demand.pinned_workers(pool) if leaving else set()
    for worker, taint in leaving:
        if worker.retiring or worker.name in kept:
            continue
        if worker.has_connected:
            workers.retire(state, worker)
        else:  # with a backoff, since the scheduler may choose that host again
            why = "is being deleted" if taint is _DELETION else f"has the taint {taint.key}"
            workers.fail_to_start(state, worker, f"its host, {worker.host}, {why}")


def _tolerates(pool: Pool, taint: Taint) -> bool:
    """Only the template counts. A toleration that admission adds to a pod is not the user's choice."""
    given = (pool.spec.template.get("spec") or {}).get("tolerations")
    if taint is _DELETION or not isinstance(given, list):
        return False
    return any(
        isinstance(each, dict)
        and (each.get("key") or taint.key) == taint.key
        and (each.get("effect") or taint.effect) == taint.effect
        and (each.get("operator") == "Exists" or (each.get("value") or "") == taint.value)
        for each in given
    )
