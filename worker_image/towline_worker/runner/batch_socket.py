"""The runner's end of a batch."""

import fcntl
import json
import os
import socket
import termios
import time

from towline_worker.runner.protocol import Done

_PLAIN = {"called", "result"}
_NOTHING = bytes(4)


class Turns:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._output = os.dup(1)

    def take(self) -> bool:
        """False if the agent has taken back the turns that were left."""
        try:
            return bool(self._socket.recv(1, socket.MSG_DONTWAIT))
        except BlockingIOError:
            return False

    def tell(self, done: Done) -> bool:
        """Leave a plain result for the agent to collect. False if the agent must hear of this task at once.

        So it must if there is output that it has not read, which it could not tell from the next task's.
        """
        if done.keys() != _PLAIN or fcntl.ioctl(self._output, termios.FIONREAD, _NOTHING) != _NOTHING:
            return False
        self._socket.sendall(f"[{done['called']},{time.time()},{json.dumps(done['result'])}]\n".encode())
        return True
