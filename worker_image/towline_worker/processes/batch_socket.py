"""The agent's end of a batch: it hands out turns, takes back the unused ones, and reads the results."""

import socket
from contextlib import suppress

import msgspec

from towline import limits
from towline_worker.runner.protocol import Brief

_READ_BYTES = 256 * limits.KIB
_decode = msgspec.json.Decoder(Brief).decode_lines


class Turnstile:
    """A turn is one byte in a socket that both the runner and the agent can read, so only one gets it.

    The event loop does not watch this socket: a result wakes nobody, and waits to be collected.
    """

    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair()
        self._ours.setblocking(False)
        self._partial = b""

    @property
    def runners_end(self) -> int:
        return self._theirs.fileno()

    def admit(self, turns: int) -> None:
        self._read()  # the last result of the batch before, if that came as a reply too
        self._partial = b""
        self._ours.send(bytes(turns))

    def take_back(self) -> int:
        """How many turns the runner has not taken, and now never will."""
        with suppress(BlockingIOError):
            return len(self._theirs.recv(_READ_BYTES, socket.MSG_DONTWAIT))
        return 0

    def collect(self) -> list[Brief]:
        """Raises `msgspec.DecodeError` if a task has written here."""
        lines, _, self._partial = (self._partial + self._read()).rpartition(b"\n")
        return _decode(lines)

    def _read(self) -> bytes:
        data = b""
        with suppress(BlockingIOError):
            while len(data) < limits.MESSAGE_BYTES and (more := self._ours.recv(_READ_BYTES)):
                data += more
        return data

    def close(self) -> None:
        self._ours.close()
        self._theirs.close()
