"""Makes a task's spans children of its attempt's span. Loaded only after a task imports OpenTelemetry."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from opentelemetry import context, trace

from towline.protocol import names

if TYPE_CHECKING:
    from towline_worker.runner.tracing import TaskTracing


def install(tracing: "TaskTracing") -> Callable[[], object]:
    """Install a default context and a default tracer provider, which a task may still override.

    Returns a function that detaches any context that an earlier task has left attached.
    """
    get_context, get_provider = context.get_current, trace.get_tracer_provider
    ours = cache(lambda: _provider(tracing))

    def current_context() -> context.Context:
        # A new thread inherits no context, so it gets that of the one task that this process is running.
        return get_context() or _context_of(tracing.traceparent)

    def current_provider() -> trace.TracerProvider:
        provider = get_provider()
        return (isinstance(provider, trace.ProxyTracerProvider) and ours()) or provider

    context.get_current, trace.get_tracer_provider = current_context, current_provider
    return lambda: context.attach(context.Context())


@lru_cache(1)
def _context_of(traceparent: str | None) -> context.Context:
    if (parsed := names.parse_traceparent(traceparent)) is None:
        return context.Context()
    trace_id, span_id, sampled = parsed
    attempt = trace.SpanContext(int(trace_id, 16), int(span_id, 16), True, trace.TraceFlags(sampled))
    return trace.set_span_in_context(trace.NonRecordingSpan(attempt), context.Context())


def _provider(tracing: "TaskTracing") -> trace.TracerProvider | None:
    try:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider, sampling

        from towline_worker.runner import span_spool
    except ImportError as error:
        print(f"[towline: this task's spans are not exported: {error}]", file=sys.stderr)
        return None
    owner = tracing.owner
    assert owner and owner["tracing"]
    spool = owner["tracing"]["spool"]

    class Spooler(SpanProcessor):
        def on_end(self, span: ReadableSpan) -> None:
            with suppress(OSError, ValueError):  # losing a span must not fail the task
                span_spool.append(spool, span, tracing.redactor.text if tracing.redactor else str)

    place = {
        "k8s.namespace.name": owner["namespace"],
        "k8s.pod.name": owner["worker"],
        "k8s.node.name": owner["host"],
    }
    resource = Resource.create({name: value for name, value in place.items() if value})
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "towline"}))
    # Follow the operator's sampling decision, since any other would leave spans without a parent.
    provider = TracerProvider(sampling.DEFAULT_ON, resource, shutdown_on_exit=False)
    provider.add_span_processor(Spooler())
    return provider
