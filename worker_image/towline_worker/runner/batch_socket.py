"""The runner's end of a batch: it takes one token before each task, and writes each result."""

import fcntl
import json
import os
import socket
import termios
import time

from towline_worker.runner.protocol import Done

_PLAIN = {"called", "result"}
_NOTHING = bytes(4)


class BatchClient:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._output = os.dup(1)

    def take_token(self) -> bool:
        """Claim the right to start the next task. False if the agent has revoked the remaining tokens."""
        try:
            return bool(self._socket.recv(1, socket.MSG_DONTWAIT))
        except BlockingIOError:
            return False

    def send_result(self, done: Done) -> bool:
        """Write a simple result for the agent to poll. False means that the batch must end with a full reply.

        Unread output also ends it, because the agent could not tell that output from the next task's.
        """
        if done.keys() != _PLAIN or fcntl.ioctl(self._output, termios.FIONREAD, _NOTHING) != _NOTHING:
            return False
        called, ended = int(done["called"] * 1e6), int(time.time() * 1e6)  # a float is slow to format
        self._socket.sendall(f"[{called}e-6,{ended}e-6,{json.dumps(done['result'])}]\n".encode())
        return True
