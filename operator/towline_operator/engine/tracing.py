"""The interface for exporting the core's spans, and its configuration from the environment."""

import logging
import os
from collections.abc import Mapping
from typing import Protocol

from towline.telemetry import otel
from towline_operator.core.model.commands import EmitSpan
from towline_operator.core.model.config import Config

log = logging.getLogger(__name__)


class Tracer(Protocol):
    exported: int

    @property
    def dropped(self) -> int: ...

    def configure(self, config: Config) -> Config:
        """Tell the core what to trace."""

    def emit(self, span: EmitSpan) -> None:
        """Never blocks."""

    async def close(self) -> None:
        """Returns once the spans are sent, or given up."""


def from_environment(env: Mapping[str, str] = os.environ) -> Tracer | None:
    """An OTLP exporter if the `OTEL_*` variables name an endpoint. Invalid settings are only logged."""
    if problem := otel.problem(env):
        log.error("%s", problem)
    elif settings := otel.tracing(env):
        from towline_operator.engine.otlp import OtlpTracer  # slow to import

        return OtlpTracer(settings)
    return None
