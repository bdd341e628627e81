"""Checks of the operator: which release serves a namespace, its volume, its pods, and the way to it."""

from collections.abc import Iterator

from towline.client.api import Api
from towline.client.backend import Json
from towline.client.gateway import Gateway
from towline.doctor.findings import Finding, ok, problem, skipped, warning
from towline.doctor.releases import INSTALL, Release
from towline.errors import Forbidden, NotFound, Unreachable
from towline.protocol import limits, wire
from towline.version import VERSION

_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_EXIT_MESSAGE_CHARS = 400


def serving(releases: list[Release], namespace: str) -> list[Release]:
    return [each for each in releases if not each.served or namespace in each.served]


def release(releases: list[Release] | None, namespace: str) -> Iterator[Finding]:
    if releases is None:
        yield skipped("you may not list Deployments, so the operator's pods and volume are not checked")
    elif not releases:
        yield problem("no operator is installed", INSTALL)
    elif not (ours := serving(releases, namespace)):
        served = sorted(name for each in releases for name in each.served)
        wider = ",".join([*releases[0].served, namespace])
        yield problem(
            f"no operator serves the namespace {namespace}, only {', '.join(served)}",
            f"use one of those with -n, or: {releases[0].upgrade} --set 'namespaces={{{wider}}}'",
        )
    elif len(ours) > 1:
        yield problem(
            f"{' and '.join(map(str, ours))} all serve the namespace {namespace}",
            "uninstall all but one, or give each a list of `namespaces` that shares no name with another's",
        )
    elif ours[0].namespace == namespace:
        yield problem(
            f"{namespace} is the operator's own namespace, where no worker runs",
            "run workflows in another namespace, with -n",
        )
    else:
        yield ok(f"{ours[0]} serves the namespace {namespace}")


def store(api: Api, release: Release) -> Iterator[Finding]:
    claims = [each for volume in release.pod_spec["volumes"] if (each := volume.get("persistentVolumeClaim"))]
    if not claims:
        yield ok(f"the bucket {release.setting('STORE_URL')}; only --run tries it")
        return
    name, where = claims[0]["claimName"], release.namespace
    try:
        claim = api.call("GET", f"/api/v1/namespaces/{where}/persistentvolumeclaims/{name}")
    except NotFound:
        yield problem(
            f"the PersistentVolumeClaim {where}/{name} does not exist",
            f"create it, or have the chart make one: {release.upgrade} --set store.volume.existingClaim=",
        )
        return
    if (phase := claim["status"]["phase"]) == "Bound":
        yield ok(f"the volume {name}, of {claim['status']['capacity']['storage']}")
        return
    storage_class = claim["spec"].get("storageClassName")
    why = f"its class is {storage_class}" if storage_class else "the cluster has no default StorageClass"
    yield problem(
        f"the PersistentVolumeClaim {where}/{name} is {phase}; {why}",
        f"see `kubectl -n {where} describe pvc {name}`. For another class (kubectl get storageclass), "
        f"delete the claim, then: {release.upgrade} --set store.volume.storageClass=CLASS",
    )


def pods(api: Api, release: Release) -> Iterator[Finding]:
    wanted = release.deployment["spec"]["replicas"]
    if not wanted:
        scale = f"kubectl -n {release.namespace} scale deployment/{release.name} --replicas=1"
        yield problem(f"{release} is scaled to zero", scale)
        return
    listed = api.pages(f"/api/v1/namespaces/{release.namespace}/pods", labelSelector=release.selector)
    found = [
        pod
        for pod in listed
        if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] != "Failed"
    ]
    findings = [finding for pod in found if (finding := _pod_problem(pod, release))]
    if failure := _condition(release.deployment, "ReplicaFailure", "True"):
        fix = f"mend the quota or policy that it names, in the namespace {release.namespace}"
        findings.append(problem(f"a pod cannot be created: {failure.get('message')}", fix))
    elif not found:
        fix = f"wait a moment, or see `kubectl -n {release.namespace} describe deployment {release.name}`"
        findings.append(problem(f"{release} has no pod", fix))
    yield from findings or [ok(f"{len(found)} of {wanted} pods ready")]


def _condition(subject: Json, kind: str, status: str) -> Json | None:
    conditions = subject.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


