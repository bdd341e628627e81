"""Turns a pool's template into a worker's pod."""

import copy
import posixpath
from collections.abc import Mapping

from towline.protocol import names, runtime, tls, wire
from towline.resources.fields import format_quantity, parse_quantity
from towline.resources.pool import WORKER_CONTAINER, worker_container
from towline_operator.core.model.commands import CreateWorker
from towline_operator.kube import affinity
from towline_operator.kube.api import Object, owner_reference
from towline_operator.kube.settings import WorkerImage

REVISION = f"{names.GROUP}/revision"
DEDICATED = f"{names.GROUP}/dedicated"
TASK_IMAGE = f"{names.GROUP}/task-image"
ADMITTED = f"{names.GROUP}/admitted"
SIGNATURE = f"{names.GROUP}/seal"
AUTHORITIES = f"{names.GROUP}/operator-ca"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
# Without it, Kueue holds a group's quota until every pod has succeeded or been replaced.
_RETRIABLE_IN_GROUP = "kueue.x-k8s.io/retriable-in-group"

_TOKEN_DIRECTORY = "/var/run/secrets/towline.dev"
_SECRETS = "/var/run/towline-secrets"
_SCRATCH = "/var/lib/towline"
_RUNTIME = "/var/lib/towline-runtime"
_IMAGE_SPECIFIC_FIELDS = ("command", "args", "lifecycle", "startupProbe", "livenessProbe", "readinessProbe")
_RUNTIME_VOLUME = {"name": "towline-runtime", "emptyDir": {}}
_USER = 65532  # as in the worker image
_TOKEN = {"serviceAccountToken": {"audience": wire.TOKEN_AUDIENCE, "path": "token"}}
# The kubelet keeps the file equal to the annotation, so a worker's trust can change while it runs.
_CA_FILE = {"path": "ca.crt", "fieldRef": {"fieldPath": f"metadata.annotations['{AUTHORITIES}']"}}
_CREDENTIALS = [_TOKEN, {"downwardAPI": {"items": [_CA_FILE]}}]
_VOLUMES: dict[str, Object] = {
    _TOKEN_DIRECTORY: {"name": "towline-token", "projected": {"sources": _CREDENTIALS}},
    _SCRATCH: {"name": "towline-scratch", "emptyDir": {}},
    "/tmp": {"name": "towline-tmp", "emptyDir": {}},
    # Limited by the pod's memory limit, or else the host's memory. A container's default is 64 MB.
    "/dev/shm": {"name": "towline-shm", "emptyDir": {"medium": "Memory"}},
}


