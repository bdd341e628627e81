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

from towline import context, limits, wire
from towline_worker.processes import environments
from towline_worker.processes.batch_socket import Turnstile
from towline_worker.processes.children import Children
from towline_worker.processes.owners import Imprint, Scope
from towline_worker.runner import process_tree
from towline_worker.runner.protocol import Answer, Done, Order, Report
from towline_worker.runner.redaction import Redactor
from towline_worker.storage.store import Refused

_READ_BYTES = 64 * limits.KIB
_DRAIN_READS = 16  # as much as the largest pipe holds; something that was left running may write for ever
_POLL_SECONDS = 0.02

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Report).decode

# The imprints of the pool and of the Dispatch that a process serves. None: it has served no Dispatch yet.
Key = tuple[Imprint | None, Imprint | None]


class Client(Protocol):
    """On whose behalf a process works."""

    def write(self, output: bytes) -> None: ...

    async def answer(self, question: Report) -> Any: ...

    async def prefetch(self, digests: list[str]) -> None: ...


class Process:
    def __init__(self, children: Children, on_exit: Callable[["Process"], None]) -> None:
        self.key: Key = (None, None)
        self.devices: tuple[str, ...] = ()
        self.environment = environments.NONE  # the `env` of the tasks that it serves
        self.scope: Scope | None = None  # the latest that it was told of
        self.task: wire.DefineTask | None = None  # likewise
        self.served: Scope | None = None  # the same, once it has run a task of that
        self.set_up_for: list[Scope] = []
        self.client: Client | None = None
        self.on_stirring: Callable[[], None] | None = None  # before its output, report or end is passed on
        self.status: int | None = None
        self.killed = False  # by the agent

        self._loop = asyncio.get_running_loop()
        self._on_exit = on_exit
        self._exited = asyncio.Event()
        self._reply: asyncio.Future[Done | None] | None = None
        self._answering: set[asyncio.Task[None]] = set()
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._redactor = Redactor()  # for its whole life: it may remember a secret of an earlier task

        self.turnstile = Turnstile()
        self._channel, theirs = socket.socketpair()
        self._output, output = os.pipe()
        try:
            self.pid = children.start_runner(theirs.fileno(), self.turnstile.runners_end, output, self._ended)
        except OSError:
            self.turnstile.close()
            self._channel.close()
            os.close(self._output)
            raise
        finally:
            theirs.close()
            os.close(output)
        self._channel.setblocking(False)
        os.set_blocking(self._output, False)
        self._loop.add_reader(self._channel.fileno(), self._read_reports)
        self._loop.add_reader(self._output, self._read_output)

    def ask(self, order: Order) -> asyncio.Future[Done | None]:
        """The reply is None if the process has died. All output comes before it."""
        self._reply = self._loop.create_future()
        if "secrets" in order:
            self._redactor.learn(order["secrets"].values())
        if self.status is None:
            self._send(order)
        else:
            self._reply.set_result(None)
        return self._reply

    async def stop(self, head_start: float, grace: float) -> None:
        """End the process and all that it started. The runner alone is told first, for `head_start`."""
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
        with suppress(TimeoutError):  # a process that waits for a dead disk cannot even be killed
            await asyncio.wait_for(self._exited.wait(), max(grace, 1))

    def kill(self) -> None:
        if self.status is None and not self.killed:
            self.killed = True
            process_tree.kill(self.pid)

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
        except OSError:  # it has died, which `_ended` is about to hear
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
            self._pass_on(f"\n[towline: the process sent a report that cannot be read: {error}]\n".encode())
            self.kill()

    def _handle(self, report: Report) -> None:
        self._stir()
        if "done" in report:
            self._settle(report["done"])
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
        except (Refused, context.CounterError) as error:
            self._send({"question": number, "error": str(error)})
        except Exception as error:  # whatever went wrong, the task must not wait for ever
            self._send({"question": number, "error": f"the worker failed to answer: {error!r}"})

    def _settle(self, done: Done | None) -> None:
        for _ in range(_DRAIN_READS):
            if not self._read_output():
                break
        self._pass_on(self._redactor.flush())
        for answering in self._answering:
            answering.cancel()
        if self._reply and not self._reply.done():
            self._reply.set_result(done)

    def _stir(self) -> None:
        if self.on_stirring:
            self.on_stirring()

    def _read_output(self) -> bool:
        self._stir()
        try:
            data = os.read(self._output, _READ_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._pass_on(self._redactor.feed(data))
        else:
            self._loop.remove_reader(self._output)
        return bool(data)

    def _pass_on(self, output: bytes) -> None:
        if output and self.client:
            self.client.write(output)
        elif output:
            write_to_pod_log(output)

    def _ended(self, status: int) -> None:
        self._read_reports()  # it may have finished its task first
        self.status = status
        self._settle(None)
        self._loop.remove_reader(self._channel.fileno())
        self._loop.remove_writer(self._channel.fileno())
        self._loop.remove_reader(self._output)
        self._channel.close()
        self.turnstile.close()
        os.close(self._output)
        self._exited.set()
        self._on_exit(self)


def write_to_pod_log(output: bytes) -> None:
    """For output that belongs to no attempt."""
    with suppress(OSError):
        sys.stderr.buffer.write(output)
        sys.stderr.buffer.flush()
