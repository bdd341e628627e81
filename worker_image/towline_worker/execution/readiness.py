"""Gives a service its port, and finds out when it is ready."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable

import aiohttp

from towline import wire
from towline_worker.execution.activity import Facilities, Failed, Job
from towline_worker.processes.owners import Scope
from towline_worker.runner.protocol import Order

_FIRST_PAUSE_SECONDS = 0.02
_MAX_PAUSE_SECONDS = 1.0
_CONNECTION_SECONDS = 5.0
_COMMAND_SECONDS = 60.0
_LAST_OUTPUT_BYTES = 300

MakeOrder = Callable[[Job], Awaitable[Order]]


async def claim_port(facilities: Facilities, scope: Scope, node: int, service: wire.Service) -> int:
    """A port that nothing listens on, so that whatever answers there later is the service."""
    if node not in scope.ports:
        scope.ports[node] = service.port or _bind(facilities.settings.address, 0)
    port, loop = scope.ports[node], asyncio.get_running_loop()
    deadline = loop.time() + facilities.settings.grace  # the processes of the last attempt may be dying
    while _is_taken(facilities.settings.address, port):
        if loop.time() > deadline:
            raise Failed("NotReady", f"port {port} is in use on the worker; choose another service.port")
        await asyncio.sleep(_FIRST_PAUSE_SECONDS)
    return port


def _bind(address: str, port: int) -> int:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind((address if port else "", port))
        return int(trial.getsockname()[1])


def _is_taken(address: str, port: int) -> bool:
    try:
        _bind(address, port)
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


class Probe(Job):
    """A readiness command runs in a process of its own, with the service's environment and directory."""

    def __init__(
        self, facilities: Facilities, scope: Scope, service: wire.Service, port: int, make_order: MakeOrder
    ) -> None:
        super().__init__(facilities, scope)
        self._service = service
        self._make_order = make_order
        self._host, self._port = facilities.settings.address or "127.0.0.1", port
        self._last_output = b""
        self.address = f"[{self._host}]:{port}" if ":" in self._host else f"{self._host}:{port}"

    def write(self, output: bytes) -> None:
        self._last_output = (self._last_output + output)[-_LAST_OUTPUT_BYTES:]

    def stalled(self, reason: str | None) -> None:
        """The service waits for the same objects, and says so."""

    async def wait_until_ready(self) -> None:
        """Raises `Failed`."""
        pause, obstacle = _FIRST_PAUSE_SECONDS, "the first check did not end"
        try:
            async with asyncio.timeout(self._service.ready_timeout):
                while found := await self._obstacle():
                    obstacle = found
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.25, _MAX_PAUSE_SECONDS)
        except TimeoutError:
            limit = self._service.ready_timeout
            raise Failed("NotReady", f"the service was not ready within {limit:g}s: {obstacle}") from None
        finally:
            self.give_back(reusable=False)
            self.unpin()

    async def _obstacle(self) -> str | None:
        """Why the service is not ready; None if it is."""
        service = self._service
        if service.http_path or not service.command:
            try:
                async with asyncio.timeout(_CONNECTION_SECONDS):
                    if obstacle := await (
                        self._get(service.http_path) if service.http_path else self._dial()
                    ):
                        return obstacle
            except (OSError, aiohttp.ClientError):
                return f"nothing answers at {self.address}; listen on 0.0.0.0, at TOWLINE_SERVICE_PORT"
        return await self._run(service.command) if service.command else None

    async def _dial(self) -> str | None:
        _, writer = await asyncio.open_connection(self._host, self._port)
        # With no listener, TCP can connect a socket to itself.
        looped = writer.get_extra_info("sockname") == writer.get_extra_info("peername")
        writer.close()
        if looped:
            raise ConnectionRefusedError
        return None

    async def _get(self, path: str) -> str | None:
        url, headers = f"http://{self.address}{path}", {"Connection": "close"}
        async with self.facilities.session.get(url, headers=headers, allow_redirects=False) as response:
            return f"GET {path} answers with status {response.status}" if response.status >= 400 else None

    async def _run(self, command: list[str]) -> str | None:
        self._last_output = b""
        try:
            async with asyncio.timeout(_COMMAND_SECONDS):
                process = self.process or self.borrow(fresh=True)
                order = await self._make_order(self)
                order["probe"], order["keep"] = command, True
                self.check(process, await asyncio.shield(process.ask(order)))
        except TimeoutError:
            self.give_back(reusable=False)
            return f"its readiness command ran for more than {_COMMAND_SECONDS:g}s"
        except Failed as failed:
            if failed.failure.reason != "CommandFailed":
                self.give_back(reusable=False)
            output = self._last_output.decode(errors="replace").strip()
            return f"its readiness command failed: {failed.failure.message}" + (output and f": {output}")
        return None
