"""Runs the checks in order, and skips those that would only repeat an earlier problem."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass

from towline.client.cluster import ClusterBackend
from towline.doctor import cluster, namespace, operator, releases
from towline.doctor.findings import Finding, Verdict, problem, skipped
from towline.doctor.trial import trial
from towline.errors import Forbidden, TowlineError

Line = tuple[str, Finding]  # with the name of its check

_CONNECT = "see that `kubectl get --raw /version` works with the same kubeconfig and --context"


@dataclass(frozen=True)
class Trial:
    pool: str
    seconds: float


def run_checks(
    name: str | None, context: str | None, operator_namespace: str, wanted: Trial | None
) -> Iterator[Line]:
    try:
        backend = ClusterBackend(name, context)
        version = list(cluster.version(backend.api))
        found = releases.find(backend.api, operator_namespace)
    except TowlineError as error:
        yield "cluster", problem(str(error), _CONNECT)
        return
    api, name = backend.api, backend.namespace
    yield from _check("cluster", version)
    if not (yield from _check("crds", cluster.definitions(api))):
        return
    yield from _check("crds", cluster.policy(api))
    if not (yield from _check("namespace", namespace.existence(api, name))):
        return

    healthy = yield from _check("release", operator.release(found, name))
    release = operator.serving(found, name)[0] if found and healthy else None
    if release:
        healthy &= yield from _check("store", operator.store(api, release))
        healthy &= yield from _check("operator", operator.pods(api, release))
    if healthy:
        service = (release.namespace, release.name) if release else (operator_namespace, "towline")
        healthy &= yield from _check("gateway", operator.gateway(api, *service))
    if release:
        yield from _check("clients", operator.clients(api, release))
        healthy &= yield from _check("rights", namespace.operator_rights(api, name, release))
    healthy &= yield from _check("rights", namespace.own_rights(api, name, release))
    yield from _check("pools", namespace.pools(backend, release))
    yield from _check("runs", namespace.dispatches(backend))
    yield from _check("schedules", namespace.schedules(backend))
    if wanted:
        not_yet = [skipped("mend the problems above first")]
        yield from _check("trial", trial(backend, wanted.pool, wanted.seconds) if healthy else not_yet)


def _check(name: str, findings: Iterable[Finding]) -> Generator[Line, None, bool]:
    """Yield a check's findings, with its errors as findings too. Returns whether it found no problem."""
    try:
        found = list(findings)
    except Forbidden as error:
        # The user asked for the trial, so lacking the permission is a problem and not a skip.
        refused = problem(str(error), "have an administrator grant what it names")
        found = [refused if name == "trial" else skipped("you lack the rights to check this")]
    except TowlineError as error:
        found = [problem(str(error), f"try again, and {_CONNECT}")]
    for finding in found:
        yield name, finding
    return all(finding.verdict != Verdict.PROBLEM for finding in found)
