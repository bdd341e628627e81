"""The standard variables, as the engine and a worker read them."""

import random
from unittest.mock import Mock

import pytest
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from towline.manifest.submission import Submission
from towline.telemetry import otel
from towline_operator.engine import otlp, sdk_spans
from towline_worker.processes.span_export import SpanExport

ENDPOINT, HEADERS = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_HEADERS"
ON = {ENDPOINT: "http://127.0.0.1:4318/"}
CONTEXT = f"00-{'5e' * 16}-{'7a' * 8}-01"


@pytest.mark.parametrize(
    "env", [{}, ON | {"OTEL_SDK_DISABLED": "TRUE"}, ON | {"OTEL_TRACES_EXPORTER": "none"}]
)
def test_tracing_is_off_unless_it_is_asked_for(env):
    assert (otel.tracing(env), otel.problem(env)) == (None, None)


def test_the_variables_for_traces_win_and_their_endpoint_is_used_as_it_is():
    env = ON | {HEADERS: "a=1", "OTEL_EXPORTER_OTLP_TRACES_HEADERS": " B = x%3Dy=, "}
    assert otel.destination(env).url == "http://127.0.0.1:4318/v1/traces"
    found = otel.destination(env | {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1/in"})
    assert (found.url, found.headers) == ("http://127.0.0.1/in", {"b": "x=y="})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        (ENDPOINT, "collector:4317"),
        (ENDPOINT, "http://127.0.0.1:port"),
        (HEADERS, "Bearer hunter2"),
        (HEADERS, "a=hunter2%0Ab"),
        (HEADERS, "a=hunter2\u201d"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "5s"),
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_TRACES_SAMPLER_ARG", "nan"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
    ],
)
def test_a_bad_setting_is_named_and_no_header_is_shown(name, value):
    problem = otel.problem(ON | {"OTEL_TRACES_SAMPLER": "traceidratio", name: value})
    assert problem.startswith(f"Tracing is off: {name} ")
    assert "hunter2" not in problem


def test_the_sampler_agrees_with_the_sdk_s_and_follows_a_parent_only_if_told_to():
    def sampler(name):
        return otel.tracing(ON | {"OTEL_TRACES_SAMPLER": name, "OTEL_TRACES_SAMPLER_ARG": "0.3"}).sampler

    ids = [random.Random(seed).getrandbits(128) for seed in range(200)]
    theirs = [TraceIdRatioBased(0.3).should_sample(None, each, "").decision.is_sampled() for each in ids]
    assert [sampler("parentbased_traceidratio")(f"{each:032x}", None) for each in ids] == theirs
    assert [sampler(name)("5e" * 16, True) for name in ("always_off", "parentbased_always_off")] == [
        False,
        True,
    ]


async def test_a_pool_s_own_variables_win_and_its_own_backend_gets_none_of_the_operator_s_headers(tmp_path):
    async def handed(own):
        spans = SpanExport(own, tmp_path / "spool", None)
        env = ON | {HEADERS: "a=1", "OTEL_SERVICE_NAME": "all", "OTEL_TRACES_SAMPLER": "always_on"}
        spans.configure(otel.tracing(env).for_workers)
        await spans.close()
        return spans.tracing and spans.tracing["variables"]

    assert await handed({"OTEL_SERVICE_NAME": "mine"}) == ON | {HEADERS: "a=1"}
    assert await handed({ENDPOINT: "http://127.0.0.1:1"}) == {"OTEL_SERVICE_NAME": "all"}
    assert await handed({"OTEL_SDK_DISABLED": "true"}) is None


@pytest.mark.parametrize(
    ("given", "sent"), [(CONTEXT, CONTEXT), ("junk", None), (CONTEXT.replace("7a", "00"), None)]
)
def test_a_valid_traceparent_goes_with_a_run_but_into_no_manifest(monkeypatch, given, sent):
    monkeypatch.setenv("TRACEPARENT", given)
    submission = Submission({"metadata": {}, "spec": {"tasks": []}})
    assert submission.sendable_spec().get("traceparent") == sent
    assert "traceparent" not in submission.to_yaml()
    submission.spec["traceparent"] = "as written"
    assert submission.sendable_spec()["traceparent"] == "as written"


async def test_export_goes_on_after_a_batch_that_raises_and_logs_no_secret(monkeypatch, caplog):
    exporter = Mock(**{"export.side_effect": [ValueError("hunter2"), SpanExportResult.SUCCESS]})
    monkeypatch.setattr(otel.Destination, "exporter", lambda _: exporter)
    monkeypatch.setattr(sdk_spans, "convert", lambda span, _: [span])
    tracer = otlp.OtlpTracer(otel.tracing(ON | {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1"}))
    tracer.emit(Mock())
    tracer.emit(Mock())
    await tracer.close()
    assert (tracer.dropped, tracer.exported) == (1, 1)
    assert "ValueError" in caplog.text and "hunter2" not in caplog.text
