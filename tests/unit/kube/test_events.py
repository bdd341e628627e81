"""The budget for Events, against a small API server, and the form of the log."""

import json
import subprocess
import sys

import pytest
from aiohttp import web

from towline_operator.core.model.commands import Notice
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.kube.events import BURST, WRITES_PER_SECOND, Events

RUN, POOL = DispatchRef("ns", "run", "run-uid"), Key("ns", "default")


class Server:
    def __init__(self):
        self.events, self.requests, self.refusal = {}, 0, None

    async def handle(self, request):
        self.requests += 1
        body = await request.json()
        name = body["metadata"]["name"] if request.method == "POST" else request.path.rpartition("/")[2]
        if self.refusal or (request.method == "POST") == (name in self.events):
            return web.json_response({}, status=self.refusal or (409 if name in self.events else 404))
        self.events[name] = self.events.get(name, {}) | body
        return web.json_response({})

    def summary(self):
        return [
            (e["involvedObject"]["uid"], e["type"], e["count"], e["message"]) for e in self.events.values()
        ]


@pytest.fixture
def server():
    return Server()


@pytest.fixture
async def events(serve, server):
    return Events(await serve(server.handle), {POOL: "pool-uid"})


async def test_a_hundred_thousand_failures_are_one_event_and_a_few_writes(events, server):
    for second in range(200):
        for index in range(1000 if second < 100 else 0):
            events.notify(Notice(RUN, "TaskFailed", f"item {second * 1000 + index}", warning=True))
        await events.write_due(second)
    assert server.summary() == [("run-uid", "Warning", 100_000, "item 99999")]
    assert server.requests == 7


async def test_many_small_runs_keep_to_the_budget_and_a_warning_goes_first(events, server):
    for second in range(11):
        for number in range(500):
            events.notify(Notice(DispatchRef("ns", "small", f"{second}-{number}"), "Started", "Started"))
        if second == 10:
            events.notify(Notice(POOL, "WorkerLost", "lost", warning=True))
        await events.write_due(second)
    assert server.requests == BURST + 10 * WRITES_PER_SECOND
    assert ("pool-uid", "Warning", 1, "lost") in server.summary()


async def test_an_event_outlasts_an_outage_and_is_made_again_once_it_has_expired(events, server):
    events.notify(Notice(POOL, "WorkerStarted", "first"))
    server.refusal = 503
    await events.write_due(0)
    server.refusal = None
    await events.write_due(100)
    assert server.summary() == [("pool-uid", "Normal", 1, "first")]
    server.events.clear()
    events.notify(Notice(POOL, "WorkerStarted", "second"))
    await events.write_due(200)
    assert server.summary() == [("pool-uid", "Normal", 2, "second")]


async def test_an_event_that_is_forbidden_is_logged_and_not_tried_again(events, server, caplog):
    events.notify(Notice(RUN, "Failed", "it broke", warning=True, trace_id="abc"))
    server.refusal = 403
    for second in (0, 100):
        await events.write_due(second)
    assert server.requests == 1
    assert (caplog.records[-1].message, caplog.records[-1].trace_id) == ("it broke", "abc")


def test_every_line_of_the_log_is_json():
    program = """
import logging, warnings
from towline_operator.kube import logs
logs.configure("INFO")
logging.getLogger("towline_operator.x").info("two\\nlines", extra={"trace_id": "abc"})
logging.getLogger("kopf.objects").warning("of kopf", extra={"settings": object(), "k8s_skip": False})
warnings.warn("deprecated")
raise ValueError("boom")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    ours, kopfs, warning, crash = map(json.loads, done.stderr.splitlines())
    assert (ours["level"], ours["message"], ours["trace_id"]) == ("INFO", "two\nlines", "abc")
    assert kopfs.keys() == {"time", "level", "logger", "message"}
    assert "deprecated" in warning["message"]
    assert crash["exception"].endswith("ValueError: boom")
