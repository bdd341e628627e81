"""Starts and reaps the agent's child processes, and makes sure that none outlives the agent."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from towline_worker.image.pythons import Python
from towline_worker.processes import standby
from towline_worker.processes.launching import launch_runner
from towline_worker.runner import process_tree

# If the agent dies, its pipe to this shell closes, and the shell kills the PIDs in the last line it read.
_WATCHDOG = 'while read -r line; do pids=$line; done; [ -z "$pids" ] || exec "$0" -I -S "$1" $pids'


class Children:
    """The only caller of `waitpid` in the agent, which as PID 1 or a subreaper inherits all orphans."""

    def __init__(self, python: Python, *, guarded: bool) -> None:
        self.python = python
        self._running: dict[int, tuple[subprocess.Popen[bytes], Callable[[int], None]]] = {}
        self._watchdog: subprocess.Popen[bytes] | None = None
        process_tree.adopt_orphans()
        if guarded:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, sys.executable, process_tree.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        loop = asyncio.get_running_loop()
        # uvloop does not let add_signal_handler have this signal.
        signal.signal(signal.SIGCHLD, lambda *_: loop.call_soon_threadsafe(self._reap))

    def start_runner(self, sockets: list[int], output: int, on_exit: Callable[[int], None]) -> int:
        process = standby.take(self.python.environment, sockets, output) or launch_runner(
            self.python, [str(each) for each in sockets], output, sockets
        )
        return self._watch(process, on_exit)

    def start_span_exporter(
        self, spool: str, variables: dict[str, str], on_exit: Callable[[int], None]
    ) -> None:
        """Start the exporter in the tasks' Python, which has OpenTelemetry if a task has made a span."""
        process = subprocess.Popen(
            [*self.python.program, "-P", *self.python.runner, "spans", spool],
            stdin=subprocess.DEVNULL,
            env=variables | self.python.environment,
            start_new_session=True,
        )
        self._watch(process, on_exit)

    def _watch(self, process: subprocess.Popen[bytes], on_exit: Callable[[int], None]) -> int:
        self._running[process.pid] = process, on_exit
        self._update_watchdog()
        return process.pid

    def close(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for pid in self._running:
            process_tree.kill(pid)
        for process, _ in self._running.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=1)
        self._running.clear()
        self._update_watchdog()
        self._kill_orphans()
        if self._watchdog:
            self._watchdog.communicate()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self._running:
                    process, on_exit = self._running.pop(pid)
                    process.returncode = os.waitstatus_to_exitcode(status)
                    process_tree.send([-pid], signal.SIGKILL)
                    self._kill_orphans()
                    self._update_watchdog()
                    on_exit(process.returncode)

    def _kill_orphans(self) -> None:
        """Kill the processes that the agent has inherited.

        A live runner adopts its tasks' orphans, so these belong to runners that have died.
        """
        for pid in process_tree.living_children().get(os.getpid(), ()):
            if pid not in self._running and not (self._watchdog and pid == self._watchdog.pid):
                process_tree.kill(pid)

    def _update_watchdog(self) -> None:
        if self._watchdog and self._watchdog.stdin:
            with suppress(BrokenPipeError):
                self._watchdog.stdin.write(f"{' '.join(map(str, self._running))}\n".encode())
