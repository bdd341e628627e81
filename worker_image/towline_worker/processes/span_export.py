"""Exports the spans that tasks' own code makes.

Runners append them to a file and a process of its own sends them on, so no task waits for the backend,
and a span outlives the process that made it.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from towline.telemetry import otel
from towline_worker.processes.children import Children
from towline_worker.runner.protocol import CLOSING, Tracing

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_EXIT_SECONDS = 5.0


class SpanExport:
    def __init__(self, environment: Mapping[str, str], spool: Path, children: Children) -> None:
        self.tracing: Tracing | None = None
        self._own = {name: value for name, value in environment.items() if name.startswith("OTEL_")}
        self._spool, self._children = spool, children
        self._given: dict[str, str] | None = None
        self._forwarding: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self.configure({})

    def configure(self, given: dict[str, str]) -> None:
        """Merge the operator's `OTEL_*` variables with the pool's.

        If the pool names its own endpoint, the operator's exporter settings are dropped, so that its
        credentials are not sent there.
        """
        if given == self._given:
            return
        self._given = given
        chosen = any(self._own.get(name) for name in otel.ENDPOINT_VARIABLES)
        variables = {
            name: value
            for name, value in given.items()
            if name not in self._own and not (chosen and name.startswith("OTEL_EXPORTER_"))
        }
        try:
            destination = otel.destination(variables | self._own)
        except otel.BadSettings as error:
            log.warning("The spans of tasks are not exported: %s", error)
            destination = None
        self.tracing = Tracing(variables=variables, spool=str(self._spool)) if destination else None
        if destination and not self._forwarding:
            self._forwarding = asyncio.create_task(self._forward())

    async def close(self) -> None:
        self._closing.set()
        if self._forwarding:
            with suppress(TimeoutError, OSError):
                self._spool.with_suffix(CLOSING).touch()
                await asyncio.wait_for(self._forwarding, _EXIT_SECONDS)

    async def _forward(self) -> None:
        """Start an exporter process whenever the spool has spans. That process exits when it is idle."""
        last = False
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _POLL_SECONDS)
            last = self._closing.is_set()
            with suppress(OSError):
                if self.tracing and self._spool.stat().st_size:
                    exited: asyncio.Queue[int] = asyncio.Queue()
                    self._children.start_span_exporter(
                        str(self._spool), self.tracing["variables"], exited.put_nowait
                    )
                    await exited.get()
