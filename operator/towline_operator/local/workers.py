"""Workers as subprocesses."""

import asyncio
import os
import secrets
import shutil
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from towline.protocol import wire
from towline.resources.pool import worker_container
from towline_operator.core.model.commands import CreateWorker, DeleteWorker, ProtectWorker
from towline_operator.core.model.events import Event, Key, WorkerEnded, WorkerSeen
from towline_operator.engine.platform import Unavailable
from towline_operator.local.environment import for_workers
from towline_operator.local.prefork import PreforkedWorker

HOST = socket.gethostname()
_EXIT_SECONDS = 10.0

Process = asyncio.subprocess.Process | PreforkedWorker


@dataclass(slots=True)
class _Running:
    process: Process
    token: str
    devices: list[str]
    watcher: asyncio.Task[None]


def _visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [device for device in listed.split(",") if device.strip() not in ("", "-1")]
    return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


GPUS = _visible_gpus()


class LocalWorkers:
    def __init__(
        self,
        directory: Path,
        url: str,
        report: Callable[[Event], None],
        preforked: PreforkedWorker | None,
        *,
        reused: bool = False,
    ) -> None:
        self._preforked, self._reused = preforked, reused
        self._directory, self._url, self._report = directory, url, report
        self._running: dict[Key, _Running] = {}
        self._tokens: dict[str, Key] = {}
        self._free_gpus = list(GPUS)

    def _environment(self, create: CreateWorker, scratch: Path, devices: list[str]) -> dict[str, str]:
        given = worker_container(create.spec.template).get("env") or ()
        return {
            **for_workers(),
            **{each["name"]: str(each["value"]) for each in given if "name" in each and "value" in each},
            **({"CUDA_VISIBLE_DEVICES": ",".join(devices)} if devices else {}),
            wire.URL_VARIABLE: self._url,
            wire.TOKEN_FILE_VARIABLE: str(scratch.with_suffix(".token")),
            wire.WORKER_VARIABLE: create.worker.name,
            wire.HOST_VARIABLE: HOST,
            wire.ADDRESS_VARIABLE: "127.0.0.1",
            wire.SLOTS_VARIABLE: str(1 if create.dedicated else create.spec.slots),
            wire.SCRATCH_VARIABLE: str(scratch),
            wire.GPUS_VARIABLE: str(len(devices)),
            wire.PARENT_VARIABLE: "1",
            **({wire.REUSED_VARIABLE: "1"} if self._reused else {}),
        }

    async def create(self, create: CreateWorker) -> None:
        gpus = int(create.resources.get("gpu", 0))
        if gpus > len(self._free_gpus):
            raise Unavailable(f"it needs {gpus} GPUs, and this machine has {len(self._free_gpus)} free")
        devices, self._free_gpus = self._free_gpus[:gpus], self._free_gpus[gpus:]
        scratch, token = self._directory / create.worker.name, secrets.token_hex(32)
        try:
            scratch.mkdir(parents=True)
            scratch.with_suffix(".token").write_text(token)
            process = await self._start(self._environment(create, scratch, devices))
        except OSError as error:
            self._free_gpus += devices
            raise Unavailable(f"its process could not start: {error}") from error
        watcher = asyncio.create_task(self._watch(create.worker, process, scratch))
        self._running[create.worker] = _Running(process, token, devices, watcher)
        self._tokens[token] = create.worker
        self._report(WorkerSeen(create.worker, create.pool, create.revision, create.dedicated, HOST))

    async def _start(self, environment: dict[str, str]) -> Process:
        preforked, self._preforked = self._preforked, None
        if preforked:
            preforked.start(environment)
            return preforked
        command = sys.executable, "-P", "-m", "towline_worker"
        return await asyncio.create_subprocess_exec(*command, env=environment, stdin=asyncio.subprocess.PIPE)

    async def _watch(self, worker: Key, process: Process, scratch: Path) -> None:
        status = await process.wait()
        running = self._running[worker]
        del self._tokens[running.token]
        self._free_gpus += running.devices
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._report(WorkerEnded(worker, f"its process {how}"))
        await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
        del self._running[worker]

    async def delete(self, delete: DeleteWorker) -> None:
        running = self._running.get(delete.worker)
        if running is None:
            self._report(WorkerEnded(delete.worker, "it was removed"))
            return
        assert running.process.stdin
        running.process.stdin.close()  # the worker then stops its tasks and exits
        await asyncio.wait([running.watcher], timeout=_EXIT_SECONDS)
        if running.process.returncode is None:
            with suppress(ProcessLookupError):
                running.process.kill()
        await asyncio.wait([running.watcher])

    def end_used_processes(self) -> None:
        """The next run must find no module that this one has imported, and no global that it has set."""
        for running in self._running.values():
            assert running.process.stdin
            with suppress(OSError, ValueError, RuntimeError):  # it is exiting
                running.process.stdin.write(b"\n")

    async def protect(self, protect: ProtectWorker) -> None:
        """Nothing evicts a local worker."""

    async def authenticate(self, token: str) -> Key | None:
        return self._tokens.get(token)

    async def close(self) -> None:
        if self._preforked:
            self._preforked.stdin.close()
            await self._preforked.wait()
        await asyncio.gather(*(self.delete(DeleteWorker(worker)) for worker in list(self._running)))
