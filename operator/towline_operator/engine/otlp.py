"""Exports spans over OTLP/HTTP.

Their ids are derived from the Dispatch's UID, so one trace goes on across restarts of the operator.
"""

import os

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator

from towline import names
from towline.version import VERSION
from towline_operator.core.commands import EmitSpan

# The SDK's own defaults drop most of a burst, and hold spans for five seconds.
_DEFAULTS = {"OTEL_BSP_MAX_QUEUE_SIZE": "65536", "OTEL_BSP_SCHEDULE_DELAY": "1000"}


class _GivenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class OtlpTracer:
    def __init__(self) -> None:
        settings = _DEFAULTS | dict(os.environ)
        self._ids = _GivenIds()
        service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "towline"), "service.version": VERSION}
        self._provider = TracerProvider(
            resource=Resource.create(service), id_generator=self._ids, shutdown_on_exit=False
        )
        self._provider.add_span_processor(
            BatchSpanProcessor(
                OTLPSpanExporter(),
                max_queue_size=int(settings["OTEL_BSP_MAX_QUEUE_SIZE"]),
                schedule_delay_millis=float(settings["OTEL_BSP_SCHEDULE_DELAY"]),
            )
        )
        self._tracer = self._provider.get_tracer("towline", VERSION)

    def emit(self, span: EmitSpan) -> None:
        uid = span.dispatch.uid
        self._ids.trace_id = int(names.trace_id(span.dispatch.root or uid), 16)
        self._ids.span_id = int(names.span_id(uid, span.assignment), 16)
        context = Context()
        if parent := (uid, "") if span.assignment else span.parent:
            sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
            root = trace.SpanContext(self._ids.trace_id, int(names.span_id(*parent), 16), False, sampled)
            context = trace.set_span_in_context(trace.NonRecordingSpan(root), context)
        started = self._tracer.start_span(
            span.name, context, attributes=span.attributes, start_time=int(span.started * 1e9)
        )
        if span.error is not None:
            started.set_status(trace.StatusCode.ERROR, span.error)
        started.end(int(span.ended * 1e9))

    def close(self) -> None:
        self._provider.shutdown()
