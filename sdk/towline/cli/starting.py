"""Implements `towline run`, `submit` and `retry`."""

from contextlib import closing
from typing import Any

from towline.cli import following, loading, results
from towline.cli.options import Format
from towline.cli.terminal import print_data
from towline.client import deploying, labels, retrying
from towline.client.backend import Backend, Json
from towline.client.cache import CacheOptions
from towline.client.connecting import connect
from towline.client.local import LocalBackend
from towline.client.run import Run
from towline.errors import InvalidWorkflow
from towline.manifest import object_meta, parameters
from towline.manifest.deployment import TEMPLATE
from towline.manifest.submission import Submission
from towline.text import say


class Naming:
    """`--name` and `-l`, which are checked before the workflow is built."""

    def __init__(self, name: str | None, label_options: list[str]) -> None:
        self._name, self._labels = name, labels.parse_assignments(label_options)
        for _, problem in object_meta.metadata_problems({"name": name}) if name is not None else ():
            raise InvalidWorkflow(problem.replace("metadata.name", "--name") if name else "--name is empty")

    def apply_to(self, submission: Submission) -> None:
        metadata = submission.dispatch["metadata"]
        if self._labels:
            metadata["labels"] = metadata.get("labels", {}) | self._labels
        if self._name:
            metadata["name"] = self._name
            submission.keeps_name = submission.must_be_new = True


def run(
    file: str,
    assignments: list[str],
    naming: Naming,
    reuse: CacheOptions,
    workers: int | None,
    slots: int | None,
    output: Format | None,
) -> None:
    submission = loading.load(file, assignments, lambda _: LocalBackend(), is_local=True)
    naming.apply_to(submission)
    reuse.apply_to(submission)
    _run_locally(submission, workers, slots, output)


def _run_locally(
    submission: Submission, workers: int | None, slots: int | None, output: Format | None
) -> None:
    backend = LocalBackend(workers or submission.target.workers, slots or submission.target.slots)
    is_open = submission.spec.get("open")
    started: Run[Any] = Run.start(backend, submission)

    def cancel() -> None:
        say(f"cancelling {started.name} (Ctrl-C again to kill it)")
        started.cancel()

    try:
        if is_open:
            say(f"{started.name} is open; to let it end: {results.command(started, 'close')}")
        following.follow(started, cancel)
    except KeyboardInterrupt:
        if not started.snapshot.status.phase.terminal:
            backend.terminate(started.snapshot)
        raise
    finally:
        backend.release(started.snapshot)  # this cancels the run if it has not ended
    results.print_conclusion(started, output)


def submit(
    file: str,
    assignments: list[str],
    naming: Naming,
    reuse: CacheOptions,
    watch: bool,
    namespace: str | None,
    context: str | None,
    output: Format | None,
) -> None:
    def connect_for(submission: Submission | None) -> Backend:
        if submission is None:
            return connect(namespace=namespace, context=context)
        manifests = [*(each.dispatch for each in (submission, *submission.templates)), *submission.pools]
        return connect(
            namespace=namespace or submission.target.namespace or namespace_in(file, manifests),
            context=context or submission.target.context,
        )

    submission = loading.load(file, assignments, connect_for)
    naming.apply_to(submission)
    reuse.apply_to(submission)
    backend = connect_for(submission)
    if loading.template_named(file):
        deploying.templates_of(backend.resources, submission)  # a missing parameter is refused at once
    for each in submission.templates:
        say(f"deploying the template {each.dispatch['metadata']['name']}, for its later runs too")
    _print_started(Run.start(backend, submission), watch, output)


def retry(
    earlier: Run[Any],
    file: str | None,
    assignments: list[str],
    reuse: CacheOptions,
    watch: bool,
    workers: int | None,
    slots: int | None,
    output: Format | None,
) -> None:
    if (workers or slots) and not earlier.backend.is_local:
        raise InvalidWorkflow("--workers and --slots go with --local; on a cluster, the pool decides")
    retrying.wait_for_end(earlier)
    corrected = _corrected(earlier, file, assignments) if file else None
    with closing(corrected or retrying.as_submitted(earlier)) as submission:
        if assignments and not file:
            if not (submission.spec.get("parameters") or submission.inherited_parameters):
                raise InvalidWorkflow(
                    f"{earlier.name} has no parameters; for a Python workflow, name its file too"
                )
            parameters.override(submission, assignments)
        reuse.apply_to(retrying.mark_as_retry(earlier, submission))
        if earlier.backend.is_local:
            _run_locally(submission, workers, slots, output)
        else:
            _print_started(Run.start(earlier.backend, submission), watch, output)


def start_on(backend: Backend, submission: Submission, watch: bool, output: Format | None) -> None:
    """Start a run as `run` or `submit` would, whichever fits the backend."""
    if backend.is_local:
        _run_locally(submission, None, None, output)
    else:
        _print_started(Run.start(backend, submission), watch, output)


def _corrected(earlier: Run[Any], file: str, assignments: list[str]) -> Submission:
    """The submission for a retry with new code. Given a template, it keeps the earlier run's parameters."""
    backend, name = earlier.backend, loading.template_named(file)
    if name and "template" in backend.spec(earlier.snapshot):
        declared = backend.resources.get(TEMPLATE, name)["spec"].get("parameters", {})
        submission = retrying.as_submitted(earlier)
        kept = {key: value for key, value in submission.spec.get("parameters", {}).items() if key in declared}
        submission.spec.update(template=name, parameters=kept)
        submission.inherited_parameters = declared
        parameters.override(submission, assignments)
    else:
        submission = loading.load(file, assignments, lambda _: backend, backend.is_local)
    return retrying.use_current_templates(submission)


def _print_started(started: Run[Any], watch: bool, output: Format | None) -> None:
    if watch:
        following.watch(started, output)
    elif output:
        print_data(started.snapshot.to_json(), output)
    else:
        print(started.name)


def namespace_in(file: str, manifests: list[Json]) -> str | None:
    named = {each["metadata"].get("namespace") for each in manifests} - {None}
    if len(named) > 1:
        raise InvalidWorkflow(
            f"{file} names the namespaces {' and '.join(sorted(named))}, "
            "but a Dispatch can use only the pools of its own; choose one with -n"
        )
    return next(iter(named), None)
