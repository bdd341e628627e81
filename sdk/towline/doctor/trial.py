"""Runs a small Dispatch that needs a worker, the store and the logs, and deletes it.

`helm test` runs `python -m towline.doctor.trial NAMESPACE POOL`.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from towline.client.backend import NO_OPERATOR, Backend
from towline.client.cluster import ClusterBackend
from towline.client.run import Run
from towline.doctor.findings import Finding, Verdict, ok, problem
from towline.doctor.namespace import fix_for_workers, without_names
from towline.errors import TowlineError
from towline.manifest.submission import Submission
from towline.protocol import limits, names
from towline.resources.dispatch import DispatchPhase

SECONDS = 240  # less than `helm test` waits
_LENGTH = 64 * limits.KIB  # too long for a status, so it goes through the store
_GREETING = "hello from a worker"
_SOURCE = f"""
def write():
    print({_GREETING!r})
    return "x" * {_LENGTH}
"""


def _submission(pool: str) -> Submission:
    tasks = [
        {"name": "write", "call": "write"},
        {"name": "read", "call": "builtins:len", "args": [{"$from": "write"}]},
    ]
    # The time limits delete the Dispatch if this process is killed.
    spec = {"source": _SOURCE, "tasks": tasks, "defaults": {"pool": pool}}
    limited = spec | {"timeout": "1h", "ttlAfterFinished": "1h"}
    metadata = {"name": "towline-trial"}
    return Submission(
        {"apiVersion": names.API_VERSION, "kind": "Dispatch", "metadata": metadata, "spec": limited}
    )


def trial(backend: Backend, pool: str, seconds: float) -> Iterator[Finding]:
    run: Run[Any] = Run.start(backend, _submission(pool))
    try:
        finding = _judge(run, pool, seconds)
    finally:
        with suppress(TowlineError):
            run.delete()
    yield finding


def _judge(run: Run[Any], pool: str, seconds: float) -> Finding:
    started = time.monotonic()
    with suppress(TimeoutError):
        run.wait(seconds)
    status = run.snapshot.status
    if status.phase != DispatchPhase.SUCCEEDED:
        how = status.phase if status.phase.terminal else f"still {status.phase} after {seconds:g} s"
        if status.access is None and not status.message:
            return problem(f"{run.name} is {how}: {NO_OPERATOR}", "run `towline doctor` as an administrator")
        why = status.message or "no worker has finished its tasks"
        return problem(f"{run.name} is {how}: {why}", _fix(why, run.namespace, pool))
    # Compared as text: `helm test` has the operator's rights, and must unpickle nothing that a worker made.
    if status.result != json.dumps(_LENGTH) or _GREETING not in run.logs("write"):
        return problem(
            f"{run.name} succeeded, but its result or its output is not what its tasks gave",
            "see that the worker's image has the chart's version, and that nothing else changes the store",
        )
    took = time.monotonic() - started
    return ok(f"{run.name} ran on the pool {pool} in {took:.1f} s, and its result and output came back")


def _fix(why: str, namespace: str, pool: str) -> str:
    if "store" in without_names(why):
        return "grow the volume, or check the chart's store.s3 and that workers can reach the bucket"
    if "does not exist" in why and "WorkerPool" in why:
        return f"apply that pool, or name another (kubectl -n {namespace} get workerpools)"
    return fix_for_workers(why, namespace, pool)


def main(namespace: str, pool: str) -> None:
    try:
        (finding,) = trial(ClusterBackend(namespace), pool, SECONDS)
    except TowlineError as error:
        finding = problem(str(error), "check the chart's test.namespace, and run `towline doctor` there")
    print(finding.message, *([f"fix: {finding.fix}"] if finding.fix else ()), sep="\n")
    sys.exit(finding.verdict != Verdict.OK)


if __name__ == "__main__":
    main(*sys.argv[1:])
