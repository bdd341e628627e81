"""The agent's end of a batch: it issues one token for each task, revokes unused ones, and reads results."""

import socket
from contextlib import suppress

import msgspec

from towline.protocol import limits
from towline_worker.runner.protocol import BatchResult

_READ_BYTES = 256 * limits.KIB
_decode = msgspec.json.Decoder(BatchResult).decode_lines


class BatchSocket:
    """A token is one byte in a socket that both the runner and the agent can read, so only one of them gets
    it.

    The event loop does not watch this socket, so a result causes no wake-up: `Batch` polls for results.
    """

    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair()
        self._ours.setblocking(False)
        self._partial = b""

    @property
    def runners_end(self) -> int:
        return self._theirs.fileno()

    def issue_tokens(self, count: int) -> None:
        self._read()  # discard the previous batch's last result, which also came as a reply
        self._partial = b""
        self._ours.send(bytes(count))

    def revoke_tokens(self) -> int:
        """Take back the tokens that the runner has not used, and return their number."""
        with suppress(BlockingIOError):
            return len(self._theirs.recv(_READ_BYTES, socket.MSG_DONTWAIT))
        return 0

    def collect(self) -> list[BatchResult]:
        """The results since the last call.

        Raises `msgspec.DecodeError` if a task has corrupted the socket.
        """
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
