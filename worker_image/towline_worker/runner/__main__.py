"""Started by the agent as `python -m towline_worker.runner CHANNEL BATCHES STACKS`, three sockets.

With `standby`, it receives them later, through its standard output. With `spans SPOOL` for arguments, it
exports the spans that runners have made.
"""

import faulthandler
import io
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from towline import context
from towline_worker.runner import process_tree, stacks
from towline_worker.runner.batch_socket import BatchClient
from towline_worker.runner.channel import Channel
from towline_worker.runner.protocol import HUGE_PAGES, TUNABLES_VARIABLE
from towline_worker.runner.serving import Server


def _receive_sockets() -> list[int]:
    """Wait until `processes.standby` hands over the output, the sockets and the last variables."""
    with socket.socket(fileno=os.dup(1)) as connection:
        variables, descriptors, *_ = socket.recv_fds(connection, 65536, 4)
    if not descriptors:
        sys.exit()
    output, *sockets = descriptors
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.environ.update(json.loads(variables))
    return sockets


def main() -> None:
    sockets = _receive_sockets() if sys.argv[1] == "standby" else list(map(int, sys.argv[1:]))
    del sys.argv[1:]
    stacks.serve(sockets.pop())
    batch_socket, channel = BatchClient(sockets.pop()), Channel(sockets.pop())
    process_tree.adopt_orphans()
    if os.environ.get(TUNABLES_VARIABLE) == HUGE_PAGES:  # it is not for the programs that tasks start
        del os.environ[TUNABLES_VARIABLE]
    with suppress(OSError):  # when memory runs out, the kernel should choose a task, not the agent
        Path("/proc/self/oom_score_adj").write_text("1000")
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(
            encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False
        )
    faulthandler.enable()
    context.serve_counters(channel.count)
    with suppress(ConnectionError):
        Server(channel, batch_socket).serve()
    process_tree.kill(os.getpid())  # the agent is gone


if __name__ == "__main__":
    if sys.argv[1] == "spans":
        from towline_worker.runner import span_spool

        span_spool.export(Path(sys.argv[2]))
    else:
        main()
