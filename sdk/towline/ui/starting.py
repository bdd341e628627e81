"""Starts runs from the page: retries, and those of templates and schedules."""

import shlex
import threading
from contextlib import suppress
from typing import Any

from towline.client import deploying
from towline.client.backend import Backend, Json
from towline.client.local import LocalBackend
from towline.client.run import Run
from towline.client.schedules import Schedule
from towline.errors import TowlineError
from towline.manifest import parameters
from towline.manifest.deployment import TEMPLATE


class Starter:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._local: dict[threading.Thread, Run[Any]] = {}  # their engines are children of this process

    def plan_retry(self, run: Run[Any]) -> Json:
        """How a local retry would be started, and what would differ from the run."""
        if not isinstance(self._backend, LocalBackend):
            return {}
        words = ["towline", "retry", "--local", run.name]
        if (launch := self._backend.launch_of(run.snapshot)) is None:
            return {"isUnknown": True, "command": shlex.join(words)}
        sizing = {"--workers": launch.workers, "--slots": launch.slots}
        words += [word for flag, number in sizing.items() if number for word in (flag, str(number))]
        return {
            "workers": launch.workers,
            "slots": launch.slots,
            "directory": launch.directory,
            "differences": launch.differences(),
            "command": shlex.join(words),
        }

    def retry(self, run: Run[Any]) -> Json:
        if isinstance(self._backend, LocalBackend) and (launch := self._backend.launch_of(run.snapshot)):
            run = Run(LocalBackend(launch.workers, launch.slots, launch.inherited()), run.snapshot)
        return self._follow(run.retry())

    def run_template(self, name: str, values: Any) -> Json:
        """`values` holds text by parameter, which is read as after `-p`."""
        if not (isinstance(values, dict) and all(isinstance(each, str) for each in values.values())):
            raise TowlineError("the request must hold text for each parameter")
        resources = self._backend.resources
        assignments = [f"{key}={text}" for key, text in values.items()]
        submission = parameters.run_with(resources.get(TEMPLATE, name), assignments)
        deploying.templates_of(resources, submission)  # a missing parameter is refused at once
        return self._follow(Run.start(self._backend, submission))

    def trigger(self, schedule: str) -> Json:
        return self._follow(Run.start(self._backend, Schedule(self._backend, schedule).triggered()))

    def _follow(self, run: Run[Any]) -> Json:
        if self._backend.is_local:
            thread = threading.Thread(target=self._wait_and_release, args=[run], daemon=True)
            self._local[thread] = run
            thread.start()
        return {"name": run.name}

    def _wait_and_release(self, run: Run[Any]) -> None:
        with suppress(TowlineError):  # it was deleted
            run.wait()
        self._backend.release(run.snapshot)
        del self._local[threading.current_thread()]

    def close(self) -> None:
        """Cancels the local runs that were started here, and waits for their processes."""
        for thread, run in self._local.copy().items():
            with suppress(TowlineError):
                Run(self._backend, run.snapshot).cancel()
            thread.join()
