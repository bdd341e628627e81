"""Runs the setup steps of the pool and of Dispatches."""

import asyncio
import json
import logging

from towline.protocol import limits, runtime, wire
from towline_worker.execution.activity import Activity, ActivityFailed, Components
from towline_worker.processes.owners import Owner
from towline_worker.processes.process import Process, write_to_pod_log
from towline_worker.runner import requirements
from towline_worker.runner.directories import remove_directory

log = logging.getLogger(__name__)

_LAST_OUTPUT_BYTES = 400


class Setup(Activity):
    """Runs one owner's setup steps. It takes no slot, so it can run while all slots are busy."""

    def __init__(self, components: Components, owner: Owner) -> None:
        super().__init__(components, owner)
        self.devices = components.settings.devices
        self._last_output = b""
        self._background_parents: list[Process] = []  # kept alive for the daemons that steps have started

    def prepare(self, host_steps: bool) -> None:
        """Run the steps that have not run yet, and then send `Prepared`, even if there were none."""
        owner = self.owner
        kinds = set() if owner.setup else {"worker", "process"}
        if host_steps and not owner.has_host_steps:
            owner.has_host_steps = True
            kinds.add("host")
        if kinds:
            owner.setup = asyncio.create_task(self._run(kinds, after=owner.setup))
        elif not owner.is_preparing:
            self._report()

    def end(self) -> None:
        """Cancel the setup, kill its background processes and remove its directory."""
        if self.owner.setup:
            self.owner.setup.cancel()
        for process in self._background_parents:
            process.kill()
        asyncio.get_running_loop().run_in_executor(None, remove_directory, self.setup_directory(self.owner))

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
            if self.owner.setup_error is None:
                if "worker" in kinds and self.owner.requirements:
                    await self._install_requirements()
                await self._run_once(kinds - {"process"})
                if "process" in kinds and self.owner.process_steps:
                    await self.set_up(self.acquire_process(), self.components.pool, self.owner)
                    self.release_process(reusable=True)
        except ActivityFailed as failed:
            self.owner.setup_error = self._explain(failed.failure)
        finally:
            self.release_process(reusable=False)
            self.unpin()
        if self.owner.setup is asyncio.current_task():
            self._report()

    async def _install_requirements(self) -> None:
        processes, root = self.components.processes, self.components.settings.runtime
        python, venv = processes.python, self.components.directory / "requirements" / self.owner.token
        if python.problem:
            raise ActivityFailed("SetupFailed", f"its requirements cannot be installed: {python.problem}")
        pip = str(root / runtime.PIP) if root else ""
        command = [*python.program, "-P", requirements.__file__, str(venv), pip, *self.owner.requirements]
        try:
            await self.run_steps(
                self.acquire_process(), self.owner, [wire.Invocation(command=json.dumps(command))]
            )
        except ActivityFailed as failed:
            if failed.failure.reason == "OutOfMemory":
                raise ActivityFailed(
                    "OutOfMemory", "pip ran out of memory as it installed the requirements"
                ) from None
            raise ActivityFailed("SetupFailed", "pip could not install its requirements") from None
        processes.change_python(python.inside(venv))
        self.release_process(reusable=False)

    async def _run_once(self, kinds: set[str]) -> None:
        """Run `worker` and `host` steps in a separate process, so that no task depends on state that they
        leave.
        """
        if steps := [step.invocation for step in self.owner.steps if step.per in kinds]:
            process = self.acquire_process(fresh=True)
            if self.owner is not self.components.pool:
                await self.set_up(process, self.components.pool)
            if await self.run_steps(process, self.owner, steps):
                self._background_parents.append(process)
                self.components.processes.detach(process)
                self.process = None
            self.release_process(reusable=False)

    def _explain(self, failure: wire.Failure) -> str:
        log.error("%s\n%s", failure.message, failure.traceback or "")
        output = " ".join(self._last_output.decode(errors="replace").split())
        if output and not failure.traceback:
            return limits.head(f"{failure.message}; its output ends: {output}")
        return failure.message

    def _report(self) -> None:
        self.components.link.send(wire.Prepared(self.owner.id, self.owner.setup_error))
