"""Where the core's spans go."""

import os
from typing import Protocol

from towline_operator.core.commands import EmitSpan


class Tracer(Protocol):
    def emit(self, span: EmitSpan) -> None:
        """Never blocks."""

    def close(self) -> None:
        """Blocks until the spans are sent, or given up."""


def from_environment() -> Tracer | None:
    """An OTLP exporter, if the standard `OTEL_*` variables name an endpoint."""
    env = os.environ
    if not (env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return None
    if env.get("OTEL_SDK_DISABLED", "").lower() == "true" or env.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    from towline_operator.engine.otlp import OtlpTracer  # slow to import

    return OtlpTracer()
