"""The agent's handle on one runner process."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from towline import context
from towline.protocol import limits, wire
from towline_worker.processes import environments
from towline_worker.processes.batch_socket import BatchSocket
from towline_worker.processes.children import Children
from towline_worker.processes.owners import Owner, SharingKey
from towline_worker.processes.stack_socket import StackSocket
from towline_worker.runner import process_tree
from towline_worker.runner.protocol import Answer, Done, Order, Report
from towline_worker.runner.redaction import Redactor
from towline_worker.storage.store import TransferRejected

_READ_BYTES = 64 * limits.KIB
_DRAIN_READS = 16  # enough to empty the largest pipe; a background process may never stop writing
_POLL_SECONDS = 0.02

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Report).decode

# The sharing keys of the pool and of the Dispatch that a process serves. None means that it has served none.
ProcessKey = tuple[SharingKey | None, SharingKey | None]


class Client(Protocol):
    """The activity that currently uses a process, and receives its output and requests."""

    def write(self, output: bytes) -> None: ...

    async def answer(self, question: Report) -> Any: ...

    async def prefetch(self, digests: list[str]) -> None: ...


class Process:
    def __init__(self, children: Children, on_exit: Callable[["Process"], None]) -> None:
        self.key: ProcessKey = (None, None)
        self.devices: tuple[str, ...] = ()
        self.environment = environments.NONE  # the `env` of the tasks that it serves
        self.owner: Owner | None = None  # the owner most recently sent to the process
        self.task: wire.DefineTask | None = None  # the task definition most recently sent to it
        self.served: Owner | None = None  # equals `owner` once the process has run one of its tasks
        self.set_up_for: list[Owner] = []
        self.client: Client | None = None
        self.on_event: Callable[[], None] | None = None  # called before any output, report or exit
        self.status: int | None = None
        self.killed = False  # whether the agent has killed it
        self.out_of_memory = False  # whether that was to stay below the memory limit

        self._loop = asyncio.get_running_loop()
        self._on_exit = on_exit
        self._exited = asyncio.Event()
        self._reply: asyncio.Future[Done | None] | None = None
        self._answering: set[asyncio.Task[None]] = set()
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._redactor = Redactor()  # never reset, since the process may print an earlier task's secret

        self.batch_socket = BatchSocket()
        self.stack_socket = StackSocket()
        self._channel, theirs = socket.socketpair()
        self._output, output = os.pipe()
        try:
            sockets = [theirs.fileno(), self.batch_socket.runners_end, self.stack_socket.runners_end.fileno()]
            self.pid = children.start_runner(sockets, output, self._ended)
        except OSError:
            self.batch_socket.close()
            self.stack_socket.close()
            self._channel.close()
            os.close(self._output)
            raise
        finally:
            theirs.close()
            self.stack_socket.runners_end.close()
            os.close(output)
        self._channel.setblocking(False)
        os.set_blocking(self._output, False)
        self._loop.add_reader(self._channel.fileno(), self._read_reports)
        self._loop.add_reader(self._output, self._read_output)

    def ask(self, order: Order) -> asyncio.Future[Done | None]:
        """Send an order. Its reply is None if the process dies, and arrives after all of its output."""
        self._reply = self._loop.create_future()
        if "secrets" in order:
            self._redactor.learn(order["secrets"].values())
        if self.status is None:
            self._send(order)
        else:
            self._reply.set_result(None)
        return self._reply

    def redact(self, text: str) -> str:
        return self._redactor.text(text)

    async def stop(self, head_start: float, grace: float) -> None:
        """End the process and its descendants.

        The runner gets SIGTERM first, its descendants `head_start` seconds later, and all get SIGKILL after
        `grace`.
        """
        if self.status is None:
            process_tree.send([self.pid], signal.SIGTERM)
            if head_start and self._reply:
                await asyncio.wait([self._reply], timeout=head_start)
        if self.status is None:
            process_tree.terminate_descendants(self.pid)
            deadline = self._loop.time() + grace
            while self.status is None and self._is_busy() and self._loop.time() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
        self.kill()
        with suppress(TimeoutError):  # a process in uninterruptible sleep survives SIGKILL
            await asyncio.wait_for(self._exited.wait(), max(grace, 1))

    def kill(self) -> None:
        if self.status is None and not self.killed:
            self.killed = True
            process_tree.kill(self.pid)

    async def kill_for_memory(self) -> None:
        """Returns once its memory is free, so that no second process is killed for the same shortage."""
        self.out_of_memory = True
        self.kill()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), 5)

    def _is_busy(self) -> bool:
        return bool((self._reply and not self._reply.done()) or process_tree.descendants(self.pid))

    def _send(self, message: Order | Answer) -> None:
        was_idle = not self._outgoing
        self._outgoing += _encode(message) + b"\n"
        if was_idle and not self._write():
            self._loop.add_writer(self._channel.fileno(), self._write_rest)

    def _write(self) -> bool:
        try:
            del self._outgoing[: self._channel.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:  # the process has died, and `_ended` will handle that
            self._outgoing.clear()
        return not self._outgoing

    def _write_rest(self) -> None:
        if self._write():
            self._loop.remove_writer(self._channel.fileno())

    def _read_reports(self) -> None:
        try:
            data = self._channel.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._channel.fileno())
            return
        self._incoming += data
        try:
            if len(self._incoming) > limits.MESSAGE_BYTES:
                raise msgspec.DecodeError("it is too long")
            if b"\n" in data:
                *lines, self._incoming = self._incoming.split(b"\n")
                for line in lines:
                    self._handle(_decode(line))
        except (msgspec.DecodeError, KeyError) as error:
            self._incoming.clear()
            self._forward_output(
                f"\n[towline: the process sent a report that cannot be read: {error}]\n".encode()
            )
            self.kill()

    def _handle(self, report: Report) -> None:
        self._notify()
        if "done" in report:
            self._finish_order(report["done"])
        elif self.client:
            answering = self._loop.create_task(
                self.client.prefetch(report["prefetch"])
                if "prefetch" in report
                else self._answer(report["question"], report, self.client)
            )
            self._answering.add(answering)
            answering.add_done_callback(self._answering.discard)

    async def _answer(self, number: int, question: Report, client: Client) -> None:
        try:
            self._send({"question": number, "value": await client.answer(question)})
        except (TransferRejected, context.CounterError) as error:
            self._send({"question": number, "error": str(error)})
        except Exception as error:  # whatever went wrong, the task must not wait for ever
            self._send({"question": number, "error": f"the worker failed to answer: {error!r}"})

    def _finish_order(self, done: Done | None) -> None:
        """Forward the remaining output, and then resolve the reply to the current order."""
        for _ in range(_DRAIN_READS):
            if not self._read_output():
                break
        self._forward_output(self._redactor.flush())
        for answering in self._answering:
            answering.cancel()
        if self._reply and not self._reply.done():
            self._reply.set_result(done)

    def _notify(self) -> None:
        if self.on_event:
            self.on_event()

    def _read_output(self) -> bool:
        self._notify()
        try:
            data = os.read(self._output, _READ_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._forward_output(self._redactor.feed(data))
        else:
            self._loop.remove_reader(self._output)
        return bool(data)

    def _forward_output(self, output: bytes) -> None:
        if output and self.client:
            self.client.write(output)
        elif output:
            write_to_pod_log(output)

    def _ended(self, status: int) -> None:
        self._read_reports()  # it may have finished its task first
        self.status = status
        self._finish_order(None)
        self._loop.remove_reader(self._channel.fileno())
        self._loop.remove_writer(self._channel.fileno())
        self._loop.remove_reader(self._output)
        self._channel.close()
        self.batch_socket.close()
        self.stack_socket.close()
        os.close(self._output)
        self._exited.set()
        self._on_exit(self)


def write_to_pod_log(output: bytes) -> None:
    """Write output that belongs to no attempt to the worker's own log."""
    with suppress(OSError):
        sys.stderr.buffer.write(output)
        sys.stderr.buffer.flush()
