"""Turns the core's spans into those of OpenTelemetry's SDK."""

from collections.abc import Iterable, Iterator
from functools import partial

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags

from towline.protocol import limits, names
from towline.resources.node import Stages
from towline.version import VERSION
from towline_operator.core.model.commands import SHORTEST_STAGE, EmitSpan

_NO_STAGES = Stages()
_SCOPE = InstrumentationScope("towline", VERSION)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def default_resource() -> Resource:
    """Towline's name and version, unless the `OTEL_*` variables give others."""
    given = Resource.create()
    unnamed = str(given.attributes["service.name"]).startswith("unknown_service")
    named = given.merge(Resource({"service.name": "towline"})) if unnamed else given
    return Resource({"service.version": VERSION}).merge(named)


def convert(span: EmitSpan, resource: Resource) -> Iterator[ReadableSpan]:
    """The span and, for an attempt, one for each of its stages."""

    def context(span_id: str) -> SpanContext:
        return SpanContext(int(span.trace.id, 16), int(span_id, 16), False, _SAMPLED)

    id_of = partial(names.span_id, span.dispatch.uid)
    make = partial(ReadableSpan, resource=resource, instrumentation_scope=_SCOPE)
    own, parent = context(id_of(span.key)), span.trace.parent if span.parent is None else id_of(span.parent)
    yield make(
        limits.head(span.name),
        own,
        context(parent) if parent else None,
        attributes=_attributes((*span.shared, *span.attributes.items())),
        events=[Event(name, _attributes(about), _nanoseconds(at)) for at, name, about in span.events],
        links=[Link(context(id_of(key))) for key in span.links],
        status=Status() if span.error is None else Status(StatusCode.ERROR, limits.head(span.error)),
        start_time=_nanoseconds(span.started),
        end_time=_nanoseconds(span.ended),
    )
    for name, started, ended in () if span.left_queue is None else _stages(span, span.left_queue):
        stage = context(id_of(f"{span.key}/{name}"))
        yield make(name, stage, own, start_time=_nanoseconds(started), end_time=_nanoseconds(ended))


def _attributes(pairs: Iterable[tuple[str, str | int]]) -> dict[str, str | int]:
    return {
        key: limits.head(value) if isinstance(value, str) else value for key, value in pairs if value != ""
    }


def _nanoseconds(seconds: float) -> int:
    return min(int(seconds * 1e6) * 1000, 2**63)


def _stages(span: EmitSpan, started: float) -> Iterator[tuple[str, float, float]]:
    """The name, start and end of each stage. Stages that took no time are left out, except "run"."""
    stages = span.stages or _NO_STAGES
    if started - span.started >= SHORTEST_STAGE:
        yield "queue", span.started, started
    ended = span.ended
    for name, seconds in (("fetch", stages.fetch), ("setup", stages.setup)):
        if seconds:
            yield name, started, started + seconds
            started += seconds
    for name, seconds in (("store", stages.store), ("teardown", stages.teardown)):
        if seconds:
            yield name, ended - seconds, ended
            ended -= seconds
    yield "run", min(started, ended), ended
