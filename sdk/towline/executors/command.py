"""A command, in the form of a function that an executor can run."""

import json
import os
import signal
import subprocess
from contextlib import nullcontext, suppress
from typing import IO, Any

from towline.protocol.limits import KIB, MIB

STDOUT_BYTES = 256 * MIB

peak_rss = 0  # the largest `ru_maxrss` of the commands that have ended since the worker last reset this


class CommandFailed(Exception):
    """A command could not start, exited with an error, or printed what cannot be parsed."""

    def __init__(self, message: str, status: int | None = None, excerpt: str | None = None) -> None:
        super().__init__(message if excerpt is None else f"{message}; it begins {excerpt!r}")
        self.without_excerpt = message
        self.status = status


class Command:
    """What an executor gets as `function` for a task with `command`. Calling it runs the command.

    `env` holds the variables that the task adds to the environment, its metadata included. The
    result is None if standard output goes to the file `stdout`, or with no `has_result` only to the log.
    """

    def __init__(
        self,
        argv: list[str],
        env: dict[str, str],
        parse: str | None = None,
        stdout: str | None = None,
        *,
        has_result: bool = True,
    ) -> None:
        self.argv = argv
        self.env = env
        self.parse = parse
        self.stdout = stdout
        self.has_result = has_result and not stdout

    def __call__(self) -> Any:
        if not self.has_result:
            with _create(self.stdout) if self.stdout else nullcontext() as file:
                self._wait(self._start(file))
            return None
        process = self._start(subprocess.PIPE)
        assert process.stdout
        with process.stdout:
            output = _read_bounded(process.stdout)
        if output is None:
            process.kill()
            process.wait()
            raise CommandFailed(
                f"{self.argv[0]!r} printed more than {STDOUT_BYTES // MIB} MiB, the limit for a command's "
                "result; send progress to standard error, and data to a file with `stdout`"
            )
        self._wait(process)
        return self.result_of(output.decode(errors="surrogateescape"))

    def _start(self, stdout: IO[bytes] | int | None) -> subprocess.Popen[bytes]:
        program = self.argv[0]
        try:
            return subprocess.Popen(
                self.argv, env=os.environ | self.env, stdin=subprocess.DEVNULL, stdout=stdout
            )
        except FileNotFoundError:
            raise CommandFailed(
                f"the program {program!r} was not found; a command is an argv list that runs with no shell, "
                "and its program must be installed on the worker, or in an image that the task names"
            ) from None
        except (OSError, ValueError) as error:
            raise CommandFailed(f"{program!r} could not start: {error}") from None

    def _wait(self, process: subprocess.Popen[bytes]) -> None:
        global peak_rss
        with suppress(ChildProcessError):  # SIGCHLD is ignored, which `wait` allows for
            _, ending, usage = os.wait4(process.pid, 0)
            process.returncode, peak_rss = os.waitstatus_to_exitcode(ending), max(peak_rss, usage.ru_maxrss)
        if status := process.wait():
            raise CommandFailed(f"{self.argv[0]!r} {describe_exit(status)}", status)

    def result_of(self, stdout: str) -> Any:
        """The task's result, given all that the command printed. This writes the file for it, if any."""
        if self.stdout:
            with _create(self.stdout) as file:
                file.write(stdout.encode(errors="surrogateescape"))
        if not self.has_result:
            return None
        text = stdout.removesuffix("\n")
        if self.parse == "lines":
            return text.split("\n") if stdout else []
        if self.parse != "json":
            return text
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise CommandFailed(
                f"the output of {self.argv[0]!r} is not JSON ({error})", excerpt=text[:200]
            ) from None


def _create(path: str) -> IO[bytes]:
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return open(path, "wb")
    except OSError as error:
        raise CommandFailed(f"stdout ({path}) cannot be written: {error.strerror}") from None


def _read_bounded(stream: IO[bytes]) -> bytearray | None:
    """Read all of `stream`, and copy it to the attempt's log. Returns None if it is over the limit."""
    output = bytearray()
    with open(1, "wb", closefd=False) as log:
        while chunk := os.read(stream.fileno(), 64 * KIB):
            output += chunk
            if len(output) > STDOUT_BYTES:
                return None
            log.write(chunk)
            log.flush()
    return output


def describe_exit(status: int) -> str:
    """How a process ended, from its return code."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
