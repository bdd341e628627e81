"""Answers the page's requests through a backend. Each call blocks, and runs in its own thread."""

import json
import threading
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from typing import Any

from towline.client import child_runs
from towline.client.backend import Backend, Snapshot
from towline.client.logs import Lines
from towline.client.run import Run, find_run
from towline.errors import NotFound, TowlineError
from towline.profile.history import history_of
from towline.profile.reading import Reader
from towline.profile.report import Json, Report, describe
from towline.protocol import limits, names
from towline.resources.pool import worker_container
from towline.text import output_line
from towline.ui.cache import LruCache
from towline.ui.views import RunView

LOG_LINES = 2_000
_LINE_CHARS = 2_000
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


class _Watched:
    def __init__(self, run: Run[Any]) -> None:
        self.run, self.logs = run, LruCache[_Log](_KEPT)
        self._reader, self._lock = Reader(run), threading.Lock()
        self._view: RunView | None = None
        self._fresh_until = 0.0

    def view(self) -> RunView:
        with self._lock:
            view, started = self._view, time.monotonic()
            is_current = view and view.history.snapshot.status.phase == self.run.snapshot.status.phase
            if view and is_current and (view.history.reading.is_final or started < self._fresh_until):
                return view
            self._view = RunView(Report(history_of(self._reader.read(), time.time())))
            # The longer a run takes to read, the less often the API server is asked for it.
            self._fresh_until = started + max(0.2, 5 * (time.monotonic() - started))
            return self._view


class Runs:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._watched = backend, LruCache[_Watched](_KEPT)
        self._started: dict[threading.Thread, Snapshot] = {}

    def _find(self, name: str) -> _Watched:
        run = find_run(self._backend, name)
        watched = self._watched.get_or_create(run.snapshot.uid, lambda: _Watched(run))
        watched.run.snapshot = run.snapshot
        return watched

    def listing(self) -> list[Json]:
        return [describe(each) for each in reversed(child_runs.root_runs(self._backend))]

    def run(self, name: str, unfolded: Collection[str]) -> Json:
        return self._find(name).view().run(unfolded)

    def task(self, name: str, task: str, index: int | None, child: str | None) -> Json:
        return self._find(name).view().task(task, index, child)

    def logs(self, name: str, task: str, index: int | None) -> Json:
        watched = self._find(name)
        return watched.logs.get_or_create((task, index), lambda: _Log(watched.run, task, index)).read(
            watched.run.snapshot
        )

    def pools(self) -> list[Json]:
        """Summaries of the pools. Templates are left out, because their `env` may hold secrets."""
        return [
            {
                "name": pool["metadata"]["name"],
                "run": (pool["metadata"].get("labels") or {}).get(names.DISPATCH_LABEL),
                "image": worker_container(spec.get("template") or {}).get("image"),
                "status": pool.get("status") or {},
            }
            | {field: spec.get(field) for field in ("slots", "minWorkers", "maxWorkers")}
            for pool in self._backend.worker_pools()
            for spec in [pool.get("spec") or {}]
        ]

    def _find_with_uid(self, name: str, uid: str) -> Run[Any]:
        if (run := find_run(self._backend, name)).snapshot.uid != uid:
            raise NotFound(f"{name} is now another run than the one on the page; load the page again")
        return run

    def cancel(self, name: str, uid: str, task: str | None) -> Json:
        self._find_with_uid(name, uid).cancel(task)
        return {}

    def approve(self, name: str, uid: str, task: str, value: str) -> Json:
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise TowlineError(f'the value is not JSON ({error}); text needs quotes, as in "yes"') from None
        self._find_with_uid(name, uid).approve(task, parsed)
        return {}

    def reject(self, name: str, uid: str, task: str, reason: str | None) -> Json:
        self._find_with_uid(name, uid).reject(task, reason)
        return {}

    def retry(self, name: str, uid: str) -> Json:
        started = self._find_with_uid(name, uid).retry()
        if self._backend.is_local:  # its engine is a child of this process
            thread = threading.Thread(target=self._wait_and_release, args=[started], daemon=True)
            self._started[thread] = started.snapshot
            thread.start()
        return {"name": started.name}

    def _wait_and_release(self, run: Run[Any]) -> None:
        with suppress(TowlineError):  # it was deleted
            run.wait()
        self._backend.release(run.snapshot)

    def close(self) -> None:
        """Cancels the local runs that were started here, and waits for their processes."""
        for thread, dispatch in self._started.items():
            if thread.is_alive():
                with suppress(TowlineError):
                    Run(self._backend, dispatch).cancel()
                thread.join()
