"""The traces of real local runs, as a small OTLP receiver gets them."""

import json
import random
import socket
import time
from itertools import pairwise
from pathlib import Path

import pytest
from tests.integration.shell import Shell
from tests.integration.telemetry.receiver import GrpcReceiver, Receiver
from tests.waiting import wait_until

from towline.client.local import LocalBackend
from towline.client.logs import LogReader
from towline.client.run import find_run
from towline_operator.kube import certificates

TRACE, SPAN, TOKEN = "5e" * 16, "7a" * 8, "hunter2-token"
SOURCE = """
import sys
from importlib import import_module

def plain(*_):
    return "opentelemetry" in sys.modules

def own(index, fails=()):
    with import_module("opentelemetry.trace").get_tracer("test").start_as_current_span("own"):
        assert index not in fails

def own_provider():
    import random
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(mine := TracerProvider())
    ids = []
    for _ in range(2):
        random.seed(0)
        with trace.get_tracer("test").start_as_current_span("mine") as span:
            ids.append(span.get_span_context().span_id)
    return [trace.get_tracer_provider() is mine, f"{span.parent.span_id:016x}", len(set(ids))]
"""


def latest(shell, monkeypatch):
    monkeypatch.setenv("TOWLINE_HOME", str(shell.home))
    backend = LocalBackend()
    return find_run(backend, backend.dispatches()[0].name)


def run(shell, *tasks, env=None, **spec):
    done = shell.towline(
        "run", shell.manifest("run", source=SOURCE, tasks=tasks, **spec), "--workers=1", env=env
    )
    return json.loads(done.stdout or "null"), done.stderr


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("everything"))
    shell.write("workflow.py", Path(__file__).with_name("workflow.py").read_text())
    env = {
        "OTEL_EXPORTER_OTLP_HEADERS": "x-api-key=a%20key",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "lab",
        "OTEL_RESOURCE_ATTRIBUTES": "team=a%2Cb",
    }
    with Receiver() as receiver:
        receiver.refusals = [503]
        program = f"import workflow; workflow.main({TRACE!r}, {SPAN!r})"
        done = shell.python("-c", program, env=receiver.env | env | {"TOKEN": TOKEN})
    shell.result, shell.receiver, shell.spans = (
        json.loads(done.stdout.splitlines()[-1]),
        receiver,
        receiver.spans(),
    )
    return shell


def test_all_is_one_unbroken_trace_below_the_submitter_s_span(everything, monkeypatch):
    spans = everything.spans
    assert (spans.tops(), {each.trace for each in spans}) == ([SPAN], {TRACE})
    assert latest(everything, monkeypatch).status().trace_id == TRACE
    (child,) = (
        each for each in spans.below(spans.named("delegating")[0]) if "towline.phase" in each.attributes
    )
    assert [each.name for each in spans.below(child)] == ["logs"]


def test_the_standard_variables_hold_for_the_engine_and_the_workers(everything):
    assert {(each.resource["service.name"], each.resource["team"]) for each in everything.spans} == {
        ("lab", "a,b")
    }
    assert {(path, h["x-api-key"], h["content-encoding"]) for path, h in everything.receiver.requests} == {
        ("/v1/traces", "a key", "gzip")
    }


def test_an_attempt_shows_its_stages_in_its_span_and_its_record(everything, monkeypatch):
    (attempt,) = everything.spans.named("staged")
    stages = everything.spans.below(attempt)
    seconds = {each.name: each.end - each.start for each in stages}
    assert [name for name in seconds if name != "queue"] == ["fetch", "setup", "run", "teardown", "store"]
    assert seconds["setup"] >= 0.049 and seconds["run"] >= 0.099 and seconds["teardown"] >= 0.029
    assert all(later.start == pytest.approx(each.end, abs=1e-5) for each, later in pairwise(stages))
    assert (stages[0].start, stages[-1].end) == pytest.approx((attempt.start, attempt.end), abs=0.001, rel=0)
    record = latest(everything, monkeypatch).task("staged").status
    assert record.stages.setup == pytest.approx(seconds["setup"], abs=1e-5)
    assert record.finished_at == pytest.approx(attempt.end, abs=1e-5)
    assert "queue" in [each.name for each in everything.spans.below(everything.spans.named("flaky")[0])]


