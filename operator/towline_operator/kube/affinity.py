"""Steers a worker's pod to the hosts where it is of use.

Karpenter provisions nothing for a pod that requires or excludes hosts by name, so a pod anti-affinity is used
wherever it can say the same.
"""

from collections.abc import Iterable, Mapping

from towline.protocol import names
from towline_operator.core.model.commands import CreateWorker
from towline_operator.kube.api import Object

WORKER_LABEL = f"{names.GROUP}/worker"
GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"

_HOSTNAME = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def steer(
    spec: Object, create: CreateWorker, neighbours: Mapping[str, list[str]], suspects: Mapping[str, int]
) -> None:
    """Add to a pod's affinity. `neighbours` are the workers on the hosts to avoid, by host."""
    location, spread = create.location, create.spread
    labels = [_is_in(key, [value]) for key, value in location.host_labels]
    if spread and create.group:
        # All pods of a group get the same terms, because Kueue allows a group only eight kinds of pod.
        topology = _HOSTNAME if spread.scope == "host" else spread.scope
        _keep_apart(spec, topology, GROUP_LABEL, [create.group.name])
        _keep_apart(spec, topology, WORKER_LABEL, spread.apart_from)
        if topology != _HOSTNAME:  # a host without the label would satisfy any anti-affinity
            labels.append({"key": topology, "operator": "Exists"})
    _keep_apart(spec, _HOSTNAME, WORKER_LABEL, (name for there in neighbours.values() for name in there))
    _require_hosts(spec, labels, location.hosts, location.avoid_hosts.difference(neighbours))
    for host, weight in suspects.items():  # only preferred, since the host may be healthy and the only fit
        term = {"weight": weight, "preference": {"matchFields": [_host("NotIn", host)]}}
        _append(_part(spec, "nodeAffinity"), _PREFERRED, term)


def _keep_apart(spec: Object, topology: str, label: str, values: Iterable[str]) -> None:
    if selected := sorted(map(names.label_value, values)):
        term = {"topologyKey": topology, "labelSelector": {"matchExpressions": [_is_in(label, selected)]}}
        _append(_part(spec, "podAntiAffinity"), _REQUIRED, term)


def _require_hosts(spec: Object, labels: list[Object], hosts: frozenset[str], avoid: frozenset[str]) -> None:
    """Selector terms are ORed, so the requirements are added to each of the template's."""
    if not (labels or hosts or avoid):
        return
    # A requirement on a field takes exactly one value.
    avoided = [_host("NotIn", host) for host in sorted(avoid)]
    choices = [[_host("In", host)] for host in sorted(hosts)] or [[]]
    affinity = _part(spec, "nodeAffinity")
    required = affinity[_REQUIRED] = affinity.get(_REQUIRED) or {}
    required["nodeSelectorTerms"] = [
        {
            "matchExpressions": (term.get("matchExpressions") or []) + labels,
            "matchFields": (term.get("matchFields") or []) + avoided + choice,
        }
        for term in required.get("nodeSelectorTerms") or [{}]
        for choice in choices
    ]


def _part(spec: Object, name: str) -> Object:
    affinity = spec["affinity"] = spec.get("affinity") or {}
    part: Object = affinity.get(name) or {}
    affinity[name] = part
    return part


def _append(parent: Object, field: str, term: Object) -> None:
    parent[field] = [*(parent.get(field) or ()), term]


def _is_in(key: str, values: list[str]) -> Object:
    return {"key": key, "operator": "In", "values": values}


def _host(operator: str, name: str) -> Object:
    return {"key": "metadata.name", "operator": operator, "values": [name]}
