"""The agent's end of `runner.stacks`."""

import asyncio
import re
import socket
from contextlib import suppress

import msgspec

from towline.protocol import limits
from towline_worker.runner import process_tree
from towline_worker.runner.protocol import STACK_SIGNAL, Frames

Threads = list[tuple[str, Frames]]

_ANSWER_SECONDS = 1.5
_POLL_SECONDS = 0.05
_LONGEST_BYTES = 16 * limits.MIB
_DUMPED_THREAD = re.compile(r"^Thread (0x[0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE)
_DUMPED_FRAME = re.compile(r'  File "(.*)", line ([0-9]+) in (.*)')
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(000[0-9a-f]{5}))")

_decode = msgspec.json.Decoder(Threads).decode


class StackSocket:
    def __init__(self) -> None:
        self._ours, self.runners_end = socket.socketpair()
        self._ours.setblocking(False)
        self._lock = asyncio.Lock()
        self._thread: int | None = None  # the runner's first line

    async def ask(self, pid: int) -> tuple[Threads, bool] | None:
        """The stacks, and whether C code holds the GIL. None if the process does not answer."""
        async with self._lock:
            with suppress(OSError):
                self._read()  # a late answer to an earlier request
                self._ours.send(b"?")
                if threads := _parse_answer(await self._receive()):
                    return threads, False
                if self._thread is not None and process_tree.has_thread(pid, self._thread):
                    process_tree.send([self._thread], STACK_SIGNAL)
                    received = await self._receive()
                    if threads := _parse_answer(received):
                        return threads, False
                    if threads := _parse_dump(received.decode(errors="replace")):
                        return threads, True
        return None

    async def _receive(self) -> bytes:
        """What arrives until a pause after a whole line."""
        received = b""
        for _ in range(round(_ANSWER_SECONDS / _POLL_SECONDS)):
            await asyncio.sleep(_POLL_SECONDS)
            if not (more := self._read()) and received.endswith(b"\n"):
                break
            received += more
        return received

    def _read(self) -> bytes:
        data = b""
        with suppress(BlockingIOError):
            while len(data) < _LONGEST_BYTES and (more := self._ours.recv(limits.MIB)):
                data += more
        if self._thread is None and (first := re.match(rb"([0-9]{1,9})\n", data)):
            self._thread, data = int(first[1]), data[first.end() :]
        return data

    def close(self) -> None:
        self._ours.close()
        self.runners_end.close()


def _parse_answer(received: bytes) -> Threads | None:
    for line in reversed(received.splitlines()):
        with suppress(msgspec.DecodeError):
            return _decode(line)
    return None


def _parse_dump(text: str) -> Threads:
    """`faulthandler` lists the newest thread and the innermost frame first, and escapes all but ASCII."""
    text = _ESCAPE.sub(lambda escape: chr(int(escape[escape.lastindex or 0], 16)), text)
    found = [
        (
            f"thread {ident}",
            [(file, int(line), name) for file, line, name in _DUMPED_FRAME.findall(dump)][::-1],
        )
        for ident, dump in _DUMPED_THREAD.findall(text)
    ][::-1]
    return found and [("thread MainThread", found[0][1]), *found[1:]]
