"""Chooses a service's port, and probes the service until it is ready."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable

import aiohttp
from tenacity import (
    AsyncRetrying,
    RetryError,
    retry_if_result,
    stop_after_delay,
    wait_exponential,
    wait_fixed,
)

from towline.protocol import wire
from towline_worker.execution.activity import Activity, ActivityFailed, Components
from towline_worker.processes.owners import Owner
from towline_worker.runner.protocol import Order

_FIRST_PAUSE_SECONDS = 0.02
_BACKOFF = wait_exponential(_FIRST_PAUSE_SECONDS, max=1.0, exp_base=1.25)
_CONNECTION_SECONDS = 5.0
_COMMAND_SECONDS = 60.0
_LAST_OUTPUT_BYTES = 300

MakeOrder = Callable[[Activity], Awaitable[Order]]


async def claim_port(components: Components, owner: Owner, node: int, service: wire.Service) -> int:
    """Return the service's port once it is free, so that a probe cannot reach another program there."""
    if node not in owner.ports:
        owner.ports[node] = service.port or _bind(components.settings.address, 0)
    port, settings = owner.ports[node], components.settings

    async def is_taken() -> bool:
        return _is_taken(settings.address, port)

    # The previous attempt's processes may still be exiting.
    stop, wait = stop_after_delay(settings.grace), wait_fixed(_FIRST_PAUSE_SECONDS)
    try:
        await AsyncRetrying(retry=retry_if_result(bool), stop=stop, wait=wait)(is_taken)
    except RetryError:
        raise ActivityFailed(
            "NotReady", f"port {port} is in use on the worker; choose another service.port"
        ) from None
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


class Probe(Activity):
    """A readiness probe. A command runs in its own process, with the service's environment and directory."""

    def __init__(
        self, components: Components, owner: Owner, service: wire.Service, port: int, make_order: MakeOrder
    ) -> None:
        super().__init__(components, owner)
        self._service = service
        self._make_order = make_order
        self._host, self._port = components.settings.address or "127.0.0.1", port
        self._last_output = b""
        self.address = f"[{self._host}]:{port}" if ":" in self._host else f"{self._host}:{port}"

    def write(self, output: bytes) -> None:
        self._last_output = (self._last_output + output)[-_LAST_OUTPUT_BYTES:]

    def stalled(self, reason: str | None) -> None:
        """Does nothing: the service's attempt waits for the same objects, and reports that itself."""

    async def wait_until_ready(self) -> None:
        """Raises `ActivityFailed` if the service is not ready within its timeout."""
        problem: str | None = "the first check did not end"

        async def is_unready() -> bool:
            nonlocal problem
            return bool(problem := await self._why_not_ready())

        try:
            async with asyncio.timeout(self._service.ready_timeout):
                await AsyncRetrying(retry=retry_if_result(bool), wait=_BACKOFF)(is_unready)
        except TimeoutError:
            limit = self._service.ready_timeout
            raise ActivityFailed(
                "NotReady", f"the service was not ready within {limit:g}s: {problem}"
            ) from None
        finally:
            self.release_process(reusable=False)
            self.unpin()

    async def _why_not_ready(self) -> str | None:
        """Why the service is not ready; None if it is."""
        service = self._service
        if service.http_path or not service.command:
            try:
                async with asyncio.timeout(_CONNECTION_SECONDS):
                    if problem := await (
                        self._get(service.http_path) if service.http_path else self._connect()
                    ):
                        return problem
            except (OSError, aiohttp.ClientError):
                return f"nothing answers at {self.address}; listen on 0.0.0.0, at TOWLINE_SERVICE_PORT"
        return await self._run(service.command) if service.command else None

    async def _connect(self) -> str | None:
        _, writer = await asyncio.open_connection(self._host, self._port)
        # With no listener, TCP can connect a socket to itself.
        looped = writer.get_extra_info("sockname") == writer.get_extra_info("peername")
        writer.close()
        if looped:
            raise ConnectionRefusedError
        return None

    async def _get(self, path: str) -> str | None:
        url, headers = f"http://{self.address}{path}", {"Connection": "close"}
        async with self.components.session.get(url, headers=headers, allow_redirects=False) as response:
            return f"GET {path} answers with status {response.status}" if response.status >= 400 else None

    async def _run(self, command: list[str]) -> str | None:
        self._last_output = b""
        try:
            async with asyncio.timeout(_COMMAND_SECONDS):
                process = self.process or self.acquire_process(fresh=True)
                order = await self._make_order(self)
                order["probe"], order["keep"] = command, True
                self.check(process, await asyncio.shield(process.ask(order)))
        except TimeoutError:
            self.release_process(reusable=False)
            return f"its readiness command ran for more than {_COMMAND_SECONDS:g}s"
        except ActivityFailed as failed:
            if failed.failure.reason != "CommandFailed":
                self.release_process(reusable=False)
            output = self._last_output.decode(errors="replace").strip()
            return f"its readiness command failed: {failed.failure.message}" + (output and f": {output}")
        return None
