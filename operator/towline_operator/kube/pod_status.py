"""Translates a pod's status into events about its worker."""

from towline.protocol import limits, names, wire
from towline.resources.fields import parse_time
from towline.resources.pool import WORKER_CONTAINER
from towline_operator.core.model.events import PodGroup, WorkerEnded, WorkerSeen
from towline_operator.kube.affinity import GROUP_LABEL
from towline_operator.kube.api import Object
from towline_operator.kube.informer import key_of
from towline_operator.kube.pod_manifest import (
    ADMITTED,
    DEDICATED,
    DO_NOT_DISRUPT,
    GROUP_SIZE,
    REVISION,
    TASK_IMAGE,
)

_STARTING_REASONS = ("ContainerCreating", "PodInitializing")
_LAST_OUTPUT_CHARS = 500


def owning_pool(pod: Object) -> str | None:
    for owner in pod["metadata"].get("ownerReferences") or ():
        if (owner["apiVersion"], owner["kind"]) == (names.API_VERSION, "WorkerPool"):
            return str(owner["name"])
    return None


def seen(pod: Object) -> WorkerSeen:
    metadata = pod["metadata"]
    annotations = metadata.get("annotations") or {}
    group, size = metadata["labels"].get(GROUP_LABEL), annotations.get(GROUP_SIZE, "")
    gates = ", ".join(gate["name"] for gate in pod["spec"].get("schedulingGates") or ())
    return WorkerSeen(
        key_of(pod),
        pool=owning_pool(pod) or metadata["labels"][names.POOL_LABEL],
        revision=annotations.get(REVISION, ""),
        dedicated=DEDICATED in annotations,
        host=pod["spec"].get("nodeName"),
        labels=metadata["labels"],
        admitted=ADMITTED in annotations,
        protected=DO_NOT_DISRUPT in annotations,
        terminating="deletionTimestamp" in metadata,
        problem=_sentence("SchedulingGated", f"it waits for {gates}")
        if gates
        else _problem(pod.get("status") or {}),
        created=parse_time(metadata.get("creationTimestamp")),
        image=annotations.get(TASK_IMAGE),
        group=PodGroup(group, int(size)) if group and size.isdecimal() else None,
        gated=bool(gates),
    )


def ended(pod: Object) -> WorkerEnded | None:
    """Why the worker has ended, or None. It ends with its container, even if a sidecar keeps running."""
    status, worker = pod.get("status") or {}, key_of(pod)
    if status.get("phase") == "Failed" and status.get("reason"):
        message = status.get("message", "")
        # An eviction for memory pressure is not reported as out of memory: the task may not be the cause.
        return WorkerEnded(worker, _sentence(status["reason"], message))
    ends = [(each["name"], end) for each in _containers(status) if (end := each["state"].get("terminated"))]
    ours = _agents_container(pod)
    for name, end in ends:
        # An init container that fails takes the pod with it.
        if name == ours or (
            status.get("phase") == "Failed" and end["exitCode"] and not _has_terminated(status, ours)
        ):
            output = limits.tail(end.get("message", "").strip(), _LAST_OUTPUT_CHARS)
            what = f"container {name} exited with status {end['exitCode']}"
            reason = _sentence(end.get("reason", "Error"), _sentence(what, output))
            return WorkerEnded(
                worker, reason, out_of_memory=name == ours and end.get("reason") == "OOMKilled"
            )
    if status.get("phase") in ("Succeeded", "Failed"):
        return WorkerEnded(worker, f"its pod has {status['phase'].lower()}")
    return None


def is_being_set_up(pod: Object) -> bool:
    """Whether the pod is scheduled but still Pending. Problems in that stage appear only in Events."""
    return bool(pod["spec"].get("nodeName")) and (pod.get("status") or {}).get("phase") == "Pending"


def awaits_kubelet(pod: Object) -> bool:
    """Whether the pod is scheduled to a host whose kubelet has not acknowledged it."""
    return is_being_set_up(pod) and "startTime" not in pod["status"]


def warning(event: Object) -> str:
    return _sentence(event.get("reason", "Warning"), event.get("message", ""))


def _agents_container(pod: Object) -> str:
    """Its position says nothing, since admission may have put a proxy before it."""
    containers = pod["spec"]["containers"]
    candidates = [each for each in containers if each["name"] == WORKER_CONTAINER] + [
        each
        for each in containers
        if any(variable["name"] == wire.WORKER_VARIABLE for variable in each.get("env") or ())
    ]
    return str((candidates or containers)[0]["name"])


def _containers(status: Object) -> list[Object]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _has_terminated(status: Object, container: str) -> bool:
    return any(each["name"] == container and "terminated" in each["state"] for each in _containers(status))


def _problem(status: Object) -> str | None:
    for condition in status.get("conditions") or ():
        # This condition outlasts the gates, until the scheduler has looked at the pod.
        if condition.get("reason") == "SchedulingGated":
            continue
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return _sentence(condition.get("reason", "Unschedulable"), condition.get("message", ""))
    for container in _containers(status):
        waiting = container["state"].get("waiting") or {}
        if waiting.get("reason") and waiting["reason"] not in _STARTING_REASONS:
            return _sentence(waiting["reason"], waiting.get("message", ""))
    return None


def _sentence(reason: str, detail: str) -> str:
    return limits.head(f"{reason}: {detail}" if detail else reason)
