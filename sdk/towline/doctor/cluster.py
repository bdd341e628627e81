"""Checks of the cluster itself: its version, and the CRDs."""

import re
from collections.abc import Iterator
from contextlib import suppress

from towline.client.api import Api
from towline.client.backend import Json
from towline.doctor.findings import Finding, ok, problem, warning
from towline.doctor.releases import INSTALL
from towline.errors import Forbidden, NotFound
from towline.protocol import names
from towline.resources import crds
from towline.version import VERSION

OLDEST_KUBERNETES = (1, 30)
_RENEW = f"upgrade the chart to {VERSION}; with crds.install false: kubectl apply --server-side -f crds/"


def version(api: Api) -> Iterator[Finding]:
    found = api.call("GET", "/version")["gitVersion"]
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < OLDEST_KUBERNETES:
        oldest = ".".join(map(str, OLDEST_KUBERNETES))
        yield problem(f"Kubernetes {found} is too old", f"upgrade the cluster to {oldest} or later")
    else:
        yield ok(f"Kubernetes {found} at {api.server}")


def definitions(api: Api) -> Iterator[Finding]:
    served = set()
    with suppress(NotFound):
        served = {each["name"] for each in api.call("GET", f"/apis/{names.API_VERSION}")["resources"]}
    if missing := [kind.plural for kind in crds.KINDS if kind.plural not in served]:
        yield problem(
            f"the cluster has no {', '.join(missing)} of {names.API_VERSION}",
            f"{INSTALL}; with crds.install false, also: kubectl apply --server-side -f crds/",
        )
        return
    try:
        unknown = [field for kind in crds.KINDS for field in _unknown_fields(api, kind)]
    except Forbidden:
        yield ok("installed; you may not read them, so their fields were not compared")
        return
    if unknown:
        more = f" and {len(unknown) - 3} more fields" if len(unknown) > 3 else ""
        yield warning(
            f"they lack {', '.join(unknown[:3])}{more}, which Towline {VERSION} has",
            _RENEW,
        )
    else:
        yield ok(f"installed, with every field of Towline {VERSION}")


def policy(api: Api) -> Iterator[Finding]:
    """Check the admission policies.

    Without the first, the API server accepts invalid tasks, and edits to those of a running Dispatch. Without
    the second, no approval starts.
    """
    for name in (f"tasks.{names.GROUP}", f"approvals.{names.GROUP}"):
        try:
            for plural in ("validatingadmissionpolicies", "validatingadmissionpolicybindings"):
                api.call("GET", f"/apis/admissionregistration.k8s.io/v1/{plural}/{name}")
        except NotFound:
            yield warning(f"the admission policy {name}, or its binding, is missing", _RENEW)
        except Forbidden:
            return  # the check of the CRDs has already reported the missing permission


def _unknown_fields(api: Api, kind: crds.Kind) -> list[str]:
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{kind.plural}.{names.GROUP}"
    installed = set(_fields(api.call("GET", path)))
    return [field for field in _fields(crds.definition(kind)) if field not in installed]


def _fields(definition: Json) -> Iterator[str]:
    for each in definition["spec"]["versions"]:
        if f"{names.GROUP}/{each['name']}" == names.API_VERSION:
            yield from _below(each["schema"]["openAPIV3Schema"], definition["spec"]["names"]["kind"])


def _below(schema: Json, path: str) -> Iterator[str]:
    for name, child in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _below(child, f"{path}.{name}")