def test_attributes_carry_the_task_s_metadata_and_usage(everything, monkeypatch):
    metadata, (attempt,) = everything.result[0], everything.spans.named("staged")
    own = ("dispatch_id", "dispatch_name", "node_id", "task_name", "attempt", "resource_name")
    standard = {"k8s.namespace.name": "namespace", "k8s.pod.name": "worker", "k8s.node.name": "host"}
    expected = {f"towline.{key}": metadata[key] for key in own} | {"towline.pool": "default"}
    usage = latest(everything, monkeypatch).task("staged").status.usage
    expected["towline.cpu_time_ms"] = round(usage.cpu_seconds * 1000)
    expected["towline.peak_memory_bytes"] = usage.peak_memory
    assert attempt.attributes == expected | {name: metadata[key] for name, key in standard.items()}


def test_a_command_gets_its_attempt_s_context_and_links_to_what_it_waited_for(everything):
    spans = everything.spans
    (command,) = spans.named("command")
    assert everything.result[2] == f"00-{TRACE}-{command.id}-01"
    assert everything.result[3] == f"00-{TRACE}-{spans.named('logs')[0].id}-01", "of a function's subprocess"
    items = next(each for each in spans.named("seeded") if "towline.items" in each.attributes)
    assert sorted(command.links) == sorted([spans.named("staged")[0].id, items.id])


def test_a_task_s_own_spans_nest_under_its_attempt_and_leave_its_seed_alone(everything):
    spans = everything.spans
    attempts = {each.id for each in spans.named("seeded") if "towline.index" in each.attributes}
    assert len(attempts) == 2
    assert {each.parent for each in spans.named("seeded work")} == attempts
    assert {each.parent for each in spans.named("in thread")} == attempts
    assert {each.parent for each in spans.named("inner")} == {each.id for each in spans.named("seeded work")}
    assert everything.result[1] == [random.Random(0).random()] * 2


@pytest.mark.parametrize(
    ("task", "reason", "own"),
    [
        ("flaky", "Exception", "leaky"),
        ("lost", "WorkerLost", "last words"),
        ("crashing", "Crashed", "before the crash"),
    ],
)
def test_a_failed_attempt_has_an_error_and_keeps_its_own_spans(everything, task, reason, own):
    first, second = everything.spans.named(task)
    assert (first.failed, first.attributes["error.type"], second.failed) == (True, reason, False)
    assert [about["error.type"] for name, about in second.events if name == "retry"] == [reason]
    assert everything.spans.named(own)[0].parent == first.id


def test_no_span_holds_a_secret(everything):
    assert everything.spans.named("leaky")[0].raw.status.message == "ValueError: refused ***"
    assert TOKEN.encode() not in b"".join(everything.receiver.bodies)


def test_output_and_log_records_carry_the_trace(everything, monkeypatch):
    found, (attempt,) = latest(everything, monkeypatch), everything.spans.named("logs")
    (entry,) = (each for each in LogReader(found.backend).read(found.snapshot) if each.task.endswith("/logs"))
    assert (entry.trace_id, entry.span_id, entry.text) == (TRACE, attempt.id, f"{TRACE} {attempt.id} hello\n")


