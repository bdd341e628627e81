"""The operator's second process, which serves large values when the store is a volume.

`TransferProcess` starts this module when the first such value comes, and gives it its settings on stdin.
"""

import asyncio
import json
import logging
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import uvloop
from aiohttp import web

from towline_operator.gateway import transfers
from towline_operator.kube.certificates import Certificate

logger = logging.getLogger(__name__)

_READY = b"listening\n"
_START_SECONDS = 30
_PAUSE_SECONDS = 60  # after a start that failed
_NICENESS = 10  # so that scheduling comes first when the pod is short of CPU


class TransferProcess:
    def __init__(self, root: str, port: int, url: str, host: str, served: Callable[[], Certificate]) -> None:
        """Workers find `port` at `url`, and expect there the gateway's certificate for `host`."""
        self._settings = {"root": root, "port": port, "host": host, "secret": secrets.token_hex(32)}
        self._url, self._served = url, served
        self._process: asyncio.subprocess.Process | None = None
        self._certificate: Certificate | None = None
        self._starting: asyncio.Task[None] | None = None
        self._paused_until = 0.0

    async def sign(self, key: str, method: str) -> str | None:
        is_starting = self._starting and not self._starting.done()
        if not (is_starting or self._is_current or asyncio.get_running_loop().time() < self._paused_until):
            self._starting = asyncio.create_task(self._restart())
        if self._starting:
            await asyncio.shield(self._starting)
        if not self._is_current:
            return None
        return self._url + transfers.signed_path(str(self._settings["secret"]), key, method)

    async def stop(self) -> None:
        """Workers repeat the transfers that this breaks off."""
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    @property
    def _is_current(self) -> bool:
        is_running = self._process is not None and self._process.returncode is None
        return is_running and self._certificate == self._served()

    async def _restart(self) -> None:
        await self.stop()
        self._certificate, pipe = self._served(), asyncio.subprocess.PIPE
        with suppress(OSError):  # which includes the timeout
            async with asyncio.timeout(_START_SECONDS):
                self._process = process = await asyncio.create_subprocess_exec(
                    sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
                )
                assert process.stdin and process.stdout
                settings = self._settings | {"certificate": astuple(self._certificate)}
                process.stdin.write(f"{json.dumps(settings)}\n".encode())
                if await process.stdout.readline() == _READY:
                    return
        await self.stop()
        self._paused_until = asyncio.get_running_loop().time() + _PAUSE_SECONDS
        logger.warning("The process for large values did not start, so the operator serves them itself")


async def _serve(root: str, port: int, host: str, secret: str, certificate: list[str]) -> None:
    runner = web.AppRunner(transfers.make_app(Path(root), secret), access_log=None)
    await runner.setup()
    tls = Certificate(*certificate).server_context(host)
    await web.TCPSite(runner, port=port, backlog=1024, ssl_context=tls).start()
    os.write(sys.stdout.fileno(), _READY)
    await asyncio.to_thread(sys.stdin.read)  # until the operator has gone


if __name__ == "__main__":
    settings = json.loads(sys.stdin.readline())
    os.nice(_NICENESS)
    uvloop.run(_serve(**settings))
