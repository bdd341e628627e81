"""Forks the first worker from the engine's process, which saves it from importing aiohttp again."""

import asyncio
import gc
import importlib
import json
import os
import runpy
import signal
import sys
import traceback
from typing import NoReturn

from towline_operator.local.environment import for_workers


class PreforkedWorker:
    """A forked process that waits to become a worker. Create it before any thread, event loop or database."""

    def __init__(self) -> None:
        theirs, ours = os.pipe()
        self.returncode: int | None = None
        self._pid = os.fork()
        if not self._pid:
            _become_a_worker(theirs)
        os.close(theirs)
        self.stdin = os.fdopen(ours, "wb", buffering=0)

    def start(self, environment: dict[str, str]) -> None:
        self.stdin.write(json.dumps(environment).encode() + b"\n")

    async def wait(self) -> int:
        self.returncode = os.waitstatus_to_exitcode((await asyncio.to_thread(os.waitpid, self._pid, 0))[1])
        return self.returncode

    def kill(self) -> None:
        os.kill(self._pid, signal.SIGKILL)


def _become_a_worker(stdin: int) -> NoReturn:
    status = 0
    try:
        os.dup2(stdin, 0)
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)  # most importantly, the run's lock
        importlib.import_module("towline_worker.agent.main")
        importlib.import_module("towline_worker.processes.standby").start(for_workers())
        gc.enable()
        if line := sys.stdin.buffer.readline():
            os.environ.clear()
            os.environ.update(json.loads(line))
            runpy.run_module("towline_worker", run_name="__main__")
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else 0
    except BaseException:
        traceback.print_exc()
        status = 1
    os._exit(status)
