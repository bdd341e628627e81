"""Checks of the namespace that workflows run in: permissions, pools, schedules and Dispatches."""

import re
import time
from collections.abc import Iterator

from towline.client.api import Api
from towline.client.backend import Json
from towline.client.cluster import ClusterBackend
from towline.doctor.findings import Finding, ok, problem, warning
from towline.doctor.releases import Release
from towline.errors import NotFound
from towline.protocol import names
from towline.resources.fields import parse_time

_REVIEWS = "/apis/authorization.k8s.io/v1"
_VERBS = ("create", "list", "watch", "patch", "delete")
_RIGHTS = (*((verb, "dispatches") for verb in _VERBS), ("list", "dispatchnodes"))
_NO_STATUS_SECONDS = 30
_NAME = re.compile(r""""[^"]*"|(?<!\w)'[^']*'|(?<!\S)[a-z0-9]+-[a-z0-9-]+:""")  # quoted, or a pod's

# The fix for each word that a pool's message may contain. The first match wins.
_WORKER_FIXES = {
    "own namespace": "run workflows in another namespace",
    "requirement": "correct the pool's requirements, or set PIP_INDEX_URL in its template",
    "setup failed": "correct the pool's setup step",
    "image": "push the image or load it into the cluster; check its name in the pool's template or the "
    "chart's workerImage, and that its pull secret is in this namespace",
    "quota": "raise the ResourceQuota, or set requests and limits that it allows in the pool's template",
    "podsecurity": "remove from the pool's template what the namespace's Pod Security level forbids",
    "persistentvolumeclaim": "create or bind the PersistentVolumeClaim that the pool's template names",
    "unschedulable": "add hosts, or change the requests, nodeSelector or tolerations in the pool's template",
    "not found": "create what it names in this namespace, or take that out of the pool",
}


def without_names(message: str) -> str:
    """Remove object names from a message, so that a pool named `images` does not match the word "image"."""
    return _NAME.sub("", message)


def fix_for_workers(message: str, namespace: str, pool: str) -> str:
    cause = without_names(message).lower()
    fixes = (fix for word, fix in _WORKER_FIXES.items() if word in cause)
    return f"{next(fixes, 'correct the pool')} (kubectl -n {namespace} describe workerpool {pool})"


def existence(api: Api, namespace: str) -> Iterator[Finding]:
    try:
        phase = api.call("GET", f"/api/v1/namespaces/{namespace}")["status"]["phase"]
    except NotFound:
        yield problem(f"there is no namespace {namespace}", f"kubectl create namespace {namespace}")
        return
    if phase == "Active":
        yield ok(f"{namespace} exists")
    else:
        yield problem(f"{namespace} is being deleted", "use another namespace, with -n")


def _allowed(api: Api, kind: str, spec: Json) -> bool:
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec}
    return bool(api.call("POST", f"{_REVIEWS}/{kind.lower()}s", json=review)["status"]["allowed"])


def _action(namespace: str, verb: str, resource: str, group: str = names.GROUP) -> Json:
    return {
        "resourceAttributes": {"namespace": namespace, "verb": verb, "resource": resource, "group": group}
    }


def own_rights(api: Api, namespace: str, release: Release | None) -> Iterator[Finding]:
    missing = [
        right for right in _RIGHTS if not _allowed(api, "SelfSubjectAccessReview", _action(namespace, *right))
    ]
    if not missing:
        yield ok(f"you may run workflows in {namespace}")
        return
    role = release.edit_role if release else "towline-edit"
    yield problem(
        f"in {namespace} you may not {', '.join(map(' '.join, missing))}",
        f"have an administrator run: kubectl -n {namespace} create rolebinding NAME "
        f"--clusterrole {role} --user YOU",
    )


def operator_rights(api: Api, namespace: str, release: Release) -> Iterator[Finding]:
    """Check the operator's permissions. A namespace that was deleted and created again has lost its Role."""
    user = {"user": f"system:serviceaccount:{release.namespace}:{release.pod_spec['serviceAccountName']}"}
    needed = (_action(namespace, "create", "pods", group=""), _action(namespace, "watch", "dispatches"))
    if all(_allowed(api, "SubjectAccessReview", user | action) for action in needed):
        yield ok(f"the operator may start workers in {namespace}")
    else:
        yield problem(f"the operator has lost its rights in {namespace}", release.upgrade)


def pools(backend: ClusterBackend, release: Release | None) -> Iterator[Finding]:
    namespace = backend.namespace
    found = {pool["metadata"]["name"]: pool.get("status", {}) for pool in backend.worker_pools()}
    findings = [
        problem(f"workers of {name} cannot start: {message}", fix_for_workers(message, namespace, name))
        for name, status in found.items()
        if (message := status.get("message"))
    ]
    if release and release.setting("DEFAULT_POOL") is None and names.DEFAULT_POOL not in found:
        findings.append(
            warning(
                "there is no default pool, so each task must name one",
                f"apply a WorkerPool named default, or: {release.upgrade} --set defaultPool.enabled=true",
            )
        )
    yield from findings or [ok(f"no trouble with {', '.join(found)}" if found else "none yet")]


def dispatches(backend: ClusterBackend) -> Iterator[Finding]:
    found = list(backend.api.pages(f"/apis/{names.API_VERSION}/namespaces/{backend.namespace}/dispatches"))
    unseen = [
        each["metadata"]["name"]
        for each in found
        if not each.get("status")
        and time.time() - parse_time(each["metadata"]["creationTimestamp"]) > _NO_STATUS_SECONDS
    ]
    if unseen:
        others = f" and {len(unseen) - 1} more" if unseen[1:] else ""
        yield problem(
            f"no operator has taken up {unseen[0]}{others}",
            f"see that an operator runs, and that its `namespaces` is empty or has {backend.namespace}",
        )
    else:
        yield ok(f"{len(found)} here, and none waits for an operator")


def schedules(backend: ClusterBackend) -> Iterator[Finding]:
    found = {
        each["metadata"]["name"]: each.get("status", {}) for each in backend.resources.all("DispatchSchedule")
    }
    describe, findings = f"kubectl -n {backend.namespace} describe dispatchschedule", []
    for name, status in found.items():
        if status.get("phase") == "Invalid":
            findings.append(
                problem(f"{name} is invalid: {status.get('message')}", f"correct it ({describe} {name})")
            )
        elif (due := status.get("nextTime")) and time.time() - parse_time(due) > _NO_STATUS_SECONDS:
            findings.append(
                problem(f"{name} was due at {due}", f"see that an operator runs ({describe} {name})")
            )
        elif message := status.get("message"):
            findings.append(warning(f"{name}: {message}", f"{describe} {name}"))
    yield from findings or [ok(f"{len(found)} here, and none is invalid or overdue")]