def pod_manifest(
    create: CreateWorker,
    pool_uid: str,
    image: WorkerImage,
    operator_url: str,
    authorities: str,
    suspect_hosts: Mapping[str, int] | None = None,
    *,
    neighbours: Mapping[str, list[str]] | None = None,
    assigned_users: bool = False,
) -> Object:
    """Where the template and a default disagree, the template wins."""
    template = copy.deepcopy(create.spec.template)
    spec = _child(template, "spec")
    spec["containers"] = spec.get("containers") or [{}]
    container = worker_container(template)
    container.setdefault("name", WORKER_CONTAINER)

    spec["restartPolicy"] = "Never"  # a restarted agent would have lost its assignments
    spec.setdefault("automountServiceAccountToken", False)
    spec.setdefault("enableServiceLinks", False)
    if create.dedicated:
        _set_resources(container, create.resources)
    _choose_program(spec, container, image, create.image, assigned_users)
    _set_environment(container, create, operator_url)
    _mount_volumes(spec, container, _VOLUMES | _secret_volumes(create.spec.secrets))
    _apply_security_defaults(spec)
    affinity.steer(spec, create, neighbours or {}, suspect_hosts or {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _metadata(template.get("metadata") or {}, create, pool_uid, authorities),
        "spec": spec,
    }


def protection(protected: bool) -> dict[str, str | None]:
    """The annotations that cluster autoscalers read; None stands for one that must be absent."""
    return {SAFE_TO_EVICT: "false" if protected else "true", DO_NOT_DISRUPT: "true" if protected else None}


def _child(parent: Object, name: str) -> Object:
    """A child object, which is made if it is absent or null."""
    part: Object = parent.get(name) or {}
    parent[name] = part
    return part


def _metadata(given: Object, create: CreateWorker, pool_uid: str, authorities: str) -> Object:
    ours = protection(False) | {
        REVISION: create.revision,
        AUTHORITIES: authorities,
        DEDICATED: "true" if create.dedicated else None,
        TASK_IMAGE: create.image,
        ADMITTED: None,
        SIGNATURE: None,
    }
    labels = {
        names.POOL_LABEL: names.label_value(create.pool),
        affinity.WORKER_LABEL: names.label_value(create.worker.name),
    }
    if create.group:
        labels[affinity.GROUP_LABEL] = create.group.name
        ours |= {GROUP_SIZE: str(create.group.size), _RETRIABLE_IN_GROUP: "false"}
    annotations = _child(given, "annotations") | ours
    return {
        "name": create.worker.name,
        "labels": _child(given, "labels") | labels,
        "annotations": {name: value for name, value in annotations.items() if value is not None},
        "ownerReferences": [owner_reference("WorkerPool", create.pool, pool_uid)],
    }


def _choose_program(
    spec: Object, container: Object, image: WorkerImage, task_image: str | None, assigned_users: bool
) -> None:
    """Set the container's image and command.

    A template's `command` wraps the agent, and its `args` replace the agent's command line.
    """
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    if task_image:
        container["image"] = task_image
        for field in _IMAGE_SPECIFIC_FIELDS:
            container.pop(field, None)
    if not container.get("image"):
        container["image"] = image.name
        container.setdefault("imagePullPolicy", image.pull_policy)
    if container["image"] == image.name:
        container["args"] = container.get("args") or ["python", "-m", "towline_worker"]
    elif container.get("args"):
        return
    else:
        _add_runtime(spec, container, image)
        if not assigned_users:
            _choose_user(spec, container, is_templates_image=not task_image)
    given = spec.get("imagePullSecrets") or []
    if lacking := [secret for secret in image.pull_secrets if secret not in given]:
        spec["imagePullSecrets"] = given + lacking


def _add_runtime(spec: Object, container: Object, image: WorkerImage) -> None:
    """Add an init container that copies the agent's runtime into the pod, and run the agent from it."""
    # The init container repeats the worker's resources: a ResourceQuota may require some, and they add
    # nothing to the pod's total.
    resources = {
        bound: {name: amounts[name] for name in ("cpu", "memory", "ephemeral-storage") if name in amounts}
        for bound in ("requests", "limits")
        if (amounts := (container.get("resources") or {}).get(bound))
    }
    mount = {"name": _RUNTIME_VOLUME["name"], "mountPath": _RUNTIME}
    copier = {
        "name": "towline-runtime",
        "image": image.name,
        "imagePullPolicy": image.pull_policy,
        "command": ["cp", "-R", "--preserve=mode", runtime.IN_IMAGE, _RUNTIME],
        "resources": resources,
        "volumeMounts": [mount],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec["initContainers"] = [*(spec.get("initContainers") or ()), copier]
    spec["volumes"] = [*(spec.get("volumes") or ()), _RUNTIME_VOLUME]
    container["volumeMounts"] = [*(container.get("volumeMounts") or ()), mount]
    agent = runtime.python(f"{_RUNTIME}/{posixpath.basename(runtime.IN_IMAGE)}", "-m", "towline_worker")
    # As `command`, the agent replaces the image's entrypoint, which is usually an unrelated tool.
    container["args" if container.get("command") else "command"] = agent


def _choose_user(spec: Object, container: Object, *, is_templates_image: bool) -> None:
    """Set a numeric user, since with `runAsNonRoot` the kubelet rejects an image whose USER is root or a
    name.

    A template that sets `runAsNonRoot` itself is trusted about its own image, but not about a task's image.
    """
    context = _child(container, "securityContext")
    given = (spec.get("securityContext") or {}) | context
    non_root = given.get("runAsNonRoot")
    if (
        "runAsUser" in given
        or given.get("privileged")
        or non_root is False
        or (non_root and is_templates_image)
    ):
        return
    context["runAsUser"] = _USER
    if "runAsGroup" not in given:
        context["runAsGroup"] = _USER


def _gpu_resource(container: Object) -> str:
    resources = container.get("resources") or {}
    named = [*(resources.get("limits") or {}), *(resources.get("requests") or {})]
    return next((name for name in named if name.endswith("/gpu")), "nvidia.com/gpu")


def _set_resources(container: Object, amounts: dict[str, float]) -> None:
    gpu, resources = _gpu_resource(container), _child(container, "resources")
    for name, amount in amounts.items():
        resource = gpu if name == "gpu" else name
        # Any other name is from the pool's `capacity`, and means nothing to Kubernetes.
        if (
            resource in ("cpu", "memory", "ephemeral-storage")
            or "/" in resource
            or resource.startswith("hugepages-")
        ):
            _child(resources, "requests")[resource] = _child(resources, "limits")[resource] = format_quantity(
                amount
            )


def _set_environment(container: Object, create: CreateWorker, operator_url: str) -> None:
    limit = ((container.get("resources") or {}).get("limits") or {}).get(_gpu_resource(container), 0)
    gpus = (
        parse_quantity(limit) if create.dedicated else create.spec.capacity.get("gpu", parse_quantity(limit))
    )
    values = {
        wire.URL_VARIABLE: operator_url,
        wire.TOKEN_FILE_VARIABLE: f"{_TOKEN_DIRECTORY}/token",
        tls.CA_FILE_VARIABLE: f"{_TOKEN_DIRECTORY}/ca.crt",
        wire.WORKER_VARIABLE: create.worker.name,
        wire.SLOTS_VARIABLE: 1 if create.dedicated else create.spec.slots,
        wire.SCRATCH_VARIABLE: _SCRATCH,
        wire.SECRETS_VARIABLE: _SECRETS,
        wire.GPUS_VARIABLE: int(gpus),
    }
    fields = {wire.HOST_VARIABLE: "spec.nodeName", wire.ADDRESS_VARIABLE: "status.podIP"}
    ours: list[Object] = [{"name": name, "value": str(value)} for name, value in values.items()]
    ours += [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()]
    disk = {"resourceFieldRef": {"resource": "limits.ephemeral-storage"}}  # which admission may have set
    ours.append({"name": wire.DISK_BYTES_VARIABLE, "valueFrom": disk})
    given = container.get("env") or []
    taken = {variable.get("name") for variable in given}
    container["env"] = [variable for variable in ours if variable["name"] not in taken] + given


def _secret_volumes(secrets: list[str]) -> dict[str, Object]:
    return {
        f"{_SECRETS}/{name}": {"name": f"towline-secret-{number}", "secret": {"secretName": name}}
        for number, name in enumerate(secrets)
    }


def _mount_volumes(spec: Object, container: Object, wanted: dict[str, Object]) -> None:
    mounts, volumes = container.get("volumeMounts") or [], spec.get("volumes") or []
    taken = {mount.get("mountPath", "").rstrip("/") for mount in mounts}
    ours = {path: volume for path, volume in wanted.items() if path not in taken}
    container["volumeMounts"] = mounts + [
        {"name": volume["name"], "mountPath": path} for path, volume in ours.items()
    ]
    spec["volumes"] = volumes + list(ours.values())


def _apply_security_defaults(spec: Object) -> None:
    """Meet the `restricted` Pod Security level, except where the template asks for something else."""
    pod = _child(spec, "securityContext")
    pod.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    for container in (*spec["containers"], *(spec.get("initContainers") or ())):
        context = _child(container, "securityContext")
        as_root = context.get("runAsUser", pod.get("runAsUser")) == 0
        if (
            as_root
            or context.get("runAsNonRoot", pod.get("runAsNonRoot")) is False
            or context.get("privileged")
        ):
            continue  # a container that asks for root keeps root's capabilities
        context.setdefault("runAsNonRoot", True)
        capabilities = _child(context, "capabilities")
        capabilities.setdefault("drop", ["ALL"])
        if not {"SYS_ADMIN", "CAP_SYS_ADMIN"} & set(capabilities.get("add") or ()):
            context.setdefault("allowPrivilegeEscalation", False)
