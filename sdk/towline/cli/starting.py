"""`run` and `submit`."""

from typing import Any

from towline.cli import following, loading, results
from towline.cli.options import Format
from towline.cli.terminal import print_data, say
from towline.client.backend import connect
from towline.client.local import LocalBackend
from towline.client.run import Run
from towline.errors import InvalidWorkflow
from towline.manifest.submission import Submission


def run(
    file: str, assignments: list[str], workers: int | None, slots: int | None, output: Format | None
) -> None:
    submission = loading.load(file, assignments)
    backend = LocalBackend(workers or submission.target.workers, slots or submission.target.slots)
    started: Run[Any] = Run.start(backend, submission)
    try:
        following.follow(started)
    except KeyboardInterrupt:
        say(f"cancelling {started.name} (Ctrl-C again to kill it)")
        raise
    finally:
        backend.release(started.snapshot)  # which cancels a run that has not ended
    results.conclude(started, output)


def submit(
    file: str,
    assignments: list[str],
    watch: bool,
    namespace: str | None,
    context: str | None,
    output: Format | None,
) -> None:
    submission = loading.load(file, assignments)
    backend = connect(
        namespace=namespace or submission.target.namespace or _namespace_in(file, submission),
        context=context or submission.target.context,
    )
    started: Run[Any] = Run.start(backend, submission)
    if watch:
        following.watch(started, output)
    elif output:
        print_data(started.snapshot.to_json(), output)
    else:
        print(started.name)


def _namespace_in(file: str, submission: Submission) -> str | None:
    named = {each["metadata"].get("namespace") for each in (submission.dispatch, *submission.pools)} - {None}
    if len(named) > 1:
        raise InvalidWorkflow(
            f"{file} names the namespaces {' and '.join(sorted(named))}, "
            "but a Dispatch can use only the pools of its own; choose one with -n"
        )
    return next(iter(named), None)