def _pod_problem(pod: Json, release: Release) -> Finding | None:
    name, kubectl = pod["metadata"]["name"], f"kubectl -n {release.namespace}"
    if unscheduled := _condition(pod, "PodScheduled", "False"):
        return problem(
            f"no host takes {name}: {unscheduled.get('message')}",
            "bind its volume, make room, or change the chart's resources, nodeSelector or tolerations",
        )
    # A service mesh's proxy may come first.
    statuses = pod["status"].get("containerStatuses", ())
    container: Json = min(statuses, key=lambda each: each.get("name") != "operator", default={})
    waiting, ready = container.get("state", {}).get("waiting", {}), _condition(pod, "Ready", "True")
    end = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated", {})
    if end.get("reason") == "OOMKilled":
        fix = f"{release.upgrade} --set resources.limits.memory=MORE"
        return (warning if ready else problem)(f"{name} was killed for its memory", fix)
    if ready:
        return None
    if waiting.get("reason") in _IMAGE_REASONS:
        return problem(
            f"{name} cannot get the image {container['image']}",
            "push it or load it into the cluster; check image.repository, image.tag and image.pullSecrets",
        )
    if waiting.get("reason") == "CreateContainerConfigError":
        return problem(
            f"{name} cannot start: {waiting.get('message')}",
            f"create what it names in the namespace {release.namespace}, or correct the value that names it",
        )
    if end:
        exit_message = limits.tail(end.get("message", "").strip(), _EXIT_MESSAGE_CHARS)
        return problem(
            f"{name} exited with status {end['exitCode']}: {exit_message or 'it said nothing'}",
            f"mend what `{kubectl} logs --previous {name}` complains of",
        )
    return problem(
        f"{name} is not ready", f"wait if it is new, or see `{kubectl} describe pod {name}` and its logs"
    )


def gateway(api: Api, namespace: str, service: str) -> Iterator[Finding]:
    """Check the connection to the operator, which logs, results and uploads use."""
    connection = Gateway(api, f"/api/v1/namespaces/{namespace}/services/https:{service}:8443/proxy")
    try:
        with connection.stream("GET", wire.HEALTH_ROUTE) as response:
            theirs = response.json()["version"]
    except Forbidden:
        yield problem(
            f"you may not reach the Service {namespace}/{service} through the API server",
            "have an administrator add you to the chart's rbac.clients; "
            "if the operator is elsewhere, give --operator-namespace",
        )
    except NotFound:
        yield problem(
            f"there is no Service {namespace}/{service}",
            f"give --operator-namespace, or install the chart: {INSTALL}",
        )
    except Unreachable as error:
        yield problem(
            f"the API server does not reach the operator: {error}",
            f"see that it leads (kubectl -n {namespace} logs deployment/{service}), and that no firewall or "
            "networkPolicy.apiServer keeps the API server from the pod. On private GKE, set the chart's "
            "gateway.port to 10250; where the API server reaches no pod, set rbac.portForwardClients",
        )
    else:
        how = "port-forward, as the service proxy fails" if connection.is_forwarded else "the service proxy"
        answers = f"the operator answers through {how}, and is Towline {theirs}"
        if theirs == VERSION:
            yield ok(answers)
        else:
            yield warning(
                f"{answers}, but this client is {VERSION}",
                "upgrade the older of the two",
            )


def clients(api: Api, release: Release) -> Iterator[Finding]:
    """Warn where the group system:authenticated includes people outside the organization."""
    bindings = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{release.namespace}/rolebindings"
    try:
        subjects = api.call("GET", f"{bindings}/{release.name}-client").get("subjects") or ()
    except (Forbidden, NotFound):
        return  # only an administrator can see it, or change it
    if not any((each["kind"], each["name"]) == ("Group", "system:authenticated") for each in subjects):
        yield ok("only those in rbac.clients may reach the operator")
    elif "-gke" in api.call("GET", "/version")["gitVersion"]:
        yield warning(
            "rbac.clients has system:authenticated, which on GKE is anyone with a Google account",
            f"name your users: {release.upgrade} --set-json "
            """'rbac.clients=[{"kind": "Group", "name": "GROUP"}]'""",
        )
    else:
        yield ok("every user of the cluster may reach the operator; rbac.clients can name fewer")
