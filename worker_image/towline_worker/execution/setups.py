"""Runs the setup steps of the pool and of Dispatches."""

import asyncio
import json
import logging

from towline import limits, runtime, wire
from towline_worker.execution.activity import Facilities, Failed, Job
from towline_worker.processes.owners import Scope
from towline_worker.processes.process import Process, write_to_pod_log
from towline_worker.runner import requirements
from towline_worker.runner.workspace import remove_directory

log = logging.getLogger(__name__)

_LAST_OUTPUT_BYTES = 400


class Setup(Job):
    """A setup takes no slot, so it can run while all of them are busy."""

    def __init__(self, facilities: Facilities, scope: Scope) -> None:
        super().__init__(facilities, scope)
        self.devices = facilities.settings.devices
        self._last_output = b""
        self._keepers: list[Process] = []  # of the background processes that steps have started

    def prepare(self, host_steps: bool) -> None:
        """Does only what has not been done yet, and always ends in `Prepared`."""
        scope = self.scope
        kinds = set() if scope.setup else {"worker", "process"}
        if host_steps and not scope.has_host_steps:
            scope.has_host_steps = True
            kinds.add("host")
        if kinds:
            scope.setup = asyncio.create_task(self._run(kinds, after=scope.setup))
        elif not scope.is_preparing:
            self._report()

    def end(self) -> None:
        if self.scope.setup:
            self.scope.setup.cancel()
        for process in self._keepers:
            process.kill()
        asyncio.get_running_loop().run_in_executor(None, remove_directory, self.setup_directory(self.scope))

    def write(self, output: bytes) -> None:
        self._last_output = (self._last_output + output)[-_LAST_OUTPUT_BYTES:]
        write_to_pod_log(output)

    def stalled(self, reason: str | None) -> None:
        if reason:
            log.warning("A setup waits: %s", reason)

    async def _run(self, kinds: set[str], after: asyncio.Task[None] | None) -> None:
        if after:
            await after
        try:
            if self.scope.setup_error is None:
                if "worker" in kinds and self.scope.requirements:
                    await self._install_requirements()
                await self._run_once(kinds - {"process"})
                if "process" in kinds and self.scope.process_steps:
                    await self.set_up(self.borrow(), self.facilities.pool, self.scope)
                    self.give_back(reusable=True)
        except Failed as failed:
            self.scope.setup_error = self._explain(failed.failure)
        finally:
            self.give_back(reusable=False)
            self.unpin()
        if self.scope.setup is asyncio.current_task():
            self._report()

    async def _install_requirements(self) -> None:
        processes, root = self.facilities.processes, self.facilities.settings.runtime
        python, venv = processes.python, self.facilities.directory / "requirements" / self.scope.token
        if python.problem:
            raise Failed("SetupFailed", f"its requirements cannot be installed: {python.problem}")
        pip = str(root / runtime.PIP) if root else ""
        command = [*python.program, "-P", requirements.__file__, str(venv), pip, *self.scope.requirements]
        try:
            await self.run_steps(self.borrow(), self.scope, [wire.Invocation(command=json.dumps(command))])
        except Failed as failed:
            if failed.failure.reason == "OutOfMemory":
                raise Failed(
                    "OutOfMemory", "pip ran out of memory as it installed the requirements"
                ) from None
            raise Failed("SetupFailed", "pip could not install its requirements") from None
        processes.change_python(python.inside(venv))
        self.give_back(reusable=False)

    async def _run_once(self, kinds: set[str]) -> None:
        """In a process of their own, so that tasks never depend on what these steps leave in one."""
        if steps := [step.invocation for step in self.scope.steps if step.per in kinds]:
            process = self.borrow(fresh=True)
            if self.scope is not self.facilities.pool:
                await self.set_up(process, self.facilities.pool)
            if await self.run_steps(process, self.scope, steps):
                self._keepers.append(process)
                self.facilities.processes.set_aside(process)
                self.process = None
            self.give_back(reusable=False)

    def _explain(self, failure: wire.Failure) -> str:
        log.error("%s\n%s", failure.message, failure.traceback or "")
        output = " ".join(self._last_output.decode(errors="replace").split())
        if output and not failure.traceback:
            return limits.head(f"{failure.message}; its output ends: {output}")
        return failure.message

    def _report(self) -> None:
        self.facilities.link.send(wire.Prepared(self.scope.id, self.scope.setup_error))
