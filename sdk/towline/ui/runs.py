"""Answers the page's requests about one run. Each call blocks, and runs in its own thread."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from copy import deepcopy
from functools import partial
from typing import IO, Any, NamedTuple

from towline.client.backend import Backend, Snapshot
from towline.client.logs import Lines
from towline.client.run import Run, find_run
from towline.errors import NotFound, TowlineError
from towline.profile.history import history_of
from towline.profile.reading import Reader
from towline.profile.report import Json, Report
from towline.protocol import limits
from towline.text import output_line
from towline.ui.arguments import Arguments
from towline.ui.cache import LruCache
from towline.ui.outputs import Outputs
from towline.ui.views import RunView

LOG_LINES = 2_000
_LINE_CHARS = 2_000
_SLOW_SECONDS = 1
_KEPT = 4  # how many runs are cached, and how many logs of each


class _Log:
    """The last lines of a task's output, or of one item's."""

    def __init__(self, run: Run[Any], task: str, index: int | None) -> None:
        self._reader, self._index = run.log_reader(task), index
        self._lines: deque[tuple[str, str]] = deque(maxlen=LOG_LINES)
        self._joiner, self._count, self._lock = Lines(), 0, threading.Lock()

    def read(self, dispatch: Snapshot) -> Json:
        with self._lock:
            for entry in self._reader.read(dispatch):
                for source, line in self._joiner.feed(entry) if self._index in (None, entry.index) else ():
                    self._lines.append((source, line[: 8 * _LINE_CHARS]))
                    self._count += 1
            lines = [*self._lines, *deepcopy(self._joiner).flush()]
        shown = [(source, limits.head(output_line(line), _LINE_CHARS)) for source, line in lines]
        return {"lines": shown, "omitted": max(0, self._count - LOG_LINES)}


class JobAddress(NamedTuple):
    """A task or an item. `child` names the run below that has it."""

    task: str
    item: int | None
    child: str | None


class _Watched:
    def __init__(self, run: Run[Any]) -> None:
        self.run, self.logs = run, LruCache[_Log](_KEPT)
        self.arguments = Arguments(run.backend)
        self._reader, self._lock = Reader(run), threading.Lock()
        self._latest: tuple[RunView, Outputs] | None = None
        self._fresh_until = 0.0

    def read(self) -> tuple[RunView, Outputs]:
        with self._lock:
            started = time.monotonic()
            if self._latest:
                history = self._latest[0].history
                is_current = history.snapshot.status.phase == self.run.snapshot.status.phase
                if is_current and (history.reading.is_final or started < self._fresh_until):
                    return self._latest
            history = history_of(self._reader.read(), time.time())
            self._latest = RunView(Report(history)), Outputs(self.run.backend, history)
            # The longer a run takes to read, the less often the API server is asked for it.
            self._fresh_until = started + max(0.2, 5 * (time.monotonic() - started))
            return self._latest


def _with_slow(running: list[Json], complete: Callable[[list[Json]], list[Json]]) -> list[Json]:
    """Completes the slow ones of `running`, which come first. The others are new at each request."""
    slow = sum(each["seconds"] >= _SLOW_SECONDS for each in running)
    return complete(running[:slow]) + running[slow:]


class Runs:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._watched = backend, LruCache[_Watched](_KEPT)

    def _find(self, name: str) -> _Watched:
        """This always asks the backend, so the cache opens nothing that the viewer may no longer read."""
        run = find_run(self._backend, name)
        watched = self._watched.get_or_create(run.snapshot.uid, lambda: _Watched(run))
        watched.run.snapshot = run.snapshot
        return watched

    def run(self, name: str, unfolded: Collection[str], limit: int) -> Json:
        view = (watched := self._find(name)).read()[0]
        shown, complete = view.run(unfolded, limit), partial(watched.arguments.added_to, view.history.reading)
        return shown | {
            "failures": complete(shown["failures"]),
            "running": _with_slow(shown["running"], complete),
        }

    def outputs(self, name: str, limit: int) -> Json:
        return self._find(name).read()[1].of_run(limit)

    def task(self, name: str, job: JobAddress, limit: int) -> Json:
        view, outputs = (watched := self._find(name)).read()
        task, item = view.find(*job)
        complete = partial(
            watched.arguments.added_to, view.history.reading, dispatch=task.dispatch, task=job.task
        )
        (shown,) = complete([view.task(*job, limit)])
        if items := shown["items"]:
            items["failed"]["rows"] = complete(items["failed"]["rows"])
            items["running"]["rows"] = _with_slow(items["running"]["rows"], complete)
        return shown | outputs.of_task(task, item, limit)

    def open_file(self, name: str, job: JobAddress, file: str) -> IO[bytes]:
        view, outputs = self._find(name).read()
        return outputs.open_file(*view.find(*job), file)

    def logs(self, name: str, job: JobAddress) -> Json:
        watched = self._find(name)
        log = watched.logs.get_or_create(job, lambda: _Log(watched.run, job.task, job.item))
        return log.read(watched.run.snapshot)

    def with_uid(self, name: str, uid: str) -> Run[Any]:
        if (run := find_run(self._backend, name)).snapshot.uid != uid:
            raise NotFound(f"{name} is now another run than the one on the page; load the page again")
        return run


def approve(run: Run[Any], task: str, value: str) -> None:
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError) as error:
        raise TowlineError(f'the value is not JSON ({error}); text needs quotes, as in "yes"') from None
    run.approve(task, parsed)
