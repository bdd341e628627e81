"""The file through which tasks' own spans pass from the runners to the process that exports them."""

import fcntl
import io
import os
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, Status

from towline.protocol import limits
from towline.telemetry import otel
from towline_worker.runner.protocol import CLOSING

_SPOOL_BYTES = 64 * limits.MIB  # further spans are dropped while the backend is unreachable
_BATCH = 512
_POLL_SECONDS, _IDLE_SECONDS = 0.1, 30.0


def append(path: str, span: ReadableSpan, mask: Callable[[str], str]) -> None:
    """Append a span to the spool. `mask` removes the values of secrets from its text."""
    scope = span.instrumentation_scope
    texts = (
        (span.name, span.attributes, span.resource.attributes, span.status.description),
        [(event.name, event.attributes, event.timestamp) for event in span.events],
        [link.attributes for link in span.links],
        scope and (scope.name, scope.version, scope.schema_url, scope.attributes),
    )
    plain = {name: getattr(span, name) for name in ("context", "parent", "kind", "start_time", "end_time")}
    entry = pickle.dumps(
        (_masked(texts, mask), plain, span.status.status_code, [each.context for each in span.links])
    )
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        size = os.fstat(descriptor).st_size
        if size < _SPOOL_BYTES and os.write(descriptor, entry) < len(entry):
            os.ftruncate(descriptor, size)  # the disk is full
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not unlock it if another thread has forked
        os.close(descriptor)


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return mask(str.encode(value, errors="replace").decode())
    if isinstance(value, bytes):
        return value if mask(text := value.decode(errors="replace")) == text else b"***"
    if isinstance(value, Mapping):
        return dict(_masked(list(value.items()), mask))
    if isinstance(value, list | tuple):
        return [_masked(each, mask) for each in value]
    # An instance of a subclass, such as a member of an enum, could not be unpickled by the exporter.
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), None)


def _take(spool: Path) -> Iterator[ReadableSpan]:
    with spool.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        entries = io.BytesIO(data := file.read())
        file.truncate(0)
    while entries.tell() < len(data):
        texts, plain, code, linked = pickle.load(entries)
        (name, attributes, resource, description), events, links, scope = texts
        yield ReadableSpan(
            name,
            resource=Resource(resource),
            attributes=attributes,
            events=[Event(*each) for each in events],
            links=list(map(Link, linked, links)),
            status=Status(code, description),
            instrumentation_scope=scope and InstrumentationScope(*scope),
            **plain,
        )


def export(spool: Path) -> None:
    """Sends what is appended, until the agent is closing or nothing has come for a while."""
    destination = otel.destination(os.environ)
    assert destination
    try:
        exporter = destination.exporter()
    except ImportError as error:
        os.truncate(spool, 0)
        raise SystemExit(f"The spans of tasks are not exported: {error}") from None
    closing, sent_at = False, time.monotonic()
    while not closing and time.monotonic() - sent_at < _IDLE_SECONDS:
        closing, spans = spool.with_suffix(CLOSING).exists(), _take(spool)
        while batch := list(islice(spans, _BATCH)):
            exporter.export(batch)
            sent_at = time.monotonic()
        time.sleep(0 if closing else _POLL_SECONDS)
