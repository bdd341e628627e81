"""The engine's queue of spans, against a backend that misbehaves."""

import asyncio

from tests.waiting import wait_until

from towline_operator.core.model.commands import EmitSpan, Trace
from towline_operator.core.model.events import DispatchRef
from towline_operator.engine import tracing


def attempt(name, error=None):
    run, trace = DispatchRef("ns", "run", "uid"), Trace("5e" * 16)
    return EmitSpan(run, trace, name, "", name, 1.0, 2.0, (), {}, error, left_queue=1.0)


def names(receiver):
    return [each.name for each in receiver.spans() if each.name != "run"]


async def test_a_full_queue_drops_and_counts_successes_but_still_takes_a_failure(receiver, caplog):
    tracer = tracing.from_environment(receiver.env | {"OTEL_BSP_MAX_QUEUE_SIZE": "4"})
    for number in range(10):
        tracer.emit(attempt(f"good {number}"))
    tracer.emit(attempt("bad", "a name that is no UTF-8: \udcff"))
    await tracer.close()
    assert names(receiver) == ["good 0", "good 1", "good 2", "good 3", "bad"]
    assert (tracer.exported, tracer.dropped, caplog.text.count("being dropped")) == (5, 6, 1)


async def test_a_batch_is_sent_again_after_an_outage_but_not_after_a_refusal(receiver, caplog):
    receiver.refusals = [401, 500, 503, 429]
    env = {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1", "OTEL_EXPORTER_OTLP_HEADERS": "key=hunter2"}
    tracer = tracing.from_environment(receiver.env | env)
    tracer.emit(attempt("refused"))
    tracer.emit(attempt("not worth repeating"))
    tracer.emit(attempt("delayed"))
    await asyncio.to_thread(wait_until, lambda: tracer.exported)
    await tracer.close()
    assert (names(receiver), tracer.dropped) == (["delayed"], 2)
    assert "401" in caplog.text and "hunter2" not in caplog.text


async def test_a_batch_is_given_up_if_retry_after_lies_beyond_its_timeout(receiver):
    receiver.refusals, receiver.retry_after = [429], "3600"
    tracer = tracing.from_environment(receiver.env)
    tracer.emit(attempt("throttled"))
    await asyncio.to_thread(wait_until, lambda: tracer.dropped)
    await tracer.close()
    assert (len(receiver.requests), names(receiver)) == (1, [])


def test_an_unknown_protocol_is_refused_in_the_log_at_the_start(receiver, caplog):
    assert tracing.from_environment(receiver.env | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}) is None
    assert "must be http/protobuf or grpc" in caplog.text