def test_a_burst_of_ten_thousand_loses_no_span_though_the_backend_is_away_for_all_of_it(shell, receiver):
    receiver.answering.clear()
    tasks = [
        {"name": "burst", "call": "plain", "forEach": {"range": 10_000}},
        {"name": "wait", "command": ["sh", "-c", f"touch {shell.folder}/done"], "dependsOn": ["burst"]},
    ]
    shell.env |= {"TRACEPARENT": f"00-{TRACE}-{SPAN}-01", "OTEL_EXPORTER_OTLP_TIMEOUT": "600000"}
    file = shell.manifest("run", source=SOURCE, tasks=tasks, result={"$from": "burst"})
    with shell.started("run", file, "--workers=2") as job:
        wait_until((shell.folder / "done").exists, timeout=200)
        assert receiver.requests and not receiver.bodies
        receiver.answering.set()
        assert json.loads(job.communicate()[0]) == [False] * 10_000, (
            "a runner imported OpenTelemetry for nothing"
        )
    spans = receiver.spans()
    assert spans.tops() == [SPAN]
    assert sorted(each.attributes.get("towline.index", -1) for each in spans.named("burst")) == [
        *range(-1, 10_000)
    ]


def test_a_sample_keeps_failures_and_leaves_no_span_dangling(shell, receiver):
    wide = {"name": "wide", "call": "own", "args": [{"$item": "index"}, [7]], "forEach": {"range": 20}}
    mine = {"name": "mine", "call": "own_provider", "dependsOn": ["wide"]}
    result, _ = run(shell, wide | {"toleratedFailures": 1}, mine, env={"TOWLINE_TRACED_ITEMS": "4"})
    spans = receiver.spans()
    items = {each.attributes.get("towline.index"): each for each in spans.named("wide")}
    assert items.keys() == {None, 0, 5, 7, 10, 15}
    assert {each.parent for each in spans.named("own")} == {items[index].id for index in (0, 5, 10, 15)}
    assert spans.tops() == [""]
    assert result == [True, spans.named("mine")[0].id, 2], "a task may bring a provider of its own"


def test_a_submitter_who_does_not_sample_gets_no_span(shell, receiver, monkeypatch):
    run(shell, {"name": "own", "call": "own", "args": [0]}, env={"TRACEPARENT": f"00-{TRACE}-{SPAN}-00"})
    assert (latest(shell, monkeypatch).status().trace_id, receiver.requests) == (TRACE, [])


def test_with_an_unknown_protocol_a_run_says_so_and_goes_on_untraced(shell, receiver):
    result, said = run(shell, {"name": "one", "call": "plain"}, env={"OTEL_EXPORTER_OTLP_PROTOCOL": "zipkin"})
    assert (result, receiver.requests) == (False, [])
    assert "Tracing is off: OTEL_EXPORTER_OTLP_PROTOCOL must be" in said


def test_over_grpc_the_engines_spans_and_a_tasks_own_arrive_with_the_headers(tmp_path):
    with GrpcReceiver() as receiver:
        env = receiver.env | {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=1"}
        run(Shell(tmp_path), {"name": "task", "call": "own", "args": [0]}, env=env)
    spans = receiver.spans()
    assert [each.parent for each in spans.named("own")] == [spans.named("task")[0].id]
    assert {each["x-key"] for each in receiver.metadata} == {"1"}


@pytest.mark.parametrize("backend", ["silent", "gone"])
def test_a_run_ends_though_its_backend_never_answers(shell, receiver, backend):
    receiver.answering.clear()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        gone = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{unused.getsockname()[1]}"}
        env = {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000"} | (gone if backend == "gone" else {})
        run(shell, {"name": "own", "call": "own", "args": [0]}, env=env)
    assert not list((shell.home / "runs").iterdir()), "the engine had to be killed"


def test_a_backend_with_https_is_trusted_as_the_system_trusts_it(tmp_path):
    shell, authority = Shell(tmp_path), certificates.new_authority(time.time())
    (trusted := tmp_path / "authorities.pem").write_text(authority.certificate)
    task = {"name": "task", "call": "own", "args": [0]}
    with Receiver(
        certificates.issue(authority, "localhost", time.time()).server_context("localhost")
    ) as receiver:
        run(shell, task, env=receiver.env | {"SSL_CERT_FILE": str(trusted)})
    assert receiver.spans().named("task") and receiver.spans().named("own")
