"""`towline.Run`: what a user does with a run, such as waiting for it, changing it and getting its results."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from towline.client import addresses, child_runs, control, downloads, item_records, retrying, sizes
from towline.client.backend import Backend, Snapshot
from towline.client.cache import CacheOptions
from towline.client.connecting import connect
from towline.client.failures import exception_for
from towline.client.logs import Lines, LogReader
from towline.client.recorded_inputs import complete_errors
from towline.client.run_parameters import ParameterReader
from towline.client.run_reader import RunReader
from towline.data import encoded
from towline.errors import DamagedData, NotFound, RunFailed, TowlineError
from towline.manifest import graph_limits
from towline.manifest.submission import Submission
from towline.resources.dispatch import DispatchPhase, DispatchStatus
from towline.resources.node import Error, NodePhase, Record

if TYPE_CHECKING:
    from towline.authoring.additions import Additions
    from towline.authoring.workflows import Workflow
    from towline.client.adding import Adder

R = TypeVar("R", covariant=True)
LATEST = "@latest"


class Run(RunReader, Generic[R]):
    """A run of a workflow. It goes on without its handle, which `towline.get_run` gives again."""

    def __init__(self, backend: Backend, snapshot: Snapshot) -> None:
        super().__init__(backend, snapshot)
        self._cache_options = CacheOptions()

    @classmethod
    def start(cls, backend: Backend, submission: Submission) -> Self:
        with closing(submission):
            graph_limits.check_items(submission.spec)
            return cls(backend, backend.create(submission))

    def __repr__(self) -> str:
        return f"<towline.Run {self.namespace}/{self.name}>"

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.snapshot.labels)

    def parameters(self) -> dict[str, Any]:
        """Its parameters, or its Python workflow's arguments. Text describes a value that is not JSON."""
        return ParameterReader(self.backend).read(self.snapshot)

    def stored_bytes(self) -> int:
        """The size of its code, results, files and logs in the store, with those of its child runs."""
        self.status()
        if (size := sizes.stored_bytes(self.backend, [self.snapshot])[self.snapshot.uid]) is None:
            raise NotFound(f"the operator gives no size for {self.name}: it is deleted, or needs an upgrade")
        return size

    def wait(self, timeout: float | None = None) -> DispatchStatus:
        """Wait until it has ended, in whatever way. A `TimeoutError` leaves it running."""
        started = time.monotonic()
        for status in self.watch():
            if timeout is not None and not status.phase.terminal and time.monotonic() - started >= timeout:
                reason = f": {status.message}" if status.message else ""
                raise TimeoutError(f"{self.name} is still {status.phase} after {timeout:g} s{reason}")
        self.backend.release(self.snapshot)
        return self.snapshot.status

    def result(self, timeout: float | None = None) -> R:
        """Wait for the result. A task's exception is raised here, with its remote traceback as the cause."""
        status = self.wait(timeout)
        if status.phase != DispatchPhase.SUCCEEDED:
            complete_errors(self, status.error)
            raise exception_for(self.name, status, self.decode)
        return cast(R, self.decode(status.result or encoded.NULL))

    def cancel(self, task: str | None = None) -> None:
        """Ask the run, or one of its tasks, to stop. Does nothing if that has ended."""
        if task is None:
            self._patch(cancel=True)
        else:
            control.edit_task(self, task, {"cancel": True})

    def suspend(self) -> None:
        """Start no more tasks until `resume`. Those that run go on."""
        self._patch(suspend=True)

    def resume(self) -> None:
        self._patch(suspend=False)

    def prioritize(self, task: str, priority: int) -> None:
        """Among the tasks that are ready, a higher priority starts first."""
        control.edit_task(self, task, {"priority": priority})

    def approve(self, task: str, value: Any = None) -> str:
        """Approve a task that waits for it. `value`, any JSON, goes into the task's result.

        The task may be in a child run, if only one has it. Returns the name of the task's run.
        """
        return control.decide(self, task, {"approved": True, "value": value})

    def reject(self, task: str, reason: str | None = None) -> str:
        """Fail a task that waits for approval. Returns the name of its run, as `approve` does."""
        return control.decide(self, task, {"approved": False, "reason": reason})

    def add(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a task, or a function that calls tasks, in an open run. Gives the pending result."""
        with self._additions.gathering(body, args, kwargs) as (returned, definitions, uploads):
            self._adder.add({task: {"definition": each} for task, each in definitions.items()}, uploads)
        return returned

    def pending(self, task: str) -> Any:
        """For the arguments of `add`: the result of the task of this name, which may be added later."""
        return self._additions.pending(task)

    @cached_property
    def _additions(self) -> "Additions":
        from towline.authoring.additions import Additions

        bundle = self.graph.spec.bundle
        return Additions(
            lambda: self.bytes_of(bundle.digest, bundle.data) if bundle else None, self._adder.is_taken
        )

    @cached_property
    def _adder(self) -> "Adder":
        from towline.client.adding import Adder

        return Adder(self)

    def close(self) -> None:
        """Let an open run end, once the tasks that it has are done."""
        if self.graph.spec.open is None:
            raise TowlineError(f"{self.name} was never open, so it ends by itself")
        self._patch(open=False)

    def _patch(self, **fields: bool) -> None:
        if not self.status().phase.terminal:
            self.backend.patch(self.snapshot, fields)

    def with_options(self, *, no_cache: bool = False, refresh: Sequence[str] = ()) -> Self:
        """A handle whose `retry` leaves the cache alone, or runs the tasks in `refresh` anew."""
        changed = type(self)(self.backend, self.snapshot)
        changed._cache_options = CacheOptions(no_cache, refresh)
        return changed

    def retry(self, workflow: "Workflow[..., Any] | None" = None, /, *args: Any, **kwargs: Any) -> "Run[Any]":
        """Start a run that reuses all that has succeeded in this one, which must have ended.

        It has the code of `workflow`, called with these arguments, or else this run's own. Keywords then
        set the parameters of a manifest.
        """
        from towline.manifest import parameters

        retrying.wait_for_end(self)
        with closing(
            retrying.use_current_templates(workflow._build(args, kwargs))
            if workflow
            else retrying.as_submitted(self)
        ) as submission:
            if not workflow:
                parameters.replace(submission, kwargs)
            self._cache_options.apply_to(retrying.mark_as_retry(self, submission))
            return Run.start(self.backend, submission)

    def download(
        self, directory: str | os.PathLike[str] | None = None, task: str | None = None, *, force: bool = False
    ) -> list[Path]:
        """Fetch the tasks' files into `directory` (by default, the run's name), as TASK[/INDEX]/NAME."""
        return downloads.download(self, Path(self.name if directory is None else directory), task, force)

    def children(self) -> "list[Run[Any]]":
        """The runs of the workflows that its tasks have returned."""
        return [Run(self.backend, each) for each in self.backend.children([self.snapshot])]

    def delete(self) -> None:
        """Stop it, and remove it with its results and logs."""
        self.backend.delete(self.snapshot)

    def logs(self, task: str | None = None) -> str:
        """The output so far of a task, of an item such as "price[37]", or of all, with each line's task."""
        self.status()
        if task is not None:
            return "".join(entry.text for entry in self.log_reader(task).read(self.snapshot))
        joiner = Lines()
        lines = [line for entry in self.log_reader().read(self.snapshot) for line in joiner.feed(entry)]
        return _labelled([*lines, *joiner.flush()])

    def echo(self) -> None:
        """Copy the tasks' output to standard error as it comes, until the run has ended."""
        reader, joiner = self.log_reader(), Lines()
        for _ in self.watch():
            for entry in reader.poll(self.snapshot):
                sys.stderr.write(_labelled(joiner.feed(entry)))
        sys.stderr.write(_labelled(joiner.flush()))

    def log_reader(self, task: str | None = None) -> LogReader:
        if task is None:
            return LogReader(self.backend)
        # An added task has no id in `graph`, since the operator picks it.
        address = addresses.resolve(self, task)
        if address.index is not None:
            address.check_index(self.task(address.task, refresh=False).status)
        node_id, children = self.graph.ids.get(address.task), partial(self.child_names, address)
        return LogReader(self.backend, address.task, node_id, children, address.index)

    def child_names(self, address: addresses.Address) -> set[str]:
        """The child runs that a task or an item has returned."""
        with self.fetching(verify=False) as fetch:
            status = self.task(address.task, refresh=False).status
            found = item_records.records(status, fetch, item_records.warn)
            return {record.child.name for at, record in found if record.child and address.index in (None, at)}

    def failure_below(self, address: addresses.Address) -> "tuple[Run[Any], Error] | None":
        """If a task or an item returned a workflow that failed: the innermost run, and its error."""
        record = address.record_in(self, self.task(address.task, refresh=False).status)
        if not (record and record.child and record.phase is NodePhase.FAILED):
            return None
        try:
            child = Run[Any](self.backend, self.backend.find(record.child.name))
        except NotFound:
            return None
        if not ((error := child.snapshot.status.error) and error.task):
            return None
        return child.failure_below(addresses.Address(error.task, error.index)) or (child, error)

    def task_result(self, task: str) -> Any:
        """The result of one task, or of an item such as "price[37]", whatever became of the others."""
        return self.decode(self.encoded_result(task))

    def encoded_result(self, task: str) -> str:
        self.status()
        address = addresses.resolve(self, task)
        address.check_index(status := self.task(address.task, refresh=False).status)
        record = address.record_in(self, status)
        if record and record.is_good:
            return record.result or encoded.NULL
        message = f"{'task' if address.index is None else 'item'} {task!r} of {self.name} has no result: "
        if record is None:
            raise TowlineError(f"{message}it has not ended, and its task is {status.phase}")
        message += f"it is {record.phase}"
        if not record.phase.terminal:
            raise TowlineError(message)
        if record.error and address.index is not None:
            complete_errors(self, record.error)
            message += f" on {record.error.item}" if record.error.item else ""
        raise RunFailed(f"{message}: {record.error.message}" if record.error else message, record.error)

    def item_results(self, task: str) -> dict[int, Any]:
        """The results of a task's items that have succeeded, by index, also if others have failed."""
        from towline.data import values

        with self.fetching() as fetch:
            return {at: values.decode(text, fetch) for at, text in self.encoded_item_results(task).items()}

    def encoded_item_results(self, task: str) -> dict[int, str]:
        found = self._items(task, NodePhase.SUCCEEDED)
        return {index: record.result or encoded.NULL for index, record in found.items()}

    def item_errors(self, task: str) -> dict[int, Error]:
        """Why items of a task have failed, by index. `item` of each error shows the item's value."""
        errors = {at: each.error for at, each in self._items(task, NodePhase.FAILED).items() if each.error}
        complete_errors(self, *errors.values())
        return errors

    def _items(self, task: str, phase: NodePhase) -> dict[int, Record]:
        def refuse(damage: str) -> None:
            raise DamagedData(damage)

        if not self.vertex(task).task.has_items:
            raise NotFound(f"task {task!r} of {self.name} has no items")
        with self.fetching(verify=False) as fetch:
            records = item_records.records(self.task(task).status, fetch, refuse)
            found = {at: record for at, record in records if at is not None and record.phase is phase}
        return dict(sorted(found.items()))


def _labelled(lines: Iterable[tuple[str, str]]) -> str:
    return "".join(f"{source} | {line}\n" for source, line in lines)


def find_run(backend: Backend, name: str) -> Run[Any]:
    if name != LATEST:
        return Run(backend, backend.find(name))
    if not (dispatches := child_runs.root_runs(backend)):
        raise NotFound(f"there are no runs in the namespace {backend.namespace!r}")
    return Run(backend, dispatches[-1])


def get_run(
    name: str, *, namespace: str | None = None, context: str | None = None, local: bool = False
) -> Run[Any]:
    """The handle of the run of this name, or of the newest one for "@latest"."""
    return find_run(connect(local=local, namespace=namespace, context=context), name)
