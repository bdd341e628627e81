"""A runner that is started before the agent has its settings, so that its imports overlap the engine's.

Only the first worker of a local run has one. A standby that is not taken exits when its socket closes.
"""

import json
import socket
import subprocess
from contextlib import suppress

from towline.protocol import wire
from towline_worker.image import pythons
from towline_worker.processes.launching import launch_runner
from towline_worker.settings import task_environment

# No import reads these, so a runner can get them late.
_LATE_VARIABLES = (
    wire.WORKER_VARIABLE,
    wire.HOST_VARIABLE,
    wire.ADDRESS_VARIABLE,
    wire.SLOTS_VARIABLE,
    wire.GPUS_VARIABLE,
)

_waiting: list[tuple[subprocess.Popen[bytes], socket.socket, dict[str, str]]] = []


def start(environment: dict[str, str]) -> None:
    environment = task_environment(environment)
    ours, theirs = socket.socketpair()
    with theirs, suppress(OSError):  # starting an ordinary runner will report it
        process = launch_runner(pythons.choose(None, environment), ["standby"], theirs.fileno())
        _waiting.append((process, ours, environment))


def take(environment: dict[str, str], sockets: list[int], output: int) -> subprocess.Popen[bytes] | None:
    """The standby, now a runner on these descriptors. None if there is none, or its environment differs."""
    if not _waiting:
        return None
    process, connection, inherited = _waiting.pop()
    late = {name: environment[name] for name in _LATE_VARIABLES if name in environment}
    with connection, suppress(OSError):  # it has died
        if inherited | late == environment:
            socket.send_fds(connection, [json.dumps(late).encode()], [output, *sockets])
            return process
    return None
