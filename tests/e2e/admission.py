"""Admission policies that stand in for OpenShift, Kueue and a service mesh, as their docs describe them."""

import contextlib
import json
import secrets

import pytest
from tests.e2e.kubectl import restricted_pod, wait_until

ASSIGNED_ID = 1000650000
GATE = "kueue.x-k8s.io/admission"
_GROUP = "admissionregistration.k8s.io"
_PROBE = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "probe"},
    "spec": restricted_pod("none", ["true"]),
}


def _cel(value):
    """A literal. CEL wants the members of a map to have one type."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: dyn({_cel(each)})" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_cel, value))}]" if isinstance(value, list) else json.dumps(value)


def _add(path, value, unless="false"):
    patch = f'({unless}) ? [] : [JSONPatch{{op: "add", path: "{path}", value: {_cel(value)}}}]'
    return {"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}


@contextlib.contextmanager
def _policy(kubectl, namespaces, kind, spec, in_effect):
    version = f"{_GROUP}/{'v1beta1' if kind == 'Mutating' else 'v1'}"
    if version not in kubectl("api-versions").split():
        pytest.skip("this needs the MutatingAdmissionPolicy API")
    name, kind = f"towline-test-{secrets.token_hex(4)}", f"{kind}AdmissionPolicy"
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    chosen = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
    match = {"resourceRules": [pods], "namespaceSelector": {"matchExpressions": [chosen]}}
    binding = {"policyName": name} | ({"validationActions": ["Deny"]} if "validations" in spec else {})
    specs = {kind: spec | {"matchConstraints": match, "failurePolicy": "Fail"}, f"{kind}Binding": binding}
    try:
        for each, body in specs.items():
            kubectl.create({"apiVersion": version, "kind": each, "metadata": {"name": name}, "spec": body})
        wait_until(in_effect, "the policy to take effect", timeout=20)
        yield
    finally:
        kubectl("delete", ",".join(specs), name, "--ignore-not-found")
        wait_until(lambda: not in_effect(), "the policy to go", timeout=20)


def _mutating(kubectl, namespaces, mutations, mark):
    def in_effect():
        return mark in kubectl("create", "--dry-run=server", "-f", "-", "-o", "json", stdin=_PROBE)

    spec = {"mutations": mutations, "reinvocationPolicy": "Never"}
    return _policy(kubectl, namespaces, "Mutating", spec, in_effect)


def gates(kubectl):
    """Gates every new pod. The test admits them."""
    return _mutating(kubectl, [kubectl.namespace], [_add("/spec/schedulingGates", [{"name": GATE}])], GATE)


def sidecars(kubectl, namespaces, image):
    """Puts a container that never ends before the others, unless the pod has Istio's label to opt out."""
    (proxy,) = restricted_pod(image, ["sh", "-c", "trap exit TERM; sleep 3600 & wait"])["containers"]
    opted_out = "object.metadata.?labels[?'sidecar.istio.io/inject'].orValue('') == 'false'"
    injection = _add("/spec/containers/0", proxy | {"name": "istio-proxy"}, unless=opted_out)
    return _mutating(kubectl, namespaces, [injection], "istio-proxy")


@contextlib.contextmanager
def assigned_users(kubectl, namespaces):
    """Gives each pod a UID and an fsGroup, and refuses any other, like OpenShift's `restricted-v2`."""
    defaults = [_add("/spec/securityContext", {}, unless="has(object.spec.securityContext)")] + [
        _add(f"/spec/securityContext/{field}", ASSIGNED_ID, f"has(object.spec.securityContext.{field})")
        for field in ("runAsUser", "fsGroup")
    ]

    def is_assigned(owner, field):
        return f"{owner}.?securityContext.?{field}.orValue({ASSIGNED_ID}) == {ASSIGNED_ID}"

    rules = [
        is_assigned("object.spec", "runAsUser"),
        is_assigned("object.spec", "fsGroup"),
        f"object.spec.containers.all(c, {is_assigned('c', 'runAsUser')})",
        f"object.spec.?initContainers.orValue([]).all(c, {is_assigned('c', 'runAsUser')})",
    ]
    spec = {"validations": [{"expression": rule, "message": "a fixed ID is refused"} for rule in rules]}
    fixed = _PROBE | {"spec": _PROBE["spec"] | {"securityContext": {"fsGroup": 65532}}}

    def refuses():
        return "a fixed ID" in kubectl.run("create", "--dry-run=server", "-f", "-", stdin=fixed).stderr

    with (
        _mutating(kubectl, namespaces, defaults, str(ASSIGNED_ID)),
        _policy(kubectl, namespaces, "Validating", spec, refuses),
    ):
        yield
