"""Creates the run of an executor, or finds the one that an earlier program with the same name has left."""

import itertools
from dataclasses import dataclass, field
from typing import Any

# This adds warning filters, which scikit-learn sends with each call. Were it left to a stream's thread,
# a call's arguments would depend on timing, and a program that is started again would repeat some calls.
import urllib3  # noqa: F401

from towline.authoring.bundle import Bundle
from towline.client import late_requests
from towline.client.backend import Backend
from towline.client.connecting import connect
from towline.client.run import Run
from towline.cpus import cpu_count
from towline.errors import NotFound, TowlineError
from towline.manifest.submission import Json, Submission
from towline.protocol import formats, names

CLIENT_TIMEOUT = "1m"


@dataclass
class AttachedRun:
    run: Run[Any]
    token: str
    is_new: bool
    earlier: list[Run[Any]] = field(default_factory=list)  # ended runs of the same name, oldest first


def backend_for(local: bool, namespace: str | None, context: str | None, max_workers: int | None) -> Backend:
    if not local or namespace or context:
        return connect(local=local, namespace=namespace, context=context)
    from towline.client.local import LocalBackend

    # Each worker has an agent, so beyond one for each core, slots are cheaper.
    wanted = max_workers or cpu_count()
    workers = max(each for each in range(1, cpu_count() + 1) if wanted % each == 0)
    return LocalBackend(workers, wanted // workers)


def attach(backend: Backend, name: str | None, max_workers: int | None) -> AttachedRun:
    token, digest = late_requests.new_token()
    fields: Json = {"clientToken": digest, "parallelism": None if backend.is_local else max_workers}
    if name is None:
        metadata: Json = {"name": "executor"}
        return AttachedRun(
            _create(backend, metadata, fields | {"clientTimeout": CLIENT_TIMEOUT}), token, True
        )
    runs = _runs_named(backend, name)
    if runs and not runs[-1].status().phase.terminal:
        last = runs[-1]
        spec = backend.spec(last.snapshot)
        if spec.get("open") and not spec.get("cancel"):
            backend.patch(last.snapshot, fields)
            late_requests.wait_for_access(last)
            return AttachedRun(last, token, False, runs[:-1])
        last.wait()
    for each in runs[-1:]:
        backend.clean_up(each.snapshot)  # a local engine that was killed may have left its workers
    metadata = {"name": _free_name(backend, name, len(runs)), "labels": {names.EXECUTOR_LABEL: name}}
    run = _create(backend, metadata, fields)
    if backend.spec(run.snapshot).get("clientToken") != digest:
        raise TowlineError(f"another program has just started under the name {name!r}")
    return AttachedRun(run, token, True, runs)


def _runs_named(backend: Backend, name: str) -> list[Run[Any]]:
    labelled = (
        each for each in backend.dispatches() if names.EXECUTOR_LABEL in each.metadata.get("labels", {})
    )
    return [Run(backend, each) for each in labelled if each.metadata["labels"][names.EXECUTOR_LABEL] == name]


def _free_name(backend: Backend, name: str, earlier: int) -> str:
    """A run that has ended cannot go on, so its successors are NAME-2, NAME-3 and so on."""
    for number in itertools.count(earlier + 1):
        try:
            backend.find(wanted := f"{name}-{number}" if number > 1 else name)
        except NotFound:
            return wanted
        if not earlier:
            break
    raise TowlineError(f"the run {name!r} is not that of an executor; delete it, or choose another name")


def _create(backend: Backend, metadata: Json, fields: Json) -> Run[Any]:
    submission = Submission({"metadata": metadata, "spec": {"open": True}}, keeps_name="labels" in metadata)
    submission.spec.update({key: value for key, value in fields.items() if value is not None})
    # Workers unpack the modules that calls bring into the bundle's directory, so there must be one.
    submission.spec["bundle"] = submission.payload(Bundle().archive(), formats.BUNDLE)
    run: Run[Any] = Run.start(backend, submission)
    try:
        late_requests.wait_for_access(run)
    except BaseException:
        run.delete()
        raise
    return run
